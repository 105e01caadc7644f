"""Detect in every frame of a video file. Decoding, detection and encoding run at the same time."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from detector.cores import usable_cores
from detector.errors import UsageError, VideoError
from detector.jobs.frames import FrameResult, confident, for_tracking
from detector.media.decoding import VideoReader
from detector.media.encoding import VideoWriter
from detector.media.video import Frame
from detector.vision.detections import Detections
from detector.vision.tracking import CONFIRMING_HITS, Tracker

if TYPE_CHECKING:
    from detector.detect import Detector

LOOKAHEAD_SECONDS = 1.0  # the longest gap that tracking fills
LOOKAHEAD_BYTES = 400e6  # those frames wait in memory: a second of 1080p at 60 fps, or 16 frames of 4K
LOOKAHEAD_FRAMES = (CONFIRMING_HITS, 120)


def process_video(
    path: Path,
    detector: Detector,
    *,
    output: Path | None = None,
    track: bool = True,
    blur: bool = False,
    workers: int | None = None,
) -> Generator[FrameResult, None, None]:
    """Yield each frame's result in order, and write the annotated MP4 to `output` if there is one.

    Closing the generator early leaves a playable `partial_name(output)`. If the file is truncated or damaged,
    VideoError comes after the last frame that decodes, with the output in place.
    """
    if output and output.exists() and path.exists() and output.samefile(path):
        raise UsageError(f"{path}: the output would replace the input; choose another name")
    workers = workers or usable_cores()
    with ExitStack() as stack:
        reader = stack.enter_context(VideoReader(path, min(workers, 4)))
        writer = stack.enter_context(VideoWriter(output, reader.rate, reader.tick, path, workers)) if output else None
        scanner = (for_tracking(detector) if track else detector).replace(workers=1)
        detected = stack.enter_context(closing(_detected(reader, scanner, workers)))
        steps = _tracked(detected, detector, float(reader.rate)) if track else ((*pair, pair[1]) for pair in detected)
        for frame, detections, raw in steps:
            result = FrameResult(frame.index, float(frame.time), frame.pixels, detections, raw, reader.total)
            if writer:
                writer.write(replace(frame, pixels=result.picture(blur)))
            yield result
    if reader.loss:
        raise VideoError(reader.loss)


def _detected(
    frames: Iterable[Frame], detector: Detector, workers: int
) -> Generator[tuple[Frame, Detections], None, None]:
    """Whole frames go to the threads, which shares work better than splitting each frame would."""
    pending: deque[tuple[Frame, Future[Detections]]] = deque()
    pool = ThreadPoolExecutor(workers, "detector")
    try:
        for frame in frames:
            pending.append((frame, pool.submit(detector.detect, frame.pixels)))
            if len(pending) > workers + 2:  # two in reserve, so that no thread waits for the decoder
                oldest, task = pending.popleft()
                yield oldest, task.result()
        for frame, task in pending:
            yield frame, task.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _tracked(
    detected: Iterable[tuple[Frame, Detections]], detector: Detector, rate: float
) -> Iterator[tuple[Frame, Detections, Detections]]:
    """Each frame with its tracks and its raw detections, held back until the tracker has seen what follows."""
    tracker = None
    waiting: deque[tuple[Frame, Detections]] = deque()
    for frame, found in detected:
        if tracker is None:
            fewest, most = LOOKAHEAD_FRAMES
            lookahead = round(min(LOOKAHEAD_SECONDS * rate, LOOKAHEAD_BYTES / frame.pixels.nbytes, most))
            tracker = Tracker(detector.thresholds, max(lookahead, fewest))
        waiting.append((frame, confident(found, detector)))
        height, width = frame.pixels.shape[:2]
        if (tracks := tracker.update(found, float(frame.time), width, height)) is not None:
            oldest, raw = waiting.popleft()
            yield oldest, tracks, raw
    if tracker:
        for (frame, raw), tracks in zip(waiting, tracker.flush(), strict=True):
            yield frame, tracks, raw
