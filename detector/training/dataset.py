"""Labelled photos of one class, whatever format they came in."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False)
class Photo:
    """One photo and its labels, in upright pixels."""

    path: Path
    width: int
    height: int
    boxes: np.ndarray  # (n, 4) float64 x1, y1, x2, y2 of the objects
    ignored: np.ndarray  # (m, 4) regions where nothing is mined and no box counts as false


@dataclass(frozen=True)
class Dataset:
    name: str  # the class
    photos: tuple[Photo, ...]
    crops: bool = False  # each photo is one object and nothing else
