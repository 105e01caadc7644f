"""From the windows that pass the first look to final boxes and scores."""

from collections.abc import Sequence

import numpy as np

from detector.vision.pyramid import Pyramid
from detector.vision.scan import Hits, Map, boxes_of
from detector.vision.second_look import BATCH, SecondLook
from detector.vision.suppression import kept, leaders

SURVIVOR_IOU = 0.5  # light suppression: the second look can move a box about this far
HOPELESS = -4.0  # a survivor that scores less gets no second pass, and is dropped
SECOND_PASS_IOU = 0.7  # corrected boxes that agree this well share one second pass
FIRST_SHARE = 0.0


def survivors(hits: Sequence[Hits]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The boxes and scores of all hits, and the indices of those that light suppression leaves."""
    boxes = boxes_of(hits)
    scores = np.concatenate([np.empty(0, np.float32), *(band.scores for band in hits)])
    return boxes, scores, kept(leaders(boxes, scores, SURVIVOR_IOU))


def judged(
    look: SecondLook, pyramid: Pyramid, boxes: np.ndarray, mirrored: bool = False, spread: Map = map
) -> tuple[np.ndarray, np.ndarray]:
    """`look.judge`, a batch at a time."""
    step = BATCH // 2 if mirrored else BATCH
    batches = (boxes[start : start + step] for start in range(0, len(boxes), step))
    parts = [(np.empty((0, 4)), np.empty(0)), *spread(lambda batch: look.judge(pyramid, batch, mirrored), batches)]
    return np.concatenate([boxes for boxes, _ in parts]), np.concatenate([scores for _, scores in parts])


def refined(
    look: SecondLook, pyramid: Pyramid, hits: Sequence[Hits], spread: Map = map
) -> tuple[np.ndarray, np.ndarray]:
    """Judge each survivor, and the hopeful ones again at their corrected boxes."""
    boxes, first_scores, keep = survivors(hits)
    boxes, scores = judged(look, pyramid, boxes[keep], False, spread)
    hopeful = np.flatnonzero(scores > HOPELESS)
    hopeful = hopeful[kept(leaders(boxes[hopeful], scores[hopeful], SECOND_PASS_IOU))]
    boxes, again = judged(look, pyramid, boxes[hopeful], look.mirror, spread)
    return boxes, (2 * again + scores[hopeful]) / 3 + FIRST_SHARE * first_scores[keep[hopeful]]
