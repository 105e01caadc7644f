"""Gradient-orientation histograms: coarse ones for a pyramid level, fine ones for a survivor's crop.

Both come as *cells*: uint8 features from 0 to 127 in planes of four channels, (planes, rows, columns, 4), so that a
word holds four channels of one cell and a vector holds a run of cells.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from detector.jit import kernel
from detector.vision.resample import with_slack
from detector.vision.simd import (
    LANES,
    MAX_LANES,
    broadcast,
    byte_excess,
    byte_min,
    dot,
    load,
    load_bytes,
    load_pairs,
    store,
    to_floats,
    to_words,
    total,
    zeros,
)

CELL = 4  # pixels a side
CHANNELS = 12  # directions +x, −x, +y, −y; the diagonals ++, −−, +−, −+; the same four lines without sign
BORDER = 7  # pixels around the cells that they depend on: a cell of normalisation, half a triangle, the gradient
FINE_CELL = 2
FINE_CHANNELS = 16  # the 8 signed directions; the brightness of the cell's 4 pixels; red, green, yellow, blue
FINE_BORDER = 2

ENERGY_FLOOR = 5.0  # grey levels; less lets the noise on blurred walls and grass look like shapes
FINE_ENERGY_FLOOR = 3.0
CONTRAST_FLOOR = 6.0
LIGHT_FLOOR = 30.0  # colour is measured against brightness, but not in the dark, where it is noise
LIGHT_GAIN = 28.0  # two standard deviations either way fit 7 bits
COLOUR_GAIN = 160.0  # skin reads about 40
GAIN = 64.0  # a channel that holds all the usual energy reads 64, which leaves room for peaks
_ROOT2 = math.sqrt(2)

# The triangle 1 3 5 7 7 5 3 1 both ways, as words of four weights: (8 rows, 2 halves).
_RAMP = np.array([1, 3, 5, 7, 7, 5, 3, 1], np.int8)
_TRIANGLE = np.outer(_RAMP, _RAMP).view(np.int32)
_TRIANGLE_SUM = 1024.0


@register_jitable(forceinline=True)
def _pooled(sums: Any, left: Any, right: Any, up: Any, down: Any, weights: Any) -> Any:
    """Add pixels' gradients to 8 sums, each split between its two nearest directions. Diagonals lack their √2."""
    east, west = byte_excess(right, left), byte_excess(left, right)
    south, north = byte_excess(down, up), byte_excess(up, down)
    across, along = east | west, south | north
    return (
        dot(sums[0], byte_excess(east, along), weights),
        dot(sums[1], byte_excess(west, along), weights),
        dot(sums[2], byte_excess(south, across), weights),
        dot(sums[3], byte_excess(north, across), weights),
        dot(sums[4], byte_min(east, south), weights),
        dot(sums[5], byte_min(west, north), weights),
        dot(sums[6], byte_min(east, north), weights),
        dot(sums[7], byte_min(west, south), weights),
    )


@register_jitable(forceinline=True)
def _keep(raw: np.ndarray, at: int, step: int, sums: Any) -> Any:
    """Store the 8 sums `step` apart as floats, and return their total: the energy."""
    energy = zeros(raw)
    for channel in range(8):
        value = to_floats(sums[channel]) * (1.0 if channel < 4 else _ROOT2)
        store(raw, at + channel * step, value)
        energy += value
    return energy


@register_jitable(forceinline=True)
def _feature(value: Any) -> Any:
    return to_words(min(max(value, 0), 127))


def histograms(pixels: np.ndarray) -> np.ndarray:
    """The cells (3, rows, columns, 4) of a grey uint8 image, less its `BORDER` on every side."""
    rows, columns = (pixels.shape[0] - 2 * BORDER) // CELL, (pixels.shape[1] - 2 * BORDER) // CELL
    size = CHANNELS * rows * columns
    memory = np.empty(size + 16 * MAX_LANES, np.uint8)  # the gate reads four vectors at a time
    _histograms(with_slack(pixels), rows, columns, np.zeros((3, 9, columns + 2 + MAX_LANES), np.float32), memory)
    return memory[:size].reshape(3, rows, columns, 4)


