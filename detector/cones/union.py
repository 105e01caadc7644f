"""A union of cones, for samples with several modes: the future work of the paper's section 4."""

from copy import deepcopy

import numpy as np

from detector.cones.contract import OneClass, normalised
from detector.cones.strict import StrictCone
from detector.errors import UsageError

SAME = 1e-12  # 1 − cosine below which two directions are one
MOST_ROUNDS = 100  # k-means settles in tens


class ConeUnion(OneClass):
    """A copy of `cone` (by default strict) for each of up to `modes` clusters; the angle is to the nearest.

    Unlike one convex cone, it leaves out the mixes of unlike samples.
    """

    cones: list[OneClass]

    def __init__(self, cone: OneClass | None = None, modes: int = 4, seed: int = 0) -> None:
        if not isinstance(cone, OneClass | None):
            raise UsageError(f"a union is made of copies of a cone, such as CircularCone(), not of {cone!r}")
        if not isinstance(modes, int | np.integer) or modes < 1:
            raise UsageError(f"modes must be a whole number, 1 or more, not {modes}")
        self.cone, self.modes, self.seed = cone or StrictCone(), modes, seed

    def _fit(self, unit: np.ndarray) -> None:
        mode = _spherical_kmeans(unit, self.modes, np.random.default_rng(self.seed))
        self.cones = [deepcopy(self.cone).fit(unit[mode == each]) for each in np.unique(mode)]

    def _angle(self, unit: np.ndarray) -> np.ndarray:
        return np.min([cone._angle(unit) for cone in self.cones], axis=0)


def _spherical_kmeans(unit: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """(n,) each row's cluster, by cosine, from k-means++ seeds."""
    centres = unit[random.integers(len(unit)), None]
    while len(centres) < count:
        gap = np.maximum(1 - SAME - (unit @ centres.T).max(axis=1), 0)
        if not gap.any():
            break
        centres = np.vstack([centres, random.choice(unit, p=gap / gap.sum())])
    cluster = np.full(len(unit), -1)
    for _ in range(MOST_ROUNDS):
        previous, cluster = cluster, (unit @ centres.T).argmax(axis=1)
        if np.array_equal(previous, cluster):
            break
        centres = normalised(np.array([unit[cluster == each].sum(axis=0) for each in np.unique(cluster)]))
    return cluster
