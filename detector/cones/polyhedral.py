"""The polyhedral cone, which learns from negatives too: s(x) = a·x − Σ_j max(0, w_j·x).

The set s(x) ≥ 0 is convex and closed under scaling and addition. Both functions start from the products of x with
the axis a and the facets w_j, which the caller gets from one matrix product.
"""

import numpy as np


def score(axis: np.ndarray, facets: np.ndarray) -> np.ndarray:
    """(n,) scores from products (n,) with the axis and (n, facets) with the facets."""
    return axis - np.maximum(facets, 0).sum(axis=1)


def facet_slopes(facets: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """A loss's slope by each facet's product, given its (n,) `slope` by the score, which is also that by the axis's."""
    return (facets > 0) * -slope[:, None]
