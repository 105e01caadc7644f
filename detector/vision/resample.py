"""Bilinear resampling along the axes, of 8-bit planes that share one block of memory.

A run of output pixels takes its sources from one vector of bytes, by a permutation, so nothing is gathered. That
allows steps of up to 3 source pixels. Outside a plane, its edge repeats.
"""

import math

import numpy as np

from detector.jit import kernel
from detector.vision.simd import LANES, MAX_LANES, dot, load, pick, store, to_floats, to_words, zeros

SLACK = 4 * MAX_LANES + 4  # bytes after the source and after the result that a last vector may touch
_RAMP = np.arange(MAX_LANES, dtype=np.float32)
_ROWS = 32  # resampled together: few enough to stay in cache, enough to pay for their columns' weights


def _with_room(shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape)
    return np.empty(size + SLACK, np.uint8)[:size].reshape(shape)


def with_slack(pixels: np.ndarray) -> np.ndarray:
    """The same uint8 pixels, contiguous and with `SLACK` after them. What `resampled` gives is not copied."""
    whole = pixels.base
    if isinstance(whole, np.ndarray) and whole.shape == (pixels.size + SLACK,) and pixels.flags.c_contiguous:
        return pixels
    copy = _with_room(pixels.shape)
    copy[:] = pixels
    return copy


def resampled(memory: np.ndarray, grids: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """One uint8 picture of `shape` for each row of `grids`, with `SLACK` after the last.

    A row is (n, 7) float64: the plane's offset in `memory`, its height and width; the y and x of the picture's top
    left corner in the plane; and the plane's pixels per pixel of the picture, in y and in x. The last may be negative.
    """
    pictures = _with_room((len(grids), *shape))
    _resample(memory, grids, pictures)
    return pictures


@kernel
def _resample(memory: np.ndarray, grids: np.ndarray, pictures: np.ndarray) -> None:
    count, rows, columns = pictures.shape
    upper, lower, blend = np.empty(_ROWS, np.int64), np.empty(_ROWS, np.int64), np.empty(_ROWS, np.float32)
    for n in range(count):
        offset, height, width = int(grids[n, 0]), int(grids[n, 1]), int(grids[n, 2])
        down, across = grids[n, 5], grids[n, 6]
        top, left = grids[n, 3] + (down - 1) / 2, grids[n, 4] + (across - 1) / 2
        for first in range(0, rows, _ROWS):
            block = min(_ROWS, rows - first)
            for row in range(block):
                y = min(max(top + (first + row) * down, 0.0), height - 1.0)
                upper[row], lower[row] = offset + int(y) * width, offset + min(int(y) + 1, height - 1) * width
                blend[row] = y - int(y)
            # Right to left, so that what the last vector spills into the next row is overwritten.
            for column in range((columns - 1) // LANES * LANES, -1, -LANES):
                start = left + column * across
                base = int(min(max(start + min(across, 0.0) * (LANES - 1), 0.0), width - 1.0))
                x = min(max(load(_RAMP, 0) * across + (start - base), 0), width - 1 - base)
                place = to_words(x * 64)  # in 64ths of a pixel
                word, shift, part = place >> 8, place >> 3 & 24, place & 63
                pair = (part << 8) + 64 - part  # weights of the two pixels, which may lie in two words
                near, far = pair << shift, (part << shift) >> 24
                for row in range(block):
                    a, b = upper[row] + base, lower[row] + base
                    above = dot(
                        dot(zeros(memory), pick(load(memory, a), word), near), pick(load(memory, a + 4), word), far
                    )
                    below = dot(
                        dot(zeros(memory), pick(load(memory, b), word), near), pick(load(memory, b + 4), word), far
                    )
                    value = (to_floats(above) + to_floats(below - above) * blend[row]) * (1 / 64)
                    store(pictures, (n * rows + first + row) * columns + column, value)
