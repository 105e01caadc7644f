"""A look that scores every window by its angle to one of the paper's cones."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from detector.cones.circular import CircularOutline
from detector.cones.contract import lengths
from detector.cones.covering import CoveringOutline
from detector.cones.principal import Outline, projected_angle
from detector.cones.strict import StrictOutline
from detector.vision.filters import Filters, packed, require, taps
from detector.vision.first_look import FLAT
from detector.vision.histograms import CHANNELS
from detector.vision.products import product

CONTEXT = 2  # cells on each side that a cell is compared with
OUTLINES = (StrictOutline, CoveringOutline, CircularOutline)
_CHUNK = 2048  # windows projected at a time, in bounded memory


def contrasts(cells: np.ndarray) -> np.ndarray:
    """(6, rows, columns, 4) how far each channel is above its neighbours' mean, then below; less `CONTEXT` all round.

    On plain histograms, even texture lies near the middle of any cone, and only negatives could teach otherwise.
    """
    means = [cv2.blur(plane, (2 * CONTEXT + 1,) * 2) for plane in cells]
    above, below = (list(map(cv2.subtract, *pair)) for pair in ((cells, means), (means, cells)))
    return np.array([plane[CONTEXT:-CONTEXT, CONTEXT:-CONTEXT] for plane in above + below])


@dataclass(frozen=True, eq=False)
class AngleLook:
    axes: Filters  # the cone's principal axes, over the `contrasts` of a window
    outline: Outline
    limit: float  # radians; wider angles are rejected

    def __post_init__(self) -> None:
        require(self.axes.weights.shape[2] == 2 * CHANNELS, "a cone for other histograms")
        require(0 <= self.limit <= np.pi / 2, "an impossible angle")
        count = self.axes.count
        fits: object
        match self.outline:
            case StrictOutline(basis):
                fits = basis.shape[1:] == (count,) and len(basis) and np.allclose(lengths(basis), 1)
            case CoveringOutline(reach):
                fits = reach.shape == (count - 1,) and ((reach > 0) & (reach < np.inf)).all()
            case CircularOutline(whitening, direction, spread):
                fits = whitening.shape == direction.shape == (count,) and 0 <= spread <= np.pi
                fits = fits and ((whitening > 0) & (whitening < np.inf)).all() and np.isclose(direction @ direction, 1)
            case _:
                fits = False
        require(fits, "a cone that does not fit its axes")

    @property
    def shape(self) -> tuple[int, int]:
        """The window's rows and columns of cells."""
        rows, columns = self.axes.weights.shape[:2]
        return rows + 2 * CONTEXT, columns + 2 * CONTEXT

    @property
    def axis(self) -> np.ndarray:
        """(rows, columns, 12) the cone's direction e_1: positive where a channel stands out from its neighbours."""
        above, below = np.split(self.axes.weights[..., 0] * self.axes.scale[0], 2, axis=2)
        return np.pad(above - below, ((CONTEXT, CONTEXT), (CONTEXT, CONTEXT), (0, 0)))

    @property
    def summary(self) -> str:
        match self.outline:
            case StrictOutline(basis):
                cone = f"strict cone of {len(basis)} samples"
            case CircularOutline(spread=spread):
                cone = f"circular cone of {np.degrees(spread):.0f}° spread"
            case _:
                cone = "covering cone"
        return f"a {cone}, on {self.axes.count} principal axes"

    @cached_property
    def _packed(self) -> np.ndarray:
        return packed(self.axes.weights)

    def scan(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The windows that pass: their top left cells as `row * columns + column`, and minus their angles.

        Dense filters bound every window's angle: the cone holds its first axis and lies in the span of all, so the
        angle is between the angles to those two. It is worked out only where the lower bound is within the limit and
        the bounds are better than at the eight windows around, which suppression would thin to one anyway.
        """
        features = contrasts(cells)
        norms = _window_norms(features, self.axes.weights.shape[:2])
        shaped = np.argwhere(norms >= FLAT * np.sqrt(self.axes.weights[..., 0].size))
        span, promise = np.zeros((2, *norms.shape), np.float32)  # cosines
        for start in range(0, len(shaped), _CHUNK):
            at = tuple(shaped[start : start + _CHUNK].T)
            projected = self._projected(features, norms, *at)
            span[at] = lengths(projected)
            promise[at] = span[at] + projected[:, 0]
        peak = promise >= cv2.dilate(promise, np.ones((3, 3), np.uint8))
        row, column = np.nonzero(peak & (span > np.cos(self.limit)))
        outside = np.sqrt(np.maximum(1 - span[row, column] ** 2, 0))
        angles = projected_angle(self.outline, self._projected(features, norms, row, column).astype(float), outside)
        passed = angles <= self.limit
        return (row * cells.shape[2] + column)[passed], -angles[passed].astype(np.float32)

    def _projected(self, features: np.ndarray, norms: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """(n, r) the coordinates of these windows, scaled to length 1, on the axes."""
        sums = np.empty((len(row), self._packed.shape[1]), np.int32)
        corners, places = 4 * (row * features.shape[2] + column), np.arange(len(row)) * sums.shape[1]
        offsets = taps(self.axes.weights.shape[:2], *features.shape, 4)
        product(features.reshape(-1), corners, offsets, self._packed, sums.reshape(-1), places, False)
        return sums[:, : self.axes.count].astype(np.float32) * self.axes.scale / norms[row, column, None]


def _window_norms(features: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The length of the vector of each window of `size` cells that fits, by its top left cell."""
    squares = cv2.transform(np.square(features, dtype=np.float32).sum(axis=0), np.ones((1, 4)))
    sums = cv2.integral(squares, sdepth=cv2.CV_64F)
    sums = sums[size[0] :] - sums[: -size[0]]
    return np.sqrt(sums[:, size[1] :] - sums[:, : -size[1]], dtype=np.float32)
