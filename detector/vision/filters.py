"""Banks of linear filters with 8-bit weights: the form in which cones and patterns are stored and run."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from detector.vision.products import COLUMNS, aligned


def require(condition: object, fault: str) -> None:
    """Parts of a model check themselves as they are built, because the kernels that run them check nothing."""
    if not condition:
        raise ValueError(fault)


@dataclass(frozen=True, eq=False)
class Filters:
    """Filter n answers `scale[n] * sum(weights[..., n] * cells) + bias[n]`."""

    weights: np.ndarray  # (rows, columns, channels, n) int8
    scale: np.ndarray  # (n,) float32, positive
    bias: np.ndarray  # (n,) float32

    def __post_init__(self) -> None:
        require(
            self.weights.dtype == np.int8 and self.weights.ndim == 4 and self.weights.size, "weights of the wrong form"
        )
        for values in (self.scale, self.bias):
            require(
                values.dtype == np.float32 and values.shape == (self.count,), "scales that do not fit their weights"
            )
            require(np.isfinite(values).all(), "numbers that are not finite")
        require((self.scale > 0).all(), "scales that are not positive")

    @classmethod
    def rounded(cls, weights: np.ndarray, bias: np.ndarray | float = 0.0) -> "Filters":
        """The nearest 8-bit filters to float `weights` (rows, columns, channels, n)."""
        scale = (np.maximum(np.abs(weights).max(axis=(0, 1, 2)), 1e-12) / 127).astype(np.float32)
        return cls(np.rint(weights / scale).astype(np.int8), scale, (bias + np.zeros_like(scale)).astype(np.float32))

    @property
    def count(self) -> int:
        return self.weights.shape[3]


def packed(weights: np.ndarray) -> np.ndarray:
    """int8 weights (..., n) as `product` takes them: (taps, n rounded up to `COLUMNS`) words of four channels."""
    count = weights.shape[-1]
    words = aligned((weights.size // count // 4, -(-count // COLUMNS) * COLUMNS, 4), np.int8)
    words[:, :count] = weights.reshape(-1, 4, count).transpose(0, 2, 1)
    return words.view(np.int32)[..., 0]


@lru_cache(maxsize=256)
def taps(size: tuple[int, int], planes: int, rows: int, columns: int, depth: int, every: int) -> np.ndarray:
    """Offsets of `every`-th feature under a filter of `size` cells, in an array (planes, rows, columns, depth).

    They run over rows, then columns, then channels, as a filter's weights do.
    """
    y, x, plane, channel = np.ix_(range(size[0]), range(size[1]), range(planes), range(0, depth, every))
    return (((plane * rows + y) * columns + x) * depth + channel).ravel()
