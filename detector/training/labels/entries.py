"""What every label format is read into, before a class and a split are chosen."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detector.errors import DataError

UNNAMED = "object"  # the class of labels that name none

_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")


@dataclass(frozen=True)
class Mark:
    """One labelled box."""

    name: str
    xyxy: tuple[float, float, float, float]
    ignored: bool = False


@dataclass(frozen=True)
class Entry:
    """One photo and all its boxes."""

    photo: Path
    source: Path  # the file that labels it
    marks: list[Mark] = field(default_factory=list)
    stated_size: tuple[float, float] | None = None  # width and height, if the label file gives them
    relative: bool = False  # the boxes are shares of the width and height, not pixels
    split: str | None = None  # train, val or test


def split_of(path: Path, root: Path) -> str | None:
    """The split that a path names below `root`, as `valid/a.json` and `instances_val2017.json` do."""
    words = _SPLIT.findall(path.relative_to(root).as_posix().lower()) if path.is_relative_to(root) else []
    return words[0] if words else None


def is_split(name: str) -> bool:
    return _SPLIT.fullmatch(name.lower().rstrip("0123456789")) is not None


def numbers(values: Iterable[Any], where: str) -> list[float]:
    """Finite numbers, from numbers or their text. `where` starts the message if one is not."""
    read = []
    for value in values:
        try:
            read.append(float(value))
        except (TypeError, ValueError, OverflowError):
            read.append(math.nan)
        if not math.isfinite(read[-1]):
            what = "a number is missing" if value is None else f"{str(value)[:40]!r} is not a number such as 12.5"
            raise DataError(f"{where}: {what}; correct it or export the labels again")
    return read


def corners(x: float, y: float, width: float, height: float) -> tuple[float, float, float, float]:
    return x, y, x + width, y + height


def bounds(points: list[float]) -> tuple[float, float, float, float]:
    """The box around the points x, y, x, y..."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])
