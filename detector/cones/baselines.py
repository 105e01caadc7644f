"""The two methods that the paper compares its cones with (section 3). Both work on normalised vectors."""

import numpy as np

from detector.cones.contract import OneClass, lengths, normalised
from detector.cones.principal import NOISE, RATE, PrincipalCone, checked_rate, contributing, principal_axes


class _Everything:
    def nearest_ray(self, projected: np.ndarray) -> np.ndarray:
        return normalised(projected)


class Subspace(PrincipalCone):
    """The whole span of the leading axes: a cone with no boundary."""

    def _outline(self, projected: np.ndarray) -> _Everything:
        return _Everything()


class Mahalanobis(OneClass):
    """A Gaussian around the mean direction. The axes past the contributing rate share their mean variance.

    Its `angle` is arctan(σ_1 × distance), σ_1 being the largest standard deviation: it ranks as the distance does,
    and for a small step along the widest axis it is that step's angle.
    """

    mean: np.ndarray  # (d,)
    axes: np.ndarray  # (r, d)
    variances: np.ndarray  # (r + 1,) along each axis, then in any direction outside them

    def __init__(self, rate: float = RATE) -> None:
        self.rate = checked_rate(rate)

    def _fit(self, unit: np.ndarray) -> None:
        self.mean = unit.mean(axis=0)
        axes, variances = principal_axes(unit - self.mean)
        kept = contributing(variances, self.rate)
        rest = variances[kept:].sum() / max(unit.shape[1] - kept, 1)
        self.axes, self.variances = axes[:kept], np.r_[variances[:kept], max(rest, NOISE)]

    def _angle(self, unit: np.ndarray) -> np.ndarray:
        offset = unit - self.mean
        projected = offset @ self.axes.T
        parts = np.c_[projected, lengths(offset - projected @ self.axes)]
        return np.arctan(lengths(parts * np.sqrt(self.variances[0] / self.variances)))
