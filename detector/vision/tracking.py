"""Join the detections of successive frames into steady, numbered tracks.

A track is the row of boxes it was matched with in recent frames. One tool, a weighted straight-line fit through
that row, predicts where to look next, smooths the box and fills gaps. A line follows steady motion without lag.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from detector.vision.boxes import around, centres, clipped, iou, sizes
from detector.vision.detections import Detections

DOUBTFUL_SHARE = 0.4  # detections down to this share of the threshold may carry a track on, but never confirm one
CONFIRMING_HITS = 3  # frames with a detection before a track is shown; all but one must reach the threshold
MEMORY_SECONDS = 2.0  # a hidden object keeps its number this long: enough to pass behind a pillar or a person
MEMORY_FRAMES = (8, 240)  # bounds on that memory, for time lapses and slow motion
DOUBT_SECONDS = 1.0  # a box stays this long on doubtful detections alone
COAST_SECONDS = 0.25  # with no view ahead, a box outlives its last detection by this long
PREDICT_SECONDS = 0.4  # about one stride, so that swinging legs do not steer the prediction
SMOOTH_SECONDS = 0.15  # longer would round off real turns
LEASH = 0.12  # a smoothed edge stays within this share of the box's size from the detected one, so jerks do not lag
MARGIN = 0.3  # boxes are compared with this margin, in widths, so that small, fast objects still overlap
MATCH_SURE, MATCH_DOUBTFUL = 0.3, 0.55  # the overlap a match needs; doubtful boxes are often parts or neighbours


class Tracker:
    """Give `update` each frame's detections, down to `doubtful(thresholds)`, and take its results in frame order.

    Results come `lookahead` frames late. In return, a track is shown from its first frame to its last and no
    longer, and gaps of up to `lookahead` frames are filled from both sides. Live video uses 0.
    """

    def __init__(self, thresholds: Sequence[float], lookahead: int = 0) -> None:
        self._thresholds = np.array(thresholds, np.float32)
        self._lookahead = lookahead
        self._waiting: list[tuple[int, int]] = []  # width and height of the frames that are not yet answered
        self._names: tuple[str, ...] = ()
        self._frames = 0
        self._count = 0  # tracks shown so far
        self.restart()

    def restart(self) -> None:
        """End every track, as after a break in live video. Their numbers are not used again."""
        self._times = np.empty(0)  # (frames,) seconds
        self._boxes = np.empty((0, 0, 4))  # (tracks, frames, 4)
        self._scores = np.empty((0, 0), np.float32)  # (tracks, frames) confidence, 0 where not detected
        self._classes = np.empty(0, np.int64)  # (tracks,)
        self._ids = np.empty(0, np.int64)  # (tracks,) 0 until first shown

    @staticmethod
    def doubtful(thresholds: Sequence[float]) -> tuple[float, ...]:
        """The lower thresholds at which the detector should run."""
        return tuple(DOUBTFUL_SHARE * threshold for threshold in thresholds)

    def update(self, found: Detections, time: float, width: int, height: int) -> Detections | None:
        """Take the next frame; return the tracks of the frame `lookahead` earlier, if there is one."""
        self._names = found.names
        self._frames += 1
        self._forget()
        self._append(found, self._match(found, time), time)
        self._waiting.append((width, height))
        return self._answer(CONFIRMING_HITS) if len(self._waiting) > self._lookahead else None

    def flush(self) -> Iterator[Detections]:
        """The tracks of the last frames, once the video has ended."""
        while self._waiting:
            yield self._answer(min(CONFIRMING_HITS, self._frames))

    def _forget(self) -> None:
        """Drop the frames that are too old to matter, and the tracks seen only in those."""
        if not len(self._times):
            return
        recent = np.clip((self._times > self._times[-1] - MEMORY_SECONDS).sum(), *MEMORY_FRAMES)
        start = -max(int(recent), 2 * self._lookahead + 1)
        self._times, boxes, scores = self._times[start:], self._boxes[:, start:], self._scores[:, start:]
        seen = scores > 0
        # A stray box gets three frames to find a second; after that it could only capture another object.
        alive = seen[:, -3:].any(axis=1) | (seen.sum(axis=1) >= np.where(self._ids > 0, 1, 2))
        self._boxes, self._scores = boxes[alive], scores[alive]
        self._classes, self._ids = self._classes[alive], self._ids[alive]

    def _match(self, found: Detections, time: float) -> np.ndarray:
        """For each detection, the row of the track that it continues, or -1."""
        rows = np.full(len(found), -1)
        if not len(found) or not len(self._ids):
            return rows
        last = _last(self._scores > 0)
        unseen = self._times[-1] - self._times[last]
        age = self._times[last, None] - self._times
        weights = self._scores * np.exp(-np.abs(age) / PREDICT_SECONDS)
        predicted = _fit(self._times - time, self._boxes, weights)
        latest = self._boxes[np.arange(len(last)), last]
        boxes = _widened(found.xyxy)
        overlap = iou(_widened(predicted), boxes)
        # After a sudden turn, the place where the object just was is the better guess.
        overlap = np.maximum(overlap, iou(_widened(latest), boxes) * 0.8 * (unseen < COAST_SECONDS)[:, None])
        sure = found.confidence >= self._thresholds[found.class_id]
        allowed = (overlap >= np.where(sure, MATCH_SURE, MATCH_DOUBTFUL)) & (self._classes[:, None] == found.class_id)
        # Sure detections choose first. They prefer tracks that are established and were seen a moment ago.
        trust = np.where(self._confirmed(CONFIRMING_HITS), 1 - 0.3 * np.minimum(unseen / MEMORY_SECONDS, 1), 0.5)
        tracks, detections = np.nonzero(allowed)
        order = np.argsort(-(overlap * trust[:, None] + sure)[allowed], kind="stable")
        taken = set()
        for track, detection in zip(tracks[order].tolist(), detections[order].tolist(), strict=True):
            if track not in taken and rows[detection] < 0:
                taken.add(track)
                rows[detection] = track
        return rows

    def _append(self, found: Detections, rows: np.ndarray, time: float) -> None:
        """Add a frame's column, and a row for each detection that continues no track."""
        new = rows < 0
        tracks, frames = self._scores.shape
        rows[new] = tracks + np.arange(new.sum())
        boxes = np.zeros((tracks + new.sum(), frames + 1, 4))
        scores = np.zeros(boxes.shape[:2], np.float32)
        boxes[:tracks, :frames], scores[:tracks, :frames] = self._boxes, self._scores
        boxes[rows, -1], scores[rows, -1] = found.xyxy, found.confidence
        self._times, self._boxes, self._scores = np.append(self._times, time), boxes, scores
        self._classes = np.append(self._classes, found.class_id[new])
        self._ids = np.append(self._ids, np.zeros(new.sum(), np.int64))

    def _sure(self) -> np.ndarray:
        """(tracks, frames): where the detection reached the threshold."""
        return (self._scores > 0) & (self._scores >= self._thresholds[self._classes, None])

    def _confirmed(self, hits: int) -> np.ndarray:
        enough = ((self._scores > 0).sum(axis=1) >= hits) & (self._sure().sum(axis=1) >= max(hits - 1, 1))
        return enough | (self._ids > 0)

    def _visible(self, column: int) -> np.ndarray:
        """Which tracks have evidence for a box in this frame."""
        seen = self._scores > 0
        apart = np.abs(self._times - self._times[column])
        supported = (self._sure() & (apart <= max(DOUBT_SECONDS, apart[column - 1] if column else 0))).any(axis=1)
        past, future = seen[:, : column + 1], seen[:, column:]
        before = _last(past)
        if self._lookahead:
            gap = column + future.argmax(axis=1) - before - 1
            return supported & past.any(axis=1) & future.any(axis=1) & (gap <= self._lookahead)
        return supported & ((apart[before] <= COAST_SECONDS) | (column - before <= 2))

    def _answer(self, hits: int) -> Detections:
        """The tracks in the oldest frame that still waits."""
        column = len(self._times) - len(self._waiting)
        width, height = self._waiting.pop(0)
        rows = np.flatnonzero(self._confirmed(hits) & self._visible(column))
        scores, history = self._scores[rows], self._boxes[rows]
        offsets = self._times - self._times[column]
        # The window widens with the distance to the nearest detection, so that it reaches across a gap.
        reach = SMOOTH_SECONDS + np.where(scores > 0, np.abs(offsets), np.inf).min(axis=1, keepdims=True)
        weights = scores * np.exp(-np.abs(offsets) / reach)
        boxes = _fit(offsets, history, weights)
        detected, leash = history[:, column], LEASH * np.tile(sizes(boxes), 2)
        boxes = np.where(scores[:, column, None] > 0, np.clip(boxes, detected - leash, detected + leash), boxes)
        boxes = clipped(boxes, width, height).astype(np.float32)
        confidence = ((weights * scores).sum(axis=1) / weights.sum(axis=1)).astype(np.float32)
        order = np.argsort(-confidence, kind="stable")
        order = order[(sizes(boxes[order]) >= 1).all(axis=1)]  # a coasting box may have left the picture
        rows = rows[order]
        for row in rows[self._ids[rows] == 0]:
            self._count += 1
            self._ids[row] = self._count
        return Detections(boxes[order], confidence[order], self._classes[rows], self._names, self._ids[rows])


def _last(seen: np.ndarray) -> np.ndarray:
    """The last true column of each row."""
    return seen.shape[1] - 1 - seen[:, ::-1].argmax(axis=1)


def _widened(boxes: np.ndarray) -> np.ndarray:
    size = sizes(boxes)
    return around(centres(boxes), size + 2 * MARGIN * size.min(axis=1, keepdims=True))


def _fit(offsets: np.ndarray, boxes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(tracks, 4) boxes at time 0: a least-squares line through each track's centres, with its mean size.

    `offsets` is (frames,) seconds, `boxes` (tracks, frames, 4) and `weights` (tracks, frames).
    """
    total = weights.sum(axis=1, keepdims=True)
    shares = weights / total
    mean_offset = (shares * offsets).sum(axis=1, keepdims=True)
    spread = offsets - mean_offset
    mean = (shares[:, None] @ boxes)[:, 0]
    # The small constant holds the speed near zero while there are only two or three noisy boxes to go by.
    variance = (shares * spread**2).sum(axis=1, keepdims=True) + 0.002 / total
    velocity = centres(((shares * spread)[:, None] @ boxes)[:, 0]) / variance
    return mean - np.tile(velocity * mean_offset, 2)
