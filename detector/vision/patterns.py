"""Judge a box: a finer crop of it, turned into local patterns and scored by a polyhedral cone.

The patterns are a small convolutional feature extractor. They are non-negative, like the histograms they come from.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from detector.cones import polyhedral
from detector.jit import kernel
from detector.vision.boxes import around, centres
from detector.vision.filters import Filters, packed, require, taps
from detector.vision.histograms import FINE_BORDER, FINE_CELL, FINE_CHANNELS, fine_histograms
from detector.vision.products import COLUMNS, aligned, product
from detector.vision.pyramid import Pyramid
from detector.vision.simd import LANES, load, store, to_floats
from detector.vision.window import Window

BATCH = 64  # crops at a time, so that their patterns stay in cache
BOX = slice(1, 5)  # the last filters are the cone's axis, then four that correct the box, then the facets
FACETS = slice(5, None)
BOX_UNIT = 0.1  # a correction of 1 moves the box by this share of its size, or scales it by about as much


@dataclass(frozen=True, eq=False)
class Patterns:
    """Filters that slide by `stride` cells; their answers are rectified and max-pooled over `pool` × `pool`."""

    filters: Filters
    stride: int
    pool: int

    def __post_init__(self) -> None:
        require(all(isinstance(n, int) and n in (1, 2) for n in (self.stride, self.pool)), "an impossible stride")
        require(self.filters.count % COLUMNS == 0, f"patterns that do not come in multiples of {COLUMNS}")


@dataclass(frozen=True, eq=False)
class Judge:
    """One network: patterns, and the cone and box correction that read them."""

    window: Window  # in fine cells
    patterns: tuple[Patterns, ...]
    cone: Filters  # covers the last patterns whole

    def __post_init__(self) -> None:
        shape, channels = self.window.shape, FINE_CHANNELS
        require(min(shape) >= 4, "a network of too few cells")
        for layer in self.patterns:
            require(layer.filters.weights.shape[2] == channels, "patterns that do not fit each other")
            rows, columns = positions(shape, layer.filters.weights.shape[:2], layer.stride)
            shape, channels = (rows // layer.pool, columns // layer.pool), layer.filters.count
            require(min(shape) > 0, "patterns larger than their window")
        require(self.cone.weights.shape[:3] == (*shape, channels), "a cone that does not fit its patterns")
        require(self.cone.count >= FACETS.start, "a cone without a box correction")

    @property
    def summary(self) -> str:
        layers = ", ".join(str(layer.filters.count) for layer in self.patterns)
        return (
            f"{self.window.columns}×{self.window.rows} fine cells, layers of {layers} convolutional patterns,"
            f" then a polyhedral cone of {self.cone.count - FACETS.start} facets"
        )

    @cached_property
    def _packed(self) -> list[np.ndarray]:
        return [packed(filters.weights) for filters in (*(layer.filters for layer in self.patterns), self.cone)]

    def answers(self, cells: np.ndarray) -> np.ndarray:
        """(n, filters) products of the last filters with the patterns of fine cells (n, 4, rows, columns, 4)."""
        for layer, words in zip(self.patterns, self._packed, strict=False):
            sums = convolved(cells, words, layer.filters.weights.shape[:2], layer.stride)
            cells = rectified(sums, layer.filters.scale, layer.filters.bias, layer.pool)
        sums = convolved(cells, self._packed[-1], cells.shape[2:4], 1)
        return sums[:, 0, 0, : self.cone.count] * self.cone.scale + self.cone.bias

    def __call__(self, pyramid: Pyramid, boxes: np.ndarray, mirrored: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Corrected boxes and their scores. With `mirrored`, each is the mean over the crop and its mirror image."""
        pitch, centre = self.window.pitch(boxes)[:, None], centres(boxes)
        signs = [[[1, 1]], [[-1, 1]]] if mirrored else [[[1, 1]]]
        crops = pyramid.crops(
            np.concatenate([centre] * len(signs)), (pitch * signs).reshape(-1, 2), crop_shape(self.window)
        )
        answers = self.answers(fine_histograms(*crops))
        scores, moves = polyhedral.score(answers[:, 0], answers[:, FACETS]), answers[:, BOX] * BOX_UNIT
        if mirrored:
            scores, moves = (
                scores.reshape(2, -1).mean(axis=0),
                (moves[: len(boxes)] + moves[len(boxes) :] * [-1, 1, 1, 1]) / 2,
            )
        moves, size = np.clip(moves, -1, 1), pitch * self.window.object_size
        return around(centre + moves[:, :2] * size, size * np.exp(moves[:, 2:])), scores


