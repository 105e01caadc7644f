"""A judge of the second look in floats, with its gradients; and its rounding to the 8 bits that detection runs."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from detector.cones import polyhedral
from detector.jit import kernel
from detector.training.plan import Layer
from detector.vision.filters import Filters, taps
from detector.vision.histograms import FINE_CHANNELS
from detector.vision.patterns import BOX, FACETS, Judge, Patterns, corners, positions, rectify
from detector.vision.products import aligned, product
from detector.vision.simd import LANES, load, store, where_reached, zeros
from detector.vision.window import Window

LAST_FILTERS = 64  # the axis, the box's four, and 59 facets
DROPOUT = 0.1
BOX_WEIGHT = 0.25  # of the box's loss beside the score's
_CENTRE = np.repeat([16, 16, 64, 8], 4).astype(np.float32)  # roughly the fine channels' means
_SPREAD = 20.0  # and their standard deviation


@dataclass(frozen=True, eq=False)
class Batch:
    cells: np.ndarray  # (n, 4, rows, columns, 4) uint8, positives first
    corrections: np.ndarray  # (positives, 4) in box units


class Network:
    """`weights` holds one (taps, filters) matrix per layer of patterns, then the last filters; `biases` likewise."""

    def __init__(self, window: Window, layers: tuple[Layer, ...], rng: np.random.Generator) -> None:
        self.window, self.layers = window, layers
        self.shapes = []  # of each layer's filters: rows, columns, channels
        shape, channels = window.shape, FINE_CHANNELS
        for filters, size, stride, pool in layers:
            self.shapes.append((size, size, channels))
            rows, columns = positions(shape, (size, size), stride)
            shape, channels = (rows // pool, columns // pool), filters
        self.shapes.append((*shape, channels))
        self.weights, self.biases = [], []
        for filter_shape, count in zip(self.shapes, [*(layer[0] for layer in layers), LAST_FILTERS], strict=True):
            depth = int(np.prod(filter_shape))
            self.weights.append(aligned((depth, count), np.float32))
            self.weights[-1][:] = rng.normal(0, (1.5 / depth) ** 0.5, (depth, count))
            self.biases.append(np.zeros(count, np.float32))
        self.weights[-1] *= 0.05
        self._centre = np.broadcast_to(_CENTRE.reshape(4, 1, 1, 4), (4, *window.shape, 4)).copy()

    def _forward(self, cells: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Each layer's input (the last is the patterns that the cone scores), and each layer's sums."""
        inputs, sums = [cells.astype(np.float32)], []
        inputs[0] -= self._centre
        inputs[0] *= 1 / _SPREAD
        for (count, size, stride, pool), weights, bias in zip(self.layers, self.weights, self.biases, strict=False):
            source = inputs[-1]
            rows, columns = positions(source.shape[2:4], (size, size), stride)
            sums.append(aligned((len(cells), rows, columns, count), np.float32, np.empty))
            inputs.append(np.empty((len(cells), 1, rows // pool, columns // pool, count), np.float32))
            starts, places = corners(source.shape, (size, size), stride, count)
            offsets = taps((size, size), *source.shape[1:], 1)
            product(source.reshape(-1), starts, offsets, weights, sums[-1].reshape(-1), places, False)
            rectify(sums[-1], sums[-1].shape, np.ones_like(bias), bias, pool, np.inf, inputs[-1])
        return inputs, sums

    def gradients(self, batch: Batch, rng: np.random.Generator) -> tuple[float, np.ndarray, list[np.ndarray]]:
        """The summed loss, each sample's score, and the gradients of `weights` and then of `biases`."""
        inputs, sums = self._forward(batch.cells)
        mask = (rng.random(inputs[-1].shape, np.float32) >= DROPOUT) * np.float32(1 / (1 - DROPOUT))
        patterns = (inputs[-1] * mask).reshape(len(mask), -1)
        answers = patterns @ self.weights[-1] + self.biases[-1]
        scores = polyhedral.score(answers[:, 0], answers[:, FACETS])
        positives = len(batch.corrections)
        label = np.arange(len(scores)) < positives
        error = answers[:positives, BOX] - batch.corrections
        distance = np.sqrt(error * error + 0.1)  # a smooth absolute value: labels have outliers
        loss = np.logaddexp(0, np.where(label, -scores, scores)).sum() + BOX_WEIGHT * distance.sum()

        slope = np.zeros_like(answers)
        slope[:, 0] = expit(scores) - label
        slope[:positives, BOX] = BOX_WEIGHT * error / distance
        slope[:, FACETS] = polyhedral.facet_slopes(answers[:, FACETS], slope[:, 0])
        weights, biases = [patterns.T @ slope], [slope.sum(axis=0)]
        biases[0][FACETS] = 0  # a facet passes through the origin
        slope = (slope @ self.weights[-1].T).reshape(mask.shape) * mask
        for index, (count, size, stride, pool) in reversed(list(enumerate(self.layers))):
            biases.insert(0, np.zeros(count, np.float32))
            _unrectify(sums[index], self.biases[index], pool, inputs[index + 1], slope, biases[0])
            source, spread = inputs[index], sums[index].reshape(-1, count)
            rows, places = corners(source.shape, (size, size), stride, count)
            offsets = taps((size, size), *source.shape[1:], 1)
            weights.insert(0, np.empty_like(self.weights[index]))
            product(
                source.reshape(-1),
                offsets,
                rows,
                spread,
                weights[0].reshape(-1),
                count * np.arange(len(offsets)),
                False,
            )
            if index:
                slope = aligned(source.shape, np.float32)
                for line, block in enumerate(np.split(self.weights[index], size)):  # a filter's row is contiguous
                    turned = aligned(block.T.shape, np.float32)
                    turned[:] = block.T
                    start = offsets[line * len(block)]
                    product(spread.reshape(-1), places, np.arange(count), turned, slope.reshape(-1)[start:], rows, True)
        return float(loss), scores, weights + biases

    def rounded(self, batches: list[np.ndarray]) -> Judge:
        """The same network in 8 bits. Each pattern's range is the largest answer that it gives to these cells."""
        peaks = np.max(
            [np.hstack([a.max(axis=(0, 1, 2, 3)) for a in self._forward(b)[0][1:]]) for b in batches], axis=0
        )
        unit, filters = np.full(FINE_CHANNELS, 1 / _SPREAD), []
        ranges = np.split(peaks, np.cumsum([layer[0] for layer in self.layers]))
        for index, (shape, weights, bias) in enumerate(zip(self.shapes, self.weights, self.biases, strict=True)):
            weights = weights.reshape(*shape, -1) * unit[:, None]
            if index == 0:
                bias = bias - np.einsum("yxcn,c->n", weights, _CENTRE)
            # A pattern that hardly answered here may yet answer elsewhere.
            unit = (
                np.maximum(ranges[index], 0.3 * ranges[index].mean() + 1e-6) / 127
                if index < len(self.layers)
                else np.ones(1)
            )
            filters.append(Filters.rounded(weights / unit, bias / unit))
        patterns = tuple(Patterns(bank, *layer[2:]) for bank, layer in zip(filters, self.layers, strict=False))
        return Judge(self.window, patterns, filters[-1])


@kernel
def _unrectify(
    sums: np.ndarray, bias: np.ndarray, pool: int, cells: np.ndarray, slope: np.ndarray, bias_slope: np.ndarray
) -> None:
    """Replace `sums` by the loss's slope by each, given its `slope` by the `cells` that `rectify` made of them."""
    count, rows, columns, filters = sums.shape
    pooled_rows, pooled_columns = cells.shape[2:4]
    shift = pool - 1
    for crop in range(count):
        for row in range(rows):
            for column in range(columns):
                at = ((crop * rows + row) * columns + column) * filters
                cell = ((crop * pooled_rows + (row >> shift)) * pooled_columns + (column >> shift)) * filters
                used = row >> shift < pooled_rows and column >> shift < pooled_columns
                for n in range(0, filters, LANES):
                    value = zeros(sums)
                    if used:  # only the sum that won the pooling, and was positive, reaches its cell's value
                        value = where_reached(
                            load(slope, cell + n), load(sums, at + n) + load(bias, n), load(cells, cell + n)
                        )
                    store(sums, at + n, value)
                    store(bias_slope, n, load(bias_slope, n) + value)
