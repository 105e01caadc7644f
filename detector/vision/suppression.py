"""Non-maximum suppression."""

import numpy as np

from detector.jit import kernel


def leaders(boxes: np.ndarray, scores: np.ndarray, iou: float, inside: float = 1.0) -> np.ndarray:
    """For each box, the index of the kept box that suppresses it, or its own index if it is kept.

    Best score first, a kept box suppresses those that it overlaps by more than `iou`, and smaller ones that lie more
    than the share `inside` within it. A small box never suppresses the large one around it.
    """
    boxes = np.ascontiguousarray(boxes, np.float64)
    by_left = np.argsort(boxes[:, 0], kind="stable")
    ordered = boxes[by_left]
    width = ordered[:, 2] - ordered[:, 0]
    # Only boxes that start in this range can overlap enough, which keeps a crowd from costing its square.
    reach = np.minimum(width * max((1 - iou) / max(iou, 1e-6), (1 - inside) / inside), width.max(initial=0))
    first = np.searchsorted(ordered[:, 0], ordered[:, 0] - reach)
    last = np.searchsorted(ordered[:, 0], ordered[:, 2])
    leader = np.full(len(boxes), -1)
    _suppress(ordered, np.argsort(-scores[by_left], kind="stable"), first, last, float(iou), float(inside), leader)
    result = np.empty_like(leader)
    result[by_left] = by_left[leader]
    return result


def kept(leader: np.ndarray) -> np.ndarray:
    return np.flatnonzero(leader == np.arange(len(leader)))


@kernel
def _suppress(
    boxes: np.ndarray,
    order: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    iou: float,
    inside: float,
    leader: np.ndarray,
) -> None:
    for i in order:
        if leader[i] >= 0:
            continue
        leader[i] = i
        x1, y1, x2, y2 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        area = (x2 - x1) * (y2 - y1)
        for j in range(np.uintp(first[i]), np.uintp(last[i])):
            height = min(y2, boxes[j, 3]) - max(y1, boxes[j, 1])
            if height <= 0 or leader[j] >= 0:
                continue
            shared = height * (min(x2, boxes[j, 2]) - max(x1, boxes[j, 0]))
            other = (boxes[j, 2] - boxes[j, 0]) * (boxes[j, 3] - boxes[j, 1])
            if shared > iou * (area + other - shared) or (other < area and shared > inside * other):
                leader[j] = i


def merged(boxes: np.ndarray, scores: np.ndarray, leader: np.ndarray) -> np.ndarray:
    """The kept boxes, each the mean of its close neighbours weighted by their scores, which are log-odds."""
    own = boxes[leader]
    close = np.abs(boxes - own).reshape(-1, 2, 2).max(axis=1) < 0.25 * (own[:, 2:] - own[:, :2])
    weight = np.exp(0.5 * (scores - scores[leader])) * close.all(axis=1)
    sums = np.zeros((len(boxes), 5))
    np.add.at(sums, leader, weight[:, None] * np.column_stack([boxes, np.ones(len(boxes))]))
    keep = kept(leader)
    return sums[keep, :4] / sums[keep, 4:]
