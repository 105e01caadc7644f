"""What a detector finds in one image."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays with one row per detection, the most confident first."""

    xyxy: np.ndarray  # (n, 4) float32: x1, y1, x2, y2 in pixels of the upright original
    confidence: np.ndarray  # (n,) float32, from 0 to 1
    class_id: np.ndarray  # (n,) int64: which model found it, an index into `names`
    names: tuple[str, ...]  # one per model
    track_id: np.ndarray | None = None  # (n,) int64, in tracked video only

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, rows: np.ndarray | slice | int) -> "Detections":
        """The detections that a mask, a slice, an index or an array of them picks."""
        if isinstance(rows, int | np.integer):
            rows = np.array([rows])
        return replace(
            self,
            xyxy=self.xyxy[rows],
            confidence=self.confidence[rows],
            class_id=self.class_id[rows],
            track_id=None if self.track_id is None else self.track_id[rows],
        )

    def to_supervision(self) -> Any:
        """The same detections as a `supervision.Detections`; needs that package."""
        import supervision

        return supervision.Detections(
            xyxy=self.xyxy,
            confidence=self.confidence,
            class_id=self.class_id,
            tracker_id=self.track_id,
            data={"class_name": np.array(self.names)[self.class_id]},
        )
