"""Non-maximum suppression."""

import math

import numpy as np
from numba.extending import register_jitable

from detector.jit import kernel

PER_SQUARE = 6  # boxes, on average, in a square of the grid that finds neighbours


def leaders(boxes: np.ndarray, scores: np.ndarray, iou: float, inside: float = 1.0) -> np.ndarray:
    """For each box, the index of the kept box that suppresses it, or its own index if it is kept.

    Best score first, a kept box suppresses those that it overlaps by more than `iou`, and smaller ones that lie more
    than the share `inside` within it. A small box never suppresses the large one around it.
    """
    leader, order = np.full(len(boxes), -1), np.argsort(-scores, kind="stable")
    if not np.isfinite(boxes).all():  # the kernel turns corners into indices
        raise ValueError("a box that is not finite")
    if len(boxes):
        _suppress(np.ascontiguousarray(boxes, np.float64), order, float(iou), float(inside), leader)
    return leader


def kept(leader: np.ndarray) -> np.ndarray:
    return np.flatnonzero(leader == np.arange(len(leader)))


@register_jitable(forceinline=True)
def _beats(a: tuple[float, ...], b: tuple[float, ...], iou: float, inside: float) -> bool:
    """Whether box `a`, once kept, suppresses box `b`."""
    shared = max(min(a[3], b[3]) - max(a[1], b[1]), 0.0) * (min(a[2], b[2]) - max(a[0], b[0]))
    area, other = (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])
    return shared > iou * (area + other - shared) or (other < area and shared > inside * other)


@kernel
def _suppress(boxes: np.ndarray, order: np.ndarray, iou: float, inside: float, leader: np.ndarray) -> None:
    """Boxes are filed by their top left corners in a grid, which keeps a crowd from costing its square."""
    left = right = boxes[0, 0]
    top = bottom = boxes[0, 1]
    widest = tallest = 0.0
    for i in range(len(boxes)):
        left, right = min(left, boxes[i, 0]), max(right, boxes[i, 0])
        top, bottom = min(top, boxes[i, 1]), max(bottom, boxes[i, 1])
        widest, tallest = max(widest, boxes[i, 2] - boxes[i, 0]), max(tallest, boxes[i, 3] - boxes[i, 1])
    side = int(math.sqrt(len(boxes) / PER_SQUARE)) + 1
    across, down = (side - 0.5) / (right - left + 1), (side - 0.5) / (bottom - top + 1)
    after = np.empty(len(boxes) + side * side, np.int64)  # a linked list for each square; their heads come last
    for head in range(len(boxes), len(after)):
        after[head] = -1
    for i in range(len(boxes)):
        head = len(boxes) + int((boxes[i, 1] - top) * down) * side + int((boxes[i, 0] - left) * across)
        after[head], after[i] = i, after[head]

    reach = max((1 - iou) / max(iou, 1e-6), (1 - inside) / inside)  # a box that starts further off overlaps too little
    for i in order:
        if leader[i] >= 0:
            continue
        leader[i] = i
        x1, y1, x2, y2 = box = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        rows = int(max(y1 - min(reach * (y2 - y1), tallest) - top, 0.0) * down), int((min(y2, bottom) - top) * down)
        columns = (
            int(max(x1 - min(reach * (x2 - x1), widest) - left, 0.0) * across),
            int((min(x2, right) - left) * across),
        )
        for row in range(rows[0], rows[1] + 1):
            for column in range(columns[0], columns[1] + 1):
                before = len(boxes) + row * side + column
                while after[before] >= 0:
                    j = after[before]
                    if leader[j] < 0 and _beats(box, (boxes[j, 0], boxes[j, 1], boxes[j, 2], boxes[j, 3]), iou, inside):
                        leader[j] = i
                    if leader[j] < 0:
                        before = j
                    else:  # settled, so it leaves the list
                        after[before] = after[j]


def merged(boxes: np.ndarray, scores: np.ndarray, leader: np.ndarray) -> np.ndarray:
    """The kept boxes, each the mean of its close neighbours weighted by their scores, which are log-odds.

    Every box must have an area.
    """
    own = boxes[leader]
    close = np.abs(boxes - own).reshape(-1, 2, 2).max(axis=1) < 0.25 * (own[:, 2:] - own[:, :2])
    weight = np.exp(0.5 * (scores - scores[leader])) * close.all(axis=1)
    sums = np.zeros((len(boxes), 5))
    np.add.at(sums, leader, weight[:, None] * np.column_stack([boxes, np.ones(len(boxes))]))
    keep = kept(leader)
    return sums[keep, :4] / sums[keep, 4:]
