"""The circular cone (section 2.3)."""

from dataclasses import dataclass

import numpy as np

from detector.cones.contract import lengths, normalised
from detector.cones.nnls import nnls
from detector.cones.principal import NOISE, PrincipalCone


@dataclass(frozen=True, eq=False)
class CircularOutline:
    whitening: np.ndarray  # (r,) the diagonal of S in eq. 5
    direction: np.ndarray  # (r,) μ, in whitened coordinates
    spread: float  # θ_C = arccos b, radians

    def nearest_ray(self, projected: np.ndarray) -> np.ndarray:
        """Eq. 7. A projection inside the cone is its own nearest ray, which leaves the angle to the subspace."""
        whitened = projected * self.whitening
        along = whitened @ self.direction
        across = whitened - along[:, None] * self.direction
        inside = np.arctan2(lengths(across), along) <= self.spread
        rim = np.cos(self.spread) * self.direction + np.sin(self.spread) * normalised(across)
        return normalised(np.where(inside[:, None], projected, rim / self.whitening))


class CircularCone(PrincipalCone):
    """The narrowest circular cone around the whitened samples. Its angles run from 0 to π."""

    outline: CircularOutline

    def _outline(self, projected: np.ndarray) -> CircularOutline:
        whitening = np.r_[1, np.sqrt(self.variances[1:2] / self.variances[1:])]
        whitened = normalised(projected * whitening)
        direction = _plane(whitened)
        along = whitened @ direction
        spread = np.arctan2(lengths(whitened - along[:, None] * direction), along).max()
        return CircularOutline(whitening, direction, float(spread))


def _plane(points: np.ndarray) -> np.ndarray:
    """The unit normal μ of eq. 6.

    The one-class SVM's dual asks for the point of the convex hull nearest the origin. That is, up to scale, the
    non-negative mix of the rows (point, 1) that comes nearest to (0, ..., 0, 1).
    """
    count, width = points.shape
    target = np.r_[np.zeros(width), 1.0]
    normal = nnls(np.c_[points, np.ones(count)], target[None])[0, :width]
    if normal @ normal < NOISE:  # the hull holds the origin, so no plane is better than another
        return np.eye(1, width)[0]
    return normal / np.linalg.norm(normal)
