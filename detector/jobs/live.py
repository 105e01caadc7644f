"""Detect in the newest frame of a camera or stream, again and again."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

import numpy as np

from detector.jobs.frames import FrameResult, confident, for_tracking
from detector.media.feed import Feed
from detector.vision.tracking import MEMORY_SECONDS, Tracker

if TYPE_CHECKING:
    from detector.detect import Detector

IDLE_SECONDS = 0.05  # how often a caller gets a turn while no frame comes


def process_live(
    source: str, detector: Detector, *, track: bool = True, notify: Callable[[str], None] | None = None
) -> Generator[FrameResult | None, None, None]:
    """Yield the result for each frame there is time for, and None while waiting, so that a window stays alive.

    `notify` hears of drops and reconnections, from another thread; by default they go to `logging`.
    """
    tracker = Tracker(detector.thresholds) if track else None
    scanner = for_tracking(detector) if track else detector
    with Feed(source, notify or logging.getLogger("detector").warning) as feed:
        scanner.detect(np.zeros((128, 128, 3), np.uint8))  # load the kernels while the source connects
        last_arrival = math.inf
        while not feed.ended:
            frame = feed.take(IDLE_SECONDS)
            if frame is None:
                yield None
                continue
            if tracker and feed.reconnected - last_arrival > MEMORY_SECONDS:  # whoever is there now is somebody else
                tracker.restart()
            last_arrival = frame.arrival or last_arrival
            found = scanner.detect(frame.pixels)
            time, (height, width) = float(frame.time), frame.pixels.shape[:2]
            tracks = tracker.update(found, time, width, height) if tracker else None
            raw = confident(found, detector) if tracker else found
            shown = raw if tracks is None else tracks
            yield FrameResult(frame.index, time, frame.pixels, shown, raw, arrival=frame.arrival)
