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

GROUP = 6  # crops taken through the layers together: one tile of `product`, and their patterns stay in cache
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
    def _program(self) -> tuple[np.ndarray, ...]:
        """All layers end to end, as `_answers` runs them on a `GROUP` of crops. The cone is the last layer."""
        shape: tuple[int, ...] = (GROUP, 4, *self.window.shape, 4)
        table, parts = [], []
        for filters, stride, pool in [*((p.filters, p.stride, p.pool) for p in self.patterns), (self.cone, 1, 1)]:
            words, size = packed(filters.weights), filters.weights.shape[:2]
            rows, columns = positions(shape[2:4], size, stride)
            table.append((rows, columns, *words.shape, pool))
            sources, places = corners(shape, size, stride, words.shape[1])
            parts.append((sources, places, taps(size, *shape[1:], 4), words.ravel(), filters.scale, filters.bias))
            shape = (GROUP, 1, rows // pool, columns // pool, filters.count)
        sources, places, offsets, weights, scale, bias = map(np.concatenate, zip(*parts, strict=True))
        words = aligned(weights.shape, np.int32)
        words[:] = weights
        return np.array(table), sources, places, offsets, words, scale, bias

    def answers(self, cells: np.ndarray) -> np.ndarray:
        """(n, filters) products of the last filters with the patterns of fine cells (n, 4, rows, columns, 4)."""
        sums = np.empty((len(cells), self._program[0][-1, 3]), np.int32)
        _answers(cells.reshape(-1), *self._program, sums)
        return sums[:, : self.cone.count] * self.cone.scale + self.cone.bias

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
def corners(shape: tuple[int, ...], size: tuple[int, ...], stride: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Where a filter reads in cells of `shape` (n, planes, rows, columns, depth), and where its `width` answers go."""
    count, planes, rows, columns, depth = shape
    crop, y, x = np.ix_(*map(range, (count, *positions((rows, columns), size, stride))))
    sources = (((crop * planes * rows + y * stride) * columns + x * stride) * depth).ravel()
    return sources, np.arange(len(sources)) * width


@kernel
def rectify(
    sums: np.ndarray,
    shape: tuple[int, int, int, int],
    scale: np.ndarray,
    bias: np.ndarray,
    pool: int,
    top: float,
    cells: np.ndarray,
) -> None:
    """Fill `cells` with scale × max-pooled sums + bias, from 0 to `top`. `shape` is (n, rows, columns, filters)."""
    count, rows, columns, filters = shape
    right, down = (pool - 1) * filters, (pool - 1) * columns * filters
    pooled_rows, pooled_columns = rows // pool, columns // pool
    for n in range(0, filters, LANES):
        gain, lift, place = load(scale, n), load(bias, n), n
        for crop in range(count):
            for row in range(pooled_rows):
                at = (crop * rows + row * pool) * columns * filters + n
                for _ in range(pooled_columns):
                    best = load(sums, at)
                    if pool == 2:
                        best = max(
                            max(best, load(sums, at + right)), max(load(sums, at + down), load(sums, at + down + right))
                        )
                    store(cells, place, min(max(to_floats(best) * gain + lift, 0), top))
                    at, place = at + pool * filters, place + filters


@kernel
def _answers(
    cells: np.ndarray,
    table: np.ndarray,
    sources: np.ndarray,
    places: np.ndarray,
    offsets: np.ndarray,
    words: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
) -> None:
    room = 0
    for layer in range(len(table)):
        room = max(room, GROUP * table[layer, 0] * table[layer, 1] * table[layer, 3])
    sums, patterns = np.empty(room + 16, np.int32), np.empty(room, np.uint8)
    sums = sums[-np.int64(sums.ctypes.data) % 64 // 4 :]
    for first in range(0, len(out), GROUP):
        count, source = min(GROUP, len(out) - first), cells[first * (len(cells) // len(out)) :]
        position = tap = word = channel = 0
        for layer in range(len(table)):
            rows, columns, depth, width = table[layer, 0], table[layer, 1], table[layer, 2], table[layer, 3]
            at = slice(position, position + count * rows * columns)
            weights = words[word : word + depth * width].reshape(depth, width)
            product(source, sources[at], offsets[tap : tap + depth], weights, sums, places[at], count < 0)
            if layer < len(table) - 1:
                rectify(
                    sums,
                    (count, rows, columns, width),
                    scale[channel:],
                    bias[channel:],
                    table[layer, 4],
                    127.0,
                    patterns,
                )
            source, position, tap = patterns, position + GROUP * rows * columns, tap + depth
            word, channel = word + depth * width, channel + width
        for index in range(0, count * out.shape[1], LANES):
            store(out, first * out.shape[1] + index, load(sums, index))
