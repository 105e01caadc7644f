"""Principal axes of directions on the unit sphere (section 2.2), and the cones that live in their span."""

from abc import abstractmethod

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


class PrincipalCone(OneClass):
    """A cone inside the span of the leading axes. A vector matters only by its projection and by what that leaves."""

    axes: np.ndarray  # (r, d) e_1 ... e_r; e_1 is the cone's direction
    variances: np.ndarray  # (r,) λ_1 ... λ_r

    def __init__(self, rate: float = RATE) -> None:
        self.rate = checked_rate(rate)

    def _fit(self, unit: np.ndarray) -> None:
        axes, variances = principal_axes(unit)
        kept = 1 + contributing(variances[1:], self.rate)  # η leaves out λ_1, which is no spread
        self.axes, self.variances = axes[:kept], variances[:kept]

    def _angle(self, unit: np.ndarray) -> np.ndarray:
        projected = unit @ self.axes.T
        return self.projected_angle(projected, lengths(unit - projected @ self.axes))

    def projected_angle(self, projected: np.ndarray, outside: np.ndarray) -> np.ndarray:
        """(n,) angles of vectors given as (n, r) coordinates on `axes` and (n,) distances from their span."""
        ray = self._nearest_ray(projected)
        along = np.einsum("ij,ij->i", projected, ray)
        return np.arctan2(np.hypot(lengths(projected - along[:, None] * ray), outside), along)

    @abstractmethod
    def _nearest_ray(self, projected: np.ndarray) -> np.ndarray:
        """(n, r) the unit vector of the cone that each row is measured against; zeros for the apex."""
