"""The second look: judge each survivor of the first, then the hopeful ones again at their corrected boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detector.vision.filters import require
from detector.vision.patterns import Judge
from detector.vision.pyramid import Pyramid
from detector.vision.scan import Hits, Map, boxes_of
from detector.vision.suppression import kept, leaders

BATCH = 240  # survivors in one piece of work
MIRRORED_BATCH = 24
SURVIVOR_IOU = 0.5  # light suppression: a judge can move a box about this far
HOPEFUL_IOU = 0.6  # corrected boxes that agree this well share one second pass


@dataclass(frozen=True, eq=False)
class SecondLook:
    judges: tuple[Judge, ...]  # one for each pass, or one for both
    hopeless: float  # a survivor that scores less in the first pass is dropped
    mirror: bool  # the second pass also judges the mirror image
    first_weight: float = 0.2  # in the final score: the first look's, and the first pass's share beside the second's
    share: float = 0.3

    def __post_init__(self) -> None:
        require(len(self.judges) in (1, 2) and all(isinstance(judge, Judge) for judge in self.judges), "no patterns")
        require(math.isfinite(self.hopeless + self.first_weight) and 0 <= self.share <= 1, "an impossible weight")

    @property
    def summary(self) -> str:
        return "; then ".join(judge.summary for judge in self.judges)

    def refine(self, pyramid: Pyramid, hits: Sequence[Hits], spread: Map = map) -> tuple[np.ndarray, np.ndarray]:
        """Boxes and their scores."""
        boxes, first = survivors(hits)
        boxes, scores = judged(self.judges[0], pyramid, boxes, False, spread)
        keep = hopeful(boxes, scores, self.hopeless)
        boxes, again = judged(self.judges[-1], pyramid, boxes[keep], self.mirror, spread)
        return boxes, again + self.share * (scores[keep] - again) + self.first_weight * first[keep]


def survivors(hits: Sequence[Hits]) -> tuple[np.ndarray, np.ndarray]:
    """The boxes and scores of the hits that light suppression leaves."""
    boxes, scores = boxes_of(hits), np.concatenate([np.empty(0, np.float32), *(band.scores for band in hits)])
    keep = kept(leaders(boxes, scores, SURVIVOR_IOU))
    return boxes[keep], scores[keep]


def hopeful(boxes: np.ndarray, scores: np.ndarray, hopeless: float) -> np.ndarray:
    """The indices of the boxes that are worth a second pass."""
    above = np.flatnonzero(scores > hopeless)
    return above[kept(leaders(boxes[above], scores[above], HOPEFUL_IOU))]


def judged(
    judge: Judge, pyramid: Pyramid, boxes: np.ndarray, mirrored: bool = False, spread: Map = map
) -> tuple[np.ndarray, np.ndarray]:
    """Corrected boxes and their scores, a batch at a time."""
    step = MIRRORED_BATCH if mirrored else BATCH
    batches = (boxes[start : start + step] for start in range(0, len(boxes), step))
    parts = [(np.empty((0, 4)), np.empty(0)), *spread(lambda batch: judge(pyramid, batch, mirrored), batches)]
    return np.concatenate([boxes for boxes, _ in parts]), np.concatenate([scores for _, scores in parts])
