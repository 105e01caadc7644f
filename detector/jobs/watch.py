"""One generator for a file, a camera or a stream."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detector.errors import UsageError
from detector.jobs.live import process_live
from detector.jobs.video import process_video
from detector.media.address import is_live
from detector.vision.detections import Detections

if TYPE_CHECKING:
    from detector.detect import Detector


def watch(
    source: str | os.PathLike[str] | int, detector: Detector, *, track: bool = True
) -> Generator[tuple[np.ndarray, Detections], None, None]:
    """Yield (frame, detections): an upright (height, width, 3) BGR uint8 array, and what is in it.

    `source` is a video's path, "webcam", "webcam:1", a camera's number or a stream's URL. A file gives every frame,
    and raises VideoError at the end if part of it was lost. Live video gives the newest frame each time.
    """
    if isinstance(detector, str | os.PathLike):
        raise UsageError(f"watch takes a detector, not a model's name; give Detector({os.fspath(detector)!r})")
    if isinstance(source, int):
        source = f"webcam:{source}"
    results: Generator = (
        process_live(source, detector, track=track)
        if isinstance(source, str) and is_live(source)
        else process_video(Path(source), detector, track=track)
    )
    with closing(results):
        for result in results:
            if result is not None:
                yield result.pixels, result.detections
