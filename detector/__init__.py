"""A face and person detector for plain CPUs: `Detector("face").detect(image)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detector.errors import DetectError

if TYPE_CHECKING:
    from detector.detect import Detector
    from detector.jobs.watch import watch
    from detector.vision.detections import Detections

__all__ = ["DetectError", "Detections", "Detector", "watch"]

# Imported on first use, so that `detect --help` pays for neither NumPy nor Numba.
_HOMES = {"Detector": "detector.detect", "Detections": "detector.vision.detections", "watch": "detector.jobs.watch"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'detector' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
