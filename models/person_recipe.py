"""Rebuild person.npz: `python -m models.person_recipe --data FOLDER`."""

from pathlib import Path

from detector.training.corpus import Corpus, split
from detector.training.labels import read_dataset
from detector.training.plan import LookPlan, Plan
from models.building import SPLIT_SEED, backgrounds, build

PLAN = Plan(
    "person",
    object_height=64,
    object_width=23.7,
    looks=(
        LookPlan(0.68, ((32, 4, 2, 1), (32, 3, 1, 1), (64, 3, 1, 1)), steps=7000, context=1.6, rate=0.02),
        LookPlan(
            1.12,
            ((32, 3, 1, 2), (64, 3, 1, 1), (64, 3, 1, 2), (128, 2, 1, 1)),
            11000,
            context=1.9,
            rate=0.02,
            scenes=1.5,
        ),
    ),
    margin=4,
    tilt=2.5,
    gate_share=0.06,
    survivors=160,
    hopeless=-1.0,
    share=0.15,
    ease=0.5,  # many of COCO's tall boxes are seated or half-hidden people
    iou=0.45,  # people stand closer than faces
    shortest=0.95,  # the data labels no smaller people, so nothing checks such a box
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
