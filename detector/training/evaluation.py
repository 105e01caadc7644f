"""Judge found boxes against labelled ones, and the figures that follow.

There are two protocols. The plain one is COCO's at an IoU of 0.5. The fitted one compares detectors that draw boxes
by different conventions: it first fits one shift and scale (Mathias et al., 2014), also excuses a box that loosely
matches an ignored one, and takes the exact area under the precision curve.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from detector.training.dataset import Photo
from detector.vision.boxes import areas, around, centres, intersection, iou, sizes

if TYPE_CHECKING:
    from detector.detect import Detector

DOUBTFUL = 0.01  # a threshold low enough to trace the whole curve
MATCH_IOU = 0.5
LOOSE_IOU = 0.3  # the same object, drawn by another convention
UPRIGHT_ASPECT = 0.41  # width over height of a standing person (Dollár et al., 2012)
COCO_RECALLS = np.linspace(0, 1, 101)
MISS_RATE_FPPI = np.logspace(-2, 0, 9)  # where the miss rate is averaged (Dollár et al., 2012)

Found = tuple[np.ndarray, np.ndarray]  # one photo's (n, 4) boxes and (n,) scores


@dataclass(frozen=True)
class Tally:
    """The figures at one threshold."""

    recall: float
    precision: float
    false_per_photo: float


@dataclass(frozen=True, eq=False)
class Verdicts:
    """One row per found box, the best score first. Boxes that an ignored region excuses are left out."""

    score: np.ndarray  # (n,) float64
    hit: np.ndarray  # (n,) bool
    photo: np.ndarray  # (n,) index of the box's photo
    xyxy: np.ndarray  # (n, 4) the box as it was judged
    label_scores: tuple[np.ndarray, ...]  # per photo, for each label, the score of its match; −inf if it has none
    fitted: bool
    scale: np.ndarray  # (2,) by which found widths and heights were multiplied

    @property
    def labels(self) -> int:
        return sum(map(len, self.label_scores))

    @property
    def recall(self) -> np.ndarray:
        """(n,) the share of labels found by each box and the better ones."""
        return self.hit.cumsum() / max(self.labels, 1)

    @property
    def precision(self) -> np.ndarray:
        """(n,) the share of hits among each box and the better ones."""
        return self.hit.cumsum() / np.arange(1, len(self.hit) + 1)

    @property
    def ap(self) -> float:
        """Average precision."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        if self.fitted:
            return float(envelope[self.hit].sum() / max(self.labels, 1))
        return float(np.append(envelope, 0)[np.searchsorted(self.recall, COCO_RECALLS)].mean())

    def recall_at(self, fppi: float) -> float:
        """The best recall with at most `fppi` false boxes per photo."""
        allowed = (~self.hit).cumsum() / len(self.label_scores) <= fppi
        return float(self.recall[allowed].max(initial=0))

    @property
    def miss_rate(self) -> float:
        """The log-average miss rate, from 0.01 to 1 false boxes per photo."""
        misses = 1 - np.array([self.recall_at(fppi) for fppi in MISS_RATE_FPPI])
        return float(np.exp(np.log(misses.clip(1e-4)).mean()))

    def at(self, threshold: float) -> Tally:
        kept = self.hit[self.score >= threshold]
        hits = int(kept.sum())
        return Tally(hits / max(self.labels, 1), hits / max(len(kept), 1), (len(kept) - hits) / len(self.label_scores))


def search(detector: "Detector", photos: Sequence[Photo], workers: int = 1) -> Iterator[Found]:
    """What the detector finds in each photo, in order. `workers` photos are searched at a time."""
    single = detector.replace(workers=1)
    with ThreadPoolExecutor(workers) as pool:
        for found in pool.map(single.detect, (photo.path for photo in photos)):
            yield found.xyxy, found.confidence


def judge(photos: Sequence[Photo], found: Sequence[Found], fit: bool = False, upright: bool = False) -> Verdicts:
    """Match each photo's found boxes to its labels, best score first.

    `fit` picks the fitted protocol. `upright` gives all boxes a standing person's shape, so that only height and
    centre count. There must be at least one photo.
    """
    ranked = [_ranked(*one) for one in found]
    boxes, scores = [one[0] for one in ranked], [one[1] for one in ranked]
    labels = [photo.boxes for photo in photos]
    if upright:
        boxes, labels = list(map(_upright, boxes)), list(map(_upright, labels))
    scale = np.ones(2)
    if fit:
        shift, scale = _convention(boxes, labels)
        boxes = [around(centres(b) + shift * sizes(b), scale * sizes(b)) for b in boxes]

    rows, label_scores = [], []
    for index, (photo, wanted, xyxy, score) in enumerate(zip(photos, labels, boxes, scores, strict=True)):
        match = _matches(xyxy, wanted)
        hit = match >= 0
        label_scores.append(np.full(len(wanted), -np.inf))
        label_scores[-1][match[hit]] = score[hit]
        counts = hit | ~_excused(xyxy, photo.ignored, loosely=fit)
        rows.append((score[counts], hit[counts], np.full(counts.sum(), index), xyxy[counts]))
    score, hit, owner, xyxy = (np.concatenate(column) for column in zip(*rows, strict=True))
    # Among equal scores the false boxes come first: no threshold could keep the hits without them.
    order = np.lexsort((hit, -score))
    return Verdicts(score[order], hit[order], owner[order], xyxy[order], tuple(label_scores), fit, scale)


def _ranked(xyxy: np.ndarray, score: np.ndarray) -> Found:
    score = np.asarray(score, np.float64)
    order = np.argsort(-score, kind="stable")
    return np.asarray(xyxy, np.float64).reshape(-1, 4)[order], score[order]


def _upright(boxes: np.ndarray) -> np.ndarray:
    return around(centres(boxes), np.outer(sizes(boxes)[:, 1], [UPRIGHT_ASPECT, 1]))


def _convention(boxes: list[np.ndarray], labels: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The median (2,) shift, in box sizes, and (2,) scale that lead from a label's best nearby box to the label."""
    pairs = []
    for xyxy, wanted in zip(boxes, labels, strict=True):
        near = iou(wanted, xyxy) > LOOSE_IOU
        seen = near.any(axis=1)
        if seen.any():
            pairs.append((xyxy[near[seen].argmax(axis=1)], wanted[seen]))
    if not pairs:
        return np.zeros(2), np.ones(2)
    drawn, wanted = (np.concatenate(column) for column in zip(*pairs, strict=True))
    shifts = (centres(wanted) - centres(drawn)) / sizes(drawn)
    return np.median(shifts, axis=0), np.median(sizes(wanted) / sizes(drawn), axis=0)


def _matches(boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(n,) the label that each box takes, or −1. Earlier boxes choose first."""
    overlap = iou(boxes, labels)
    match = np.full(len(boxes), -1)
    free = np.ones(len(labels), bool)
    for row in np.flatnonzero((overlap >= MATCH_IOU).any(axis=1)):
        offers = overlap[row] * free
        if offers.max() >= MATCH_IOU:
            match[row] = offers.argmax()
            free[match[row]] = False
    return match


def _excused(boxes: np.ndarray, ignored: np.ndarray, loosely: bool) -> np.ndarray:
    """(n,) whether an ignored region holds half of the box or, `loosely`, is roughly the same box."""
    excused = intersection(boxes, ignored) >= MATCH_IOU * areas(boxes)[:, None]
    if loosely:
        excused |= iou(boxes, ignored) > LOOSE_IOU
    return excused.any(axis=1)
