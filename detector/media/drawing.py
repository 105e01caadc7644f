"""Boxes, labels and blur, painted in place on (height, width, 3 or 4) uint8 BGR or BGRA pixels."""

import math

import cv2
import numpy as np

from detector.vision import boxes
from detector.vision.detections import Detections

# BGRA. All are light, so that black text reads on each.
_COLOURS = (
    (90, 230, 60, 255),
    (40, 190, 255, 255),
    (255, 200, 70, 255),
    (230, 130, 255, 255),
    (70, 245, 245, 255),
    (130, 140, 255, 255),
    (220, 245, 110, 255),
    (255, 160, 180, 255),
)
_BLACK = (0, 0, 0, 255)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_SMALLEST_TEXT = 9  # px: less cannot be read
BLUR_MARGIN = 0.25  # of the box's shorter side, all round: hair, ears and the box's own error
_BLUR_CELLS = 4  # colours that survive along the shorter side: too few to recognise or to restore


def draw(pixels: np.ndarray, detections: Detections) -> None:
    """Outline and label each detection, at a scale that reads when the whole picture fits a screen."""
    unit = math.sqrt(pixels.shape[0] * pixels.shape[1]) / 500  # about one screen pixel
    corners = np.rint(detections.xyxy).astype(int).tolist()
    keys = detections.class_id if detections.track_id is None else detections.track_id
    colours = [_COLOURS[key % len(_COLOURS)] for key in keys]
    for (x1, y1, x2, y2), colour in zip(corners, colours, strict=True):
        line = max(round(min(2 * unit, (y2 - y1) / 16)), 1)
        cv2.rectangle(pixels, (x1, y1), (x2 - 1, y2 - 1), colour, line)
    for row in reversed(range(len(detections))):  # the most confident label ends on top
        _label(pixels, _captions(detections, row), corners[row], colours[row], unit)


def blur(pixels: np.ndarray, xyxy: np.ndarray) -> None:
    """Hide each of the (n, 4) boxes and a margin around it. Only a few mean colours remain of what was there."""
    margin = BLUR_MARGIN * boxes.sizes(xyxy).min(axis=1, keepdims=True)
    grown = np.hstack([np.floor(xyxy[:, :2] - margin), np.ceil(xyxy[:, 2:] + margin)])
    for x1, y1, x2, y2 in boxes.clipped(grown, pixels.shape[1], pixels.shape[0]).astype(int).tolist():
        width, height = x2 - x1, y2 - y1
        if width > 0 and height > 0:
            cell = max(min(width, height) / _BLUR_CELLS, 4)
            cells = max(round(width / cell), 1), max(round(height / cell), 1)
            means = cv2.resize(pixels[y1:y2, x1:x2], cells, interpolation=cv2.INTER_AREA)
            pixels[y1:y2, x1:x2] = cv2.resize(means, (width, height), interpolation=cv2.INTER_CUBIC)


def _captions(detections: Detections, row: int) -> tuple[str, str]:
    """The full label, and a short one for a narrow box."""
    name, confidence = detections.names[detections.class_id[row]], f"{detections.confidence[row]:.2f}"
    if detections.track_id is None:
        return f"{name} {confidence}", confidence
    return f"{name} #{detections.track_id[row]} {confidence}", f"#{detections.track_id[row]}"


def _label(pixels: np.ndarray, captions: tuple[str, str], box: list[int], colour: tuple[int, ...], unit: float) -> None:
    x1, y1, x2, _ = box
    size = max(round(min(max((x2 - x1) / 7, 6 * unit), 12 * unit)), _SMALLEST_TEXT)
    weight, pad = max(round(size / 11), 1), max(size // 4, 2)
    scale = cv2.getFontScaleFromHeight(_FONT, size, weight)
    for text in captions:
        (width, height), _ = cv2.getTextSize(text, _FONT, scale, weight)
        if width <= 1.5 * (x2 - x1):  # wider labels would bury the neighbours in a crowd
            break
    width, height = width + 2 * pad, height + 2 * pad
    left, top = max(min(x1, pixels.shape[1] - width), 0), y1 - height if y1 >= height else y1
    tag = np.full((height, width, 3), colour[:3], np.uint8)
    cv2.putText(tag, text, (pad, height - pad - pad // 2), _FONT, scale, _BLACK, weight, cv2.LINE_AA)
    target = pixels[max(top, 0) :, left:][:height, :width]
    target[..., :3] = tag[: target.shape[0], : target.shape[1]]
    target[..., 3:] = 255
