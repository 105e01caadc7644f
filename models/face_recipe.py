"""Rebuild face.npz: `python -m models.face_recipe --data FOLDER`."""

from pathlib import Path

from detector.training.corpus import Corpus, split
from detector.training.labels import read_backgrounds, read_dataset
from detector.training.plan import Plan
from models.building import SPLIT_SEED, backgrounds, build

PLAN = Plan(
    "face",
    object_height=30,
    object_width=23.4,
    tilt=9,
    first_steps=8000,
    survivors=300,
    steps=3000,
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
