"""Rebuild face.npz: `python -m models.face_recipe --data FOLDER`."""

from pathlib import Path

from detector.training.corpus import Corpus, split
from detector.training.labels import read_backgrounds, read_dataset
from detector.training.plan import LookPlan, Plan
from models.building import SPLIT_SEED, backgrounds, build

PLAN = Plan(
    "face",
    object_height=30,
    object_width=23.4,
    looks=(
        LookPlan(0.8, ((32, 4, 2, 1), (32, 3, 1, 1), (64, 3, 1, 1)), steps=3000, context=1.25),
        LookPlan(1.25, ((32, 3, 1, 2), (64, 3, 1, 1), (64, 3, 1, 2), (128, 2, 1, 1)), steps=2000),
    ),
    tilt=9,
    first_steps=3000,
    survivors=400,
    false_scenes=1 / 100,
)


def corpus(data: Path) -> Corpus:
    sheets = [
        photo for name in ("wider-sheets", "caltech-sheets") for photo in read_dataset(data / "face" / name).photos
    ]
    return (
        split(read_dataset(data / "face/wider-photos").photos, SPLIT_SEED, 0.2)
        + Corpus(tuple(sheets), ())
        + backgrounds(data)
        + split(read_backgrounds(data / "person/coco-train"), SPLIT_SEED)  # free of faces outside its boxes
    )


if __name__ == "__main__":
    build(PLAN, corpus)
