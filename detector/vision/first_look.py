"""The gate and the first look: a half-space, then a polyhedral cone, on every window of a level."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detector.jit import kernel
from detector.vision.filters import Filters, packed, require
from detector.vision.histograms import CHANNELS
from detector.vision.products import COLUMNS, aligned, product
from detector.vision.simd import LANES, broadcast, dot, load, store, to_floats, total, zeros

FLAT = 2.0  # a window whose mean feature is lower has no shape, and the zero vector lies in every cone
EARLY_FACETS = COLUMNS - 2  # share the first block of weights with the axis and the window's sum
_CHUNK = 1024  # windows gated at a time, so that their cells are still in cache for the cone


@dataclass(frozen=True, eq=False)
class FirstLook:
    gate: Filters  # one filter; a window passes where it answers above zero
    cone: Filters  # the axis, then the facets; a window scores s(x) / mean(x)
    floor: float  # lower scores are rejected

    def __post_init__(self) -> None:
        require(self.gate.weights.shape == (*self.shape, CHANNELS, 1), "a gate that does not fit its cone")
        require(self.cone.weights.shape[2] == CHANNELS, "a cone for other histograms")
        require(np.isfinite(self.floor), "a floor that is not finite")

    @property
    def shape(self) -> tuple[int, int]:
        """The window's rows and columns of cells."""
        return self.cone.weights.shape[0], self.cone.weights.shape[1]

    @property
    def axis(self) -> np.ndarray:
        """(rows, columns, 12) the direction in which the score of an average window grows: the gate's."""
        return self.gate.weights[..., 0] * self.gate.scale

    @property
    def summary(self) -> str:
        return f"a half-space gate, then a polyhedral cone of {self.cone.count - 1} facets"

    @cached_property
    def _packed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        words = packed(np.insert(self.cone.weights, 1, 1, axis=3))
        blocks = aligned((words.shape[1] // COLUMNS, len(words), COLUMNS), np.int32)
        blocks[:] = words.reshape(len(words), -1, COLUMNS).transpose(1, 0, 2)
        facet_scale = np.zeros(words.shape[1], np.float32)
        facet_scale[2 : self.cone.count + 1] = self.cone.scale[1:]
        return self.gate.weights.ravel().view(np.int32), blocks, facet_scale, float(self.cone.scale[0])

    def scan(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The windows that pass: their top left cells as `row * columns + column`, and their scores."""
        rows, columns = cells.shape[1:3]
        count = (rows - self.shape[0] + 1) * columns - self.shape[1] + 1
        places, scores = np.empty(count, np.int64), np.empty(count, np.float32)
        found = _scan(cells.reshape(-1), rows, columns, *self.shape, *self._packed, float(self.floor), places, scores)
        return places[:found], scores[:found]


@kernel
def _scan(
    cells: np.ndarray,
    rows: int,
    columns: int,
    window_rows: int,
    window_columns: int,
    gate: np.ndarray,
    blocks: np.ndarray,
    facet_scale: np.ndarray,
    axis_scale: float,
    floor: float,
    places: np.ndarray,
    scores: np.ndarray,
) -> int:
    planes = CHANNELS // 4
    fitting, offsets = columns - window_columns + 1, np.empty(len(gate), np.int64)
    for y in range(window_rows):  # as `filters.taps` gives, which takes longer to call than a small level to scan
        for x in range(window_columns):
            for plane in range(planes):
                offsets[(y * window_columns + x) * planes + plane] = 4 * ((plane * rows + y) * columns + x)
    gated, sums = np.empty(_CHUNK, np.int32), np.empty(_CHUNK * COLUMNS, np.int32)
    corners, slots = np.empty(_CHUNK, np.int64), np.empty(_CHUNK, np.int64)
    partial, inverse_mean = np.empty(_CHUNK, np.float64), np.empty(_CHUNK, np.float64)
    for slot in range(_CHUNK):
        slots[slot] = slot * COLUMNS
    found = column = 0
    for start in range(0, len(places), _CHUNK):
        count = min(_CHUNK, len(places) - start)
        for window in range(0, count, 4 * LANES):  # one window per lane; four sums hide the product's latency
            a = b = c = d = zeros(gated)
            for k in range(len(offsets)):
                at, weight = 4 * (start + window) + offsets[k], broadcast(gate, k)
                a, b = dot(a, load(cells, at), weight), dot(b, load(cells, at + 4 * LANES), weight)
                c, d = dot(c, load(cells, at + 8 * LANES), weight), dot(d, load(cells, at + 12 * LANES), weight)
            for part, value in enumerate((a, b, c, d)):
                store(gated, window + part * LANES, value)
        alive = 0
        for window in range(count):
            corners[np.uintp(alive)] = 4 * (start + window)
            alive += (gated[window] > 0) & (column < fitting)
            column = column + 1 if column + 1 < columns else 0

        for block in range(len(blocks)):  # facets only subtract, so a window that is too low already can leave
            product(cells, corners[:alive], offsets, blocks[block], sums, slots, alive < 0)
            kept = 0
            for window in range(alive):
                at = window * COLUMNS
                if block == 0:
                    mean = sums[at + 1] / (4 * len(offsets))
                    if mean < FLAT:
                        continue
                    partial[window], inverse_mean[window] = sums[at] * axis_scale, 1 / mean
                excess = zeros(facet_scale)
                for facet in range(0, COLUMNS, LANES):
                    excess += to_floats(max(load(sums, at + facet), 0)) * load(facet_scale, block * COLUMNS + facet)
                rest = partial[window] - total(excess)
                corners[kept], partial[kept], inverse_mean[kept] = corners[window], rest, inverse_mean[window]
                kept += rest * inverse_mean[window] >= floor
            alive = kept
        for window in range(alive):
            places[found], scores[found] = corners[window] >> 2, partial[window] * inverse_mean[window]
            found += 1
    return found