@kernel
def _histograms(pixels: np.ndarray, rows: int, columns: int, raw: np.ndarray, cells: np.ndarray) -> None:
    """`raw` rolls over three rows of cells, each with 8 directions and their energy, so it stays in cache."""
    width, step = pixels.shape[1], raw.shape[2]
    plane = 4 * rows * columns
    for row in range(rows + 2):
        for column in range(0, columns + 2, LANES):
            zero = zeros(cells)
            sums = (zero, zero, zero, zero, zero, zero, zero, zero)
            for part in range(16):
                at = (CELL * row + 1 + (part >> 1)) * width + CELL * (column + (part & 1)) + 1
                left, right = load(pixels, at - 1), load(pixels, at + 1)
                sums = _pooled(
                    sums, left, right, load(pixels, at - width), load(pixels, at + width), broadcast(_TRIANGLE, part)
                )
            at = row % 3 * 9 * step + column
            store(raw, at + 8 * step, _keep(raw, at, step, sums))
        if row < 2:
            continue
        for column in range(0, columns, LANES):
            energy = zeros(raw)
            for near in range(3):
                at = (9 * near + 8) * step + column
                energy += load(raw, at) + load(raw, at + 1) + load(raw, at + 2)
            gain = (zeros(raw) + GAIN * GAIN) / (energy * (1 / 9) + ENERGY_FLOOR * _TRIANGLE_SUM)
            axes = diagonals = lines = zeros(cells)
            for pair in range(4):
                at = ((row - 1) % 3 * 9 + 2 * pair) * step + column + 1
                one, other = load(raw, at) * gain, load(raw, at + step) * gain
                both = (_feature(math.sqrt(one)) | _feature(math.sqrt(other)) << 8) << 16 * (pair & 1)
                if pair < 2:
                    axes |= both
                else:
                    diagonals |= both
                lines |= _feature(math.sqrt(one + other)) << 8 * pair
            at = 4 * ((row - 2) * columns + column)
            if at + 4 * LANES <= plane:
                store(cells, at, axes)
                store(cells, at + plane, diagonals)
                store(cells, at + 2 * plane, lines)
            else:  # a whole vector would spill into the next plane
                spare = np.empty(4 * LANES, np.uint8)
                for index, value in enumerate((axes, diagonals, lines)):
                    store(spare, 0, value)
                    for byte in range(plane - at):
                        cells[at + index * plane + byte] = spare[byte]


def fine_histograms(grey: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """The fine cells (n, 4, rows, columns, 4) of crops, less their `FINE_BORDER`.

    `grey` is (n, height, width) and `colour` (n, 3, height / 2, width / 2). Each crop is normalised as a whole, so
    that strong and faint parts of one object stay distinct.
    """
    count, rows, columns = len(grey), colour.shape[2] - FINE_BORDER, colour.shape[3] - FINE_BORDER
    cells = np.empty((count + 1, 4, rows, columns, 4), np.uint8)
    raw = np.zeros((8, rows * columns + MAX_LANES), np.float32)
    _fine_histograms(with_slack(grey), with_slack(colour), raw, cells)
    return cells[:count]


@kernel
def _fine_histograms(grey: np.ndarray, colour: np.ndarray, raw: np.ndarray, cells: np.ndarray) -> None:
    """Cells are written in memory order, so what a vector spills past a row is overwritten by the next."""
    count, _, rows, columns, _ = cells.shape
    width, step, area = grey.shape[2], raw.shape[1], rows * columns
    inside = np.empty(columns + LANES, np.float32)
    for column in range(len(inside)):
        inside[column] = column < columns
    for crop in range(count - 1):
        corner = (crop * (2 * rows + 4) + 2) * width + 2
        energy = light = square = zeros(raw)
        for row in range(rows):
            for column in range(0, columns, LANES):
                zero = zeros(grey)
                sums = (zero, zero, zero, zero, zero, zero, zero, zero)
                for line in range(2):
                    at = corner + (2 * row + line) * width + 2 * column
                    left, right = load_pairs(grey, at - 1), load_pairs(grey, at + 1)
                    sums = _pooled(
                        sums, left, right, load_pairs(grey, at - width), load_pairs(grey, at + width), 0x0101
                    )
                    zero = dot(zero, load_pairs(grey, at), 0x0101)
                value = to_floats(zero) * load(inside, column)
                energy += _keep(raw, row * columns + column, step, sums) * load(inside, column)
                light += value
                square += value * value
        mean_energy, mean = total(energy) / (4 * area), total(light) / (4 * area)
        spread = math.sqrt(max(total(square) / (16 * area) - mean * mean, 0.0))
        edge_gain = GAIN * GAIN / (4 * (mean_energy + FINE_ENERGY_FLOOR))
        light_gain, colour_gain = LIGHT_GAIN / (spread + CONTRAST_FLOOR), COLOUR_GAIN / (mean + LIGHT_FLOOR)

        for plane in range(2):
            for cell in range(0, area, LANES):
                word = zeros(grey)
                for channel in range(4):
                    value = load(raw, (4 * plane + channel) * step + cell) * edge_gain
                    word |= _feature(math.sqrt(value)) << 8 * channel
                store(cells, 4 * ((4 * crop + plane) * area + cell), word)
        for row in range(rows):
            for column in range(0, columns, LANES):
                word = zeros(grey)
                for pixel in range(4):
                    pair = load_pairs(grey, corner + (2 * row + (pixel >> 1)) * width + 2 * column)
                    value = to_floats(dot(zeros(grey), pair, 1 << 8 * (pixel & 1)))
                    word |= _feature((value - mean) * light_gain + 64) << 8 * pixel
                store(cells, 4 * ((4 * crop + 2) * area + row * columns + column), word)
        for row in range(rows):
            for column in range(0, columns, LANES):
                at, plane = (3 * crop * (rows + 2) + row + 1) * (columns + 2) + column + 1, (rows + 2) * (columns + 2)
                b, g, r = load_bytes(colour, at), load_bytes(colour, at + plane), load_bytes(colour, at + 2 * plane)
                red, yellow = to_floats(r - g) * colour_gain, to_floats(r + g - b - b) * (colour_gain / 2)
                word = _feature(red) | _feature(red * -1) << 8 | _feature(yellow) << 16 | _feature(yellow * -1) << 24
                store(cells, 4 * ((4 * crop + 3) * area + row * columns + column), word)
