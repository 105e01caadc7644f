"""A record: what one photo or frame gave, as the plain values of one `--json` line."""

from typing import Any

from detector.vision.detections import Detections

Record = dict[str, Any]
CORNERS = ("x1", "y1", "x2", "y2")


def record(
    source: str, width: int, height: int, detections: Detections, frame: int | None = None, time: float | None = None
) -> Record:
    """`frame` counts from 0 and `time` is in seconds; a photo has neither."""
    found = [
        {
            "name": detections.names[class_id],
            "confidence": round(confidence, 4),
            "box": {corner: round(value, 1) for corner, value in zip(CORNERS, box, strict=True)},
        }
        for box, confidence, class_id in zip(
            detections.xyxy.tolist(), detections.confidence.tolist(), detections.class_id.tolist(), strict=True
        )
    ]
    if detections.track_id is not None:
        for detection, track_id in zip(found, detections.track_id.tolist(), strict=True):
            detection["track_id"] = track_id
    moment = {} if frame is None or time is None else {"frame": frame, "time": round(time, 4)}
    return {"source": source, **moment, "width": width, "height": height, "detections": found}


def failure(source: str, cause: str) -> Record:
    return {"source": source, "error": cause}
