"""Cones: sets of feature vectors that are closed under scaling and addition.

The equation numbers in this package are those of Kobayashi and Otsu, "Cone-Restricted Subspace Methods".
"""

from detector.cones.baselines import Mahalanobis, Subspace
from detector.cones.circular import CircularCone
from detector.cones.covering import CoveringCone
from detector.cones.strict import StrictCone
from detector.cones.union import ConeUnion

__all__ = ["CircularCone", "ConeUnion", "CoveringCone", "Mahalanobis", "StrictCone", "Subspace"]
