"""The photos that one training run learns from, and those it is judged on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detector.training.dataset import Photo
from detector.vision.boxes import areas, clipped, sizes

HELD_BACK_SHARE = 0.15
MAX_HELD_BACK = 1000  # photos of one kind; more would slow training and hardly steady the figures


@dataclass(frozen=True)
class Corpus:
    """Photos without boxes are backgrounds."""

    training: tuple[Photo, ...]
    held_back: tuple[Photo, ...]

    def __add__(self, other: "Corpus") -> "Corpus":
        return Corpus(self.training + other.training, self.held_back + other.held_back)

    @property
    def box_sizes(self) -> np.ndarray:
        """(n, 2) widths and heights of the training boxes."""
        return sizes(np.concatenate([photo.boxes for photo in self.training]))


def split(photos: Sequence[Photo], seed: int, share: float = HELD_BACK_SHARE) -> Corpus:
    """Hold back a share of each kind of photo, with boxes or without, fully labelled or not: one or more of any two."""
    rng = np.random.default_rng(seed)
    kinds = [(bool(len(photo.boxes)), fully_labelled(photo)) for photo in photos]
    held: set[int] = set()
    for wanted in sorted(set(kinds), reverse=True):
        kind = [index for index, own in enumerate(kinds) if own == wanted]
        count = min(max(round(share * len(kind)), 1), len(kind) - 1, MAX_HELD_BACK)
        held.update(rng.permutation(kind)[: max(count, 0)].tolist())
    return Corpus(
        tuple(photo for index, photo in enumerate(photos) if index not in held),
        tuple(photo for index, photo in enumerate(photos) if index in held),
    )


def fully_labelled(photo: Photo) -> bool:
    """False where one ignored region covers the photo: it gives positives, but no negatives and no figures."""
    return bool((areas(clipped(photo.ignored, photo.width, photo.height)) < 0.95 * photo.width * photo.height).all())
