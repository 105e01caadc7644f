"""What files and live video share: from a frame to its result, and from the result to a picture."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from detector.media import drawing
from detector.vision.detections import Detections
from detector.vision.tracking import Tracker

if TYPE_CHECKING:
    from detector.detect import Detector


@dataclass(frozen=True, eq=False)
class FrameResult:
    frame: int  # from 0
    time: float  # seconds from the start
    pixels: np.ndarray  # (height, width, 3) upright BGR uint8, with nothing drawn on it
    detections: Detections  # tracks; without tracking, the same as `raw`
    raw: Detections  # what the detector found in this frame alone
    total: int | None = None  # files: how many frames the header promises
    arrival: float | None = None  # live video: `time.monotonic()` when the frame came in

    @property
    def width(self) -> int:
        return self.pixels.shape[1]

    @property
    def height(self) -> int:
        return self.pixels.shape[0]

    def picture(self, blur: bool = False) -> np.ndarray:
        """A copy of the frame with boxes drawn, or hidden. Raw boxes are hidden too: one frame can give a face away."""
        pixels = self.pixels.copy()
        if not blur:
            drawing.draw(pixels, self.detections)
            return pixels
        drawing.blur(pixels, self.detections.xyxy)
        if self.raw is not self.detections:
            drawing.blur(pixels, self.raw.xyxy)
        return pixels


def for_tracking(detector: Detector) -> Detector:
    """The same detector, but it also returns the doubtful detections that a tracker can use."""
    return detector.replace(threshold=Tracker.doubtful(detector.thresholds))


def confident(found: Detections, detector: Detector) -> Detections:
    """What `detector` itself would have found, out of what `for_tracking(detector)` did."""
    return found[found.confidence >= np.array(detector.thresholds, np.float32)[found.class_id]]
