"""Rebuild person.npz: `python -m models.person_recipe --data FOLDER`."""

from pathlib import Path

from detector.training.corpus import Corpus, split
from detector.training.labels import read_dataset
from detector.training.plan import LookPlan, Plan
from models.building import SPLIT_SEED, backgrounds, build

PLAN = Plan(
    "person",
    object_height=62,
    object_width=23,
    looks=(
        LookPlan(0.7, ((32, 4, 2, 1), (32, 3, 1, 1), (64, 3, 1, 1)), steps=3000, context=1.25),
        LookPlan(1.25, ((32, 3, 1, 2), (64, 3, 1, 1), (64, 3, 1, 2), (128, 2, 1, 1)), steps=2000),
    ),
    margin=5,
    tilt=2.5,
    first_steps=3000,
    survivors=200,
    iou=0.45,
    false_scenes=1 / 50,
)
# Whole sequences, since neighbouring frames are nearly the same photo. PETS is the only CCTV view.
HELD_BACK_SEQUENCES = ("pets-", "caltech-set06_")


def corpus(data: Path) -> Corpus:
    inria, coco, fashion, street = (
        read_dataset(data / "person" / f"{name}-train").photos for name in ("inria", "coco", "fashion", "street")
    )
    held_back = tuple(photo for photo in street if photo.path.name.startswith(HELD_BACK_SEQUENCES))
    return (
        split(inria, SPLIT_SEED, 0.1)
        + split(coco, SPLIT_SEED, 0.1)
        + Corpus((*fashion, *(photo for photo in street if photo not in held_back)), held_back)
        + backgrounds(data)
    )


if __name__ == "__main__":
    build(PLAN, corpus)
