"""The strict convex cone (section 2.1)."""

from dataclasses import dataclass

import numpy as np

from detector.cones.contract import OneClass, lengths, normalised
from detector.cones.nnls import nnls
from detector.cones.principal import PrincipalCone
from detector.errors import UsageError

REDUNDANT = 1e-7  # radians: close to 0, and above the solver's rounding


class StrictCone(OneClass):
    """Every non-negative mix of the samples. A sample within `threshold` radians of the others' cone is dropped."""

    basis: np.ndarray  # (m, d) the convex-basis samples, of length 1

    def __init__(self, threshold: float = REDUNDANT) -> None:
        if not 0 <= threshold < np.pi / 2:
            raise UsageError(f"the threshold must be an angle from 0 up to π/2 radians, not {threshold}")
        self.threshold = threshold

    def _fit(self, unit: np.ndarray) -> None:
        self.basis = unit[convex_basis(unit, self.threshold)]

    def _angle(self, unit: np.ndarray) -> np.ndarray:
        return cone_angle(self.basis, unit)


@dataclass(frozen=True, eq=False)
class StrictOutline:
    basis: np.ndarray  # (m, r), of length 1

    def nearest_ray(self, projected: np.ndarray) -> np.ndarray:
        return normalised(nnls(self.basis, normalised(projected)))


class ProjectedStrictCone(PrincipalCone):
    """The strict cone of the samples' projections on their leading axes: for wide features, far cheaper to scan."""

    def _outline(self, projected: np.ndarray) -> StrictOutline:
        unit = normalised(projected)
        return StrictOutline(unit[convex_basis(unit, REDUNDANT)])


def cone_angle(basis: np.ndarray, rows: np.ndarray, without: np.ndarray | None = None) -> np.ndarray:
    """Eq. 2, as an arctangent, which is exact near π/2 as well as near 0."""
    nearest = nnls(basis, rows, without)
    return np.arctan2(lengths(rows - nearest), lengths(nearest))


def convex_basis(unit: np.ndarray, threshold: float) -> np.ndarray:
    """(n,) which of the rows survive leave-one-out removal."""
    kept = cone_angle(unit, unit, np.arange(len(unit))) > threshold
    # Those are essential whatever else goes, and settle most of the rest in one batch. The others must be taken in
    # turn: each of two twins is redundant, but only while the other stays.
    doubtful = np.flatnonzero(~kept)
    if kept.any():
        doubtful = doubtful[cone_angle(unit[kept], unit[doubtful]) > threshold]
    kept[doubtful] = True
    for sample in doubtful:
        kept[sample] = False
        kept[sample] = not kept.any() or cone_angle(unit[kept], unit[sample, None])[0] > threshold
    return kept
