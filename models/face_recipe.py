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
        LookPlan(0.8, ((32, 4, 2, 1), (64, 3, 1, 1), (64, 3, 1, 1)), steps=18000, context=1.25, rate=0.018, decay=0.03),
        LookPlan(
            1.25, ((32, 3, 1, 2), (64, 3, 1, 1), (64, 3, 1, 2), (128, 2, 1, 1)), steps=64000, rate=0.012, decay=0.03
        ),
    ),
    tilt=9,
    blur=1.3,
    first_steps=5000,
    trimmed=0.0,  # the second look can judge hard faces, if the first proposes them
    gate_share=0.12,
    survivors=560,
    hopeless=-1.5,
    slack=0.7,
    share=0.15,
    ease=0.01,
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
