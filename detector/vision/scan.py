"""Slide the windows of several models over one pyramid, with one set of histograms per level."""

import math
from collections.abc import Callable, Iterable, Sequence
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
    users = _users_by_level(pyramid, searches)

    def scan_band(task: tuple[int, int, int, int]) -> list[Hits]:
        level, top, rows, columns = task
        tallest = max(searches[index].window.rows for index in users[level])
        shape = CELL * min(BAND + tallest - 1, rows - top) + 2 * BORDER, CELL * columns + 2 * BORDER
        cells = histograms(pyramid.piece(level, CELL * (top - PAD) - BORDER, -CELL * PAD - BORDER, shape))
        pitch, found = 2 ** (level / LEVELS_PER_OCTAVE), []
        for index in users[level]:
            look, window = searches[index].look, searches[index].window
            if cells.shape[1] < window.rows:
                continue
            places, scores = look.scan(cells)
            if window.rows < tallest:  # the rows below belong to the next band
                places, scores = places[places < BAND * columns], scores[places < BAND * columns]
            if len(places):
                x, y = CELL * (window.columns / 2 - PAD), CELL * (window.rows / 2 - PAD + top)
                origin = x, y, window.object_width, window.object_height, pitch, columns
                found.append(Hits(index, cells if keep_cells else None, places, scores, origin))
        return found

    bands = []
    for level, indices in users.items():
        rows, columns = map(_cells, pyramid.shape(level))
        shortest = min(searches[index].window.rows for index in indices)
        bands += [(level, top, rows, columns) for top in range(0, rows - shortest + 1, BAND)]
    return [hits for found in spread(scan_band, bands) for hits in found]


def _cells(pixels: float) -> int:
    return math.ceil(pixels / CELL) + 2 * PAD


def _users_by_level(pyramid: Pyramid, searches: Sequence[Search]) -> dict[int, list[int]]:
    users: dict[int, list[int]] = {}
    for index, search in enumerate(searches):
        window = search.window
        for level in range(search.first_level, search.last_level + 1):
            height, width = pyramid.shape(level)
            if min(height / window.object_height, width / window.object_width) < MIN_VISIBLE:
                break
            if _cells(height) < window.rows or _cells(width) < window.columns:
                break
            users.setdefault(level, []).append(index)
    return dict(sorted(users.items()))
