"""Slide the windows of several models over one pyramid, with one set of histograms per level."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from detector.vision.boxes import around
from detector.vision.histograms import BORDER, CELL, histograms
from detector.vision.pyramid import LEVELS_PER_OCTAVE, Pyramid
from detector.vision.window import Window

PAD = 3  # cells around each level, so that objects cut by the photo's edge fit a window
MIN_VISIBLE = 0.6  # a level must span this much of the object, both ways
BAND = 128  # rows of windows in one piece of work

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # `map`, or a thread pool's

_Band = tuple[int, list[int], int, int, int]  # its level, the searches that want it, its top row, its rows and columns


class Look(Protocol):
    """Scores the windows of a level."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def scan(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


class TrainedLook(Look, Protocol):
    """A look that can also describe itself."""

    @property
    def axis(self) -> np.ndarray: ...

    @property
    def summary(self) -> str: ...


@dataclass(frozen=True)
class Search:
    look: Look
    window: Window
    first_level: int = 0
    last_level: int = 1000


@dataclass(frozen=True, eq=False)
class Hits:
    """The windows of one band of a level that one search accepts."""

    search: int
    cells: Any  # the band's, if they were asked for
    places: np.ndarray  # (n,) as `Look.scan` gives them
    scores: np.ndarray  # (n,)
    origin: tuple[float, ...]  # window 0's centre x, y and its object's size, in the level; the level's pitch, columns


def boxes_of(hits: Sequence[Hits]) -> np.ndarray:
    """The objects' boxes in the photo, for all the windows of `hits` in order."""
    if not hits:
        return np.empty((0, 4))
    bands = np.repeat([band.origin for band in hits], [len(band.places) for band in hits], axis=0)
    row, column = np.divmod(np.concatenate([band.places for band in hits]), bands[:, 5].astype(int))
    bands[:, 0] += CELL * column
    bands[:, 1] += CELL * row
    return around(bands[:, :2], bands[:, 2:4]) * bands[:, 4:5]


def scan(pyramid: Pyramid, searches: Sequence[Search], spread: Map = map, keep_cells: bool = False) -> list[Hits]:
    """Every search's hits, in an order that does not depend on how `spread` shares out the work."""

    def scan_band(band: _Band) -> list[Hits]:
        level, users, top, rows, columns = band
        shape = CELL * rows + 2 * BORDER, CELL * columns + 2 * BORDER
        cells = histograms(pyramid.piece(level, CELL * (top - PAD) - BORDER, -CELL * PAD - BORDER, shape))
        pitch, found = 2 ** (level / LEVELS_PER_OCTAVE), []
        for index in users:
            look, window = searches[index].look, searches[index].window
            if rows < window.rows:
                continue
            places, scores = look.scan(cells)
            if rows - window.rows >= BAND:  # the rows below belong to the next band
                places, scores = places[places < BAND * columns], scores[places < BAND * columns]
            if len(places):
                x, y = CELL * (window.columns / 2 - PAD), CELL * (window.rows / 2 - PAD + top)
                origin = x, y, window.object_width, window.object_height, pitch, columns
                found.append(Hits(index, cells if keep_cells else None, places, scores, origin))
        return found

    return [hits for found in spread(scan_band, _bands(pyramid, searches)) for hits in found]


def _bands(pyramid: Pyramid, searches: Sequence[Search]) -> Iterator[_Band]:
    for level in range(min(search.first_level for search in searches), max(s.last_level for s in searches) + 1):
        height, width = pyramid.shape(level)
        rows, columns = math.ceil(height / CELL) + 2 * PAD, math.ceil(width / CELL) + 2 * PAD
        fits, users, heights = False, [], []
        for index, search in enumerate(searches):
            window = search.window
            visible = height >= MIN_VISIBLE * window.object_height and width >= MIN_VISIBLE * window.object_width
            if visible and rows >= window.rows and columns >= window.columns:
                fits = True
                if search.first_level <= level <= search.last_level:
                    users.append(index)
                    heights.append(window.rows)
        if not fits:
            return
        for top in range(0, rows - min(heights) + 1, BAND) if users else ():
            yield level, users, top, min(BAND + max(heights) - 1, rows - top), columns
