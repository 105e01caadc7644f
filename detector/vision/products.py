"""The matrix product behind every cone and pattern, in detection (bytes) and in training (floats).

Its left-hand matrix is never built: element (m, k) is read at `source[rows[m] + taps[k]]`. With `rows` the corners of
windows and `taps` the offsets inside one, that scores windows in place, without copies.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from detector.jit import kernel
from detector.vision.simd import LANES, broadcast, dot, load, store, zeros

COLUMNS = 32  # weights come in multiples of this many columns: two of the widest vectors
_PANEL = 320  # taps per pass, so that their weights stay in the first-level cache


def aligned(shape: tuple[int, ...], dtype: DTypeLike, make: Callable[..., np.ndarray] = np.zeros) -> np.ndarray:
    """An array that starts on a cache line; a vector that straddles two lines loads at half speed."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = make(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


@kernel
def product(
    source: np.ndarray,
    rows: np.ndarray,
    taps: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
    add: bool,
) -> None:
    """Set, or `add` to, `out[places[m] + n]` the sum over k of `source[rows[m] + taps[k]] * weights[k, n]`.

    `source` and `out` are flat. All are float32; or `source` is uint8, each tap reads four bytes of it, each int32
    weight holds four int8, and `out` is int32. The 6×2 tile of sums fills AVX2's registers.
    """
    count, (depth, width) = len(rows), weights.shape
    for first in range(0, depth, _PANEL):
        for column in range(0, width, 2 * LANES):
            for m in range(0, count, 6):
                last = count - 1
                r0, r1, r2 = rows[m], rows[min(m + 1, last)], rows[min(m + 2, last)]
                r3, r4, r5 = rows[min(m + 3, last)], rows[min(m + 4, last)], rows[min(m + 5, last)]
                a0 = a1 = a2 = a3 = a4 = a5 = b0 = b1 = b2 = b3 = b4 = b5 = zeros(out)
                for k in range(first, min(first + _PANEL, depth)):
                    tap = taps[np.uintp(k)]
                    u, v = load(weights, k * width + column), load(weights, k * width + column + LANES)
                    x = broadcast(source, r0 + tap)
                    a0, b0 = dot(a0, x, u), dot(b0, x, v)
                    x = broadcast(source, r1 + tap)
                    a1, b1 = dot(a1, x, u), dot(b1, x, v)
                    x = broadcast(source, r2 + tap)
                    a2, b2 = dot(a2, x, u), dot(b2, x, v)
                    x = broadcast(source, r3 + tap)
                    a3, b3 = dot(a3, x, u), dot(b3, x, v)
                    x = broadcast(source, r4 + tap)
                    a4, b4 = dot(a4, x, u), dot(b4, x, v)
                    x = broadcast(source, r5 + tap)
                    a5, b5 = dot(a5, x, u), dot(b5, x, v)
                row = m
                for a, b in ((a0, b0), (a1, b1), (a2, b2), (a3, b3), (a4, b4), (a5, b5)):
                    if row < count:
                        at = places[np.uintp(row)] + column
                        if add or first:
                            a, b = a + load(out, at), b + load(out, at + LANES)
                        store(out, at, a)
                        store(out, at + LANES, b)
                    row += 1
