"""What every cone that learns from positives alone promises: `fit`, `angle` and `score`."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from detector.errors import UsageError


class OneClass(ABC):
    """Checks the input and puts it on the unit sphere, so that a subclass sees directions only."""

    width: int | None = None  # features per row, once fitted

    def fit(self, X: ArrayLike) -> Self:
        """Learn from (n, d) non-negative rows. Rows of zeros have no direction and are left out."""
        unit = _directions(X)
        unit = unit[unit.any(axis=1)]
        if not len(unit):
            raise UsageError("there is nothing to fit: give at least one row that is not all zeros")
        self._fit(unit)
        self.width = unit.shape[1]
        return self

    def angle(self, X: ArrayLike) -> np.ndarray:
        """(n,) radians from each of (n, d) rows to the cone. A row of zeros resembles nothing and gets π/2."""
        if self.width is None:
            raise UsageError(f"this {type(self).__name__} is not fitted: call fit first")
        unit = _directions(X)
        if unit.shape[1] != self.width:
            raise UsageError(f"the rows have {unit.shape[1]} features, but the cone was fitted on {self.width}")
        angles = np.full(len(unit), np.pi / 2)
        directed = unit.any(axis=1)
        angles[directed] = self._angle(unit[directed])
        return angles

    def score(self, X: ArrayLike) -> np.ndarray:
        """(n,) minus the angle: higher is better, and 0 is inside."""
        return -self.angle(X)

    @abstractmethod
    def _fit(self, unit: np.ndarray) -> None: ...

    @abstractmethod
    def _angle(self, unit: np.ndarray) -> np.ndarray: ...


def lengths(rows: np.ndarray) -> np.ndarray:
    """(n,) Euclidean norms."""
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def normalised(rows: np.ndarray) -> np.ndarray:
    """Rows of length 1; rows of zeros stay zeros."""
    return rows / np.maximum(lengths(rows), np.finfo(rows.dtype).tiny)[:, None]


def _directions(X: ArrayLike) -> np.ndarray:
    try:
        rows = np.asarray(X).astype(np.float64, order="C", casting="same_kind")
    except (TypeError, ValueError):
        raise UsageError("features must be real numbers, in rows of equal width") from None
    if rows.ndim != 2 or not rows.shape[1]:
        raise UsageError(f"features must have the shape (rows, width), not {rows.shape}; write one vector as [x]")
    for wrong, rule in ((~np.isfinite(rows), "finite"), (rows < 0, "non-negative")):
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            raise UsageError(f"features must be {rule}, but row {row} has {rows[row, column]} in column {column}")
    peak = rows.max(axis=1, keepdims=True)  # so that squares neither overflow nor vanish
    return normalised(np.divide(rows, peak, out=rows, where=peak > 0))
