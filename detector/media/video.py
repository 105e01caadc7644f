"""Which files are videos, and what a frame is. Importing this costs nothing."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".h264", ".m2ts", ".m4v", ".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
UNSPECIFIED = 2  # in H.273's tables of colour primaries and transfer functions


@dataclass(frozen=True)
class Look:
    """What a player must be told, besides the pixels, to show them as the source did."""

    pixel_aspect: Fraction = Fraction(1)
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED


@dataclass(frozen=True, eq=False)
class Frame:
    index: int  # from 0; live video skips the frames it has no time for
    time: Fraction  # seconds from the start, always rising
    duration: Fraction  # seconds
    pixels: np.ndarray  # (height, width, 3) upright BGR uint8
    look: Look = Look()
    arrival: float | None = None  # live video only: `time.monotonic()` when the frame came in


def partial_name(output: Path) -> Path:
    """Where an interrupted video is left: `clip.partial.mp4` for `clip.mp4`."""
    return output.with_stem(f"{output.stem}.partial")
