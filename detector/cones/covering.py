"""The covering convex cone (section 2.2)."""

from dataclasses import dataclass

import numpy as np

from detector.cones.contract import normalised
from detector.cones.principal import RATE, PrincipalCone
from detector.errors import UsageError


@dataclass(frozen=True, eq=False)
class CoveringOutline:
    reach: np.ndarray  # (r − 1,) k √λ_i

    def nearest_ray(self, projected: np.ndarray) -> np.ndarray:
        """Eq. 2 without iteration.

        On the axes, eq. 3 spans {x: Σ w_i |x_i| ≤ x_1} with w_i = 1 / (k √λ_i). Its nearest point raises x_1 by some t
        and shrinks each other |x_i| by t w_i, stopping at 0. The axes that stay above 0 are those of largest
        |x_i| / w_i; assuming any other number of them gives too small a t, so t is the largest candidate.
        """
        height, offset = projected[:, :1], projected[:, 1:]
        weight = 1 / self.reach
        order = np.argsort(-np.abs(offset) / weight, axis=1)
        excess = np.cumsum(np.take_along_axis(np.abs(offset) * weight, order, axis=1), axis=1) - height
        t = (excess / (1 + np.cumsum(weight[order] ** 2, axis=1))).max(axis=1, keepdims=True, initial=0)
        shrunk = np.sign(offset) * np.maximum(np.abs(offset) - t * weight, 0)
        return normalised(np.hstack([np.maximum(height + t, 0), shrunk]))


class CoveringCone(PrincipalCone):
    """The cone spanned by two edge points on each principal axis, `k` standard deviations from the middle."""

    def __init__(self, k: float = 3.0, rate: float = RATE, max_axes: int | None = None) -> None:
        super().__init__(rate, max_axes)
        if not 0 < k < np.inf:
            raise UsageError(f"k must be a positive number of standard deviations, not {k}")
        self.k = k

    @property
    def basis(self) -> np.ndarray:
        """(2(r − 1), d) the vectors ξ of eq. 3; e_1 alone if the samples have no spread."""
        reach = self.k * np.sqrt(self.variances[1:, None]) * self.axes[1:]
        edges = np.stack([self.axes[0] - reach, self.axes[0] + reach], axis=1)
        return edges.reshape(-1, self.axes.shape[1]) if len(reach) else self.axes

    def _outline(self, projected: np.ndarray) -> CoveringOutline:
        return CoveringOutline(self.k * np.sqrt(self.variances[1:]))
