"""Principal axes of directions on the unit sphere (section 2.2), and the cones that live in their span."""

from abc import abstractmethod
from typing import Protocol

import numpy as np

from detector.cones.contract import OneClass, lengths
from detector.errors import UsageError

RATE = 0.99  # the contributing rate: the cones do not suffer from spare dimensions
NOISE = 1e-14  # a variance this small is the rounding of float32 input


def checked_rate(rate: float) -> float:
    if not 0 < rate <= 1:
        raise UsageError(f"the contributing rate must be above 0 and at most 1, not {rate}")
    return rate


def principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (r, d) eigenvectors and (r,) falling eigenvalues of the rows' autocorrelation, up to its rank."""
    _, singular, axes = np.linalg.svd(np.linalg.qr(rows, mode="r"), full_matrices=False)
    variances = singular**2 / len(rows)
    axes[axes.sum(axis=1) < 0] *= -1  # the first axis must point at the samples, not away
    return axes[variances > NOISE], variances[variances > NOISE]


def contributing(variances: np.ndarray, rate: float) -> int:
    """How many of the leading variances it takes to reach `rate` of their sum."""
    total = np.cumsum(variances)
    return int(np.searchsorted(total, rate * total[-1])) + 1 if len(total) else 0


class Outline(Protocol):
    """A cone in the coordinates of r axes: with those axes, all that a model file needs."""

    def nearest_ray(self, projected: np.ndarray) -> np.ndarray:
        """(n, r) the cone's unit vector that each of (n, r) rows is measured against; zeros for the apex."""


def projected_angle(outline: Outline, projected: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """(n,) angles of vectors given as (n, r) coordinates on the axes and (n,) distances from their span."""
    ray = outline.nearest_ray(projected)
    along = np.einsum("ij,ij->i", projected, ray)
    return np.arctan2(np.hypot(lengths(projected - along[:, None] * ray), outside), along)


class PrincipalCone(OneClass):
    """A cone inside the span of the leading axes: as many as the contributing `rate` asks, up to `max_axes`."""

    axes: np.ndarray  # (r, d) e_1 ... e_r; e_1 is the cone's direction
    variances: np.ndarray  # (r,) λ_1 ... λ_r
    outline: Outline

    def __init__(self, rate: float = RATE, max_axes: int | None = None) -> None:
        if max_axes is not None and not (isinstance(max_axes, int | np.integer) and max_axes >= 1):
            raise UsageError(f"max_axes must be a whole number, 1 or more, not {max_axes}")
        self.rate, self.max_axes = checked_rate(rate), max_axes

    def _fit(self, unit: np.ndarray) -> None:
        axes, variances = principal_axes(unit)
        kept = 1 + contributing(variances[1:], self.rate)  # η leaves out λ_1, which is no spread
        self.axes, self.variances = axes[:kept][: self.max_axes], variances[:kept][: self.max_axes]
        projected = unit @ self.axes.T
        self.outline = self._outline(projected[lengths(projected) ** 2 > NOISE])

    def _angle(self, unit: np.ndarray) -> np.ndarray:
        projected = unit @ self.axes.T
        return projected_angle(self.outline, projected, lengths(unit - projected @ self.axes))

    @abstractmethod
    def _outline(self, projected: np.ndarray) -> Outline: ...