def crop_shape(window: Window) -> tuple[int, int]:
    """The height and width in pixels of a crop that yields this window of fine cells."""
    return FINE_CELL * window.rows + 2 * FINE_BORDER, FINE_CELL * window.columns + 2 * FINE_BORDER


def positions(shape: tuple[int, ...], size: tuple[int, ...], stride: int) -> tuple[int, int]:
    """The rows and columns of places where a filter of `size` fits."""
    return (shape[0] - size[0]) // stride + 1, (shape[1] - size[1]) // stride + 1


@lru_cache(maxsize=64)
def _corners(
    count: int, shape: tuple[int, ...], size: tuple[int, ...], stride: int, width: int
) -> tuple[np.ndarray, ...]:
    planes, rows, columns, depth = shape
    crop, y, x = np.ix_(*map(range, (count, *positions((rows, columns), size, stride))))
    corners = (((crop * planes * rows + y * stride) * columns + x * stride) * depth).ravel()
    return corners, np.arange(len(corners)) * width


def corners(shape: tuple[int, ...], size: tuple[int, ...], stride: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Where a filter reads in cells of `shape` (n, planes, rows, columns, depth), and where `width` answers go."""
    batch = -(-shape[0] // BATCH) * BATCH  # few different sizes, so that the cache holds them all
    sources, places = _corners(batch, shape[1:], size, stride, width)
    count = len(sources) // batch * shape[0]
    return sources[:count], places[:count]


def convolved(cells: np.ndarray, weights: np.ndarray, size: tuple[int, ...], stride: int) -> np.ndarray:
    """(n, rows, columns, filters) sums: floats from float cells and weights, int32 from bytes and packed weights."""
    sources, places = corners(cells.shape, size, stride, weights.shape[1])
    sums = aligned((len(cells), *positions(cells.shape[2:4], size, stride), weights.shape[1]), weights.dtype, np.empty)
    offsets = taps(size, *cells.shape[1:], 4 // cells.itemsize)
    product(cells.reshape(-1), sources, offsets, weights, sums.reshape(-1), places, False)
    return sums


def rectified(sums: np.ndarray, scale: np.ndarray, bias: np.ndarray, pool: int) -> np.ndarray:
    """Cells (n, 1, rows, columns, filters) of max(0, scale × pooled sums + bias): floats, or bytes up to 127."""
    count, rows, columns, filters = sums.shape
    dtype, top = (np.uint8, 127.0) if sums.dtype == np.int32 else (np.float32, np.inf)
    cells = np.empty((count, 1, rows // pool, columns // pool, filters), dtype)
    _rectify(sums, scale, bias, pool, top, cells)
    return cells


@kernel
def _rectify(sums: np.ndarray, scale: np.ndarray, bias: np.ndarray, pool: int, top: float, cells: np.ndarray) -> None:
    count, rows, columns, filters = sums.shape
    place = 0
    for crop in range(count):
        for row in range(cells.shape[2]):
            for column in range(cells.shape[3]):
                corner = ((crop * rows + row * pool) * columns + column * pool) * filters
                for n in range(0, filters, LANES):
                    best = load(sums, corner + n)
                    if pool == 2:
                        below = corner + n + columns * filters
                        best = max(
                            max(best, load(sums, corner + n + filters)),
                            max(load(sums, below), load(sums, below + filters)),
                        )
                    store(cells, place + n, min(max(to_floats(best) * load(scale, n) + load(bias, n), 0), top))
                place += filters
