"""The window that a model slides, and the object at its centre."""

from dataclasses import dataclass

import numpy as np

from detector.vision.boxes import sizes
from detector.vision.filters import require

MAX_CELLS = 256  # a side


@dataclass(frozen=True)
class Window:
    rows: int  # cells
    columns: int
    object_height: float  # pixels
    object_width: float

    def __post_init__(self) -> None:
        cells, sides = (self.rows, self.columns), (self.object_height, self.object_width)
        require(all(isinstance(n, int) and 1 <= n <= MAX_CELLS for n in cells), "a window of an impossible size")
        require(all(4 <= side <= 4 * MAX_CELLS for side in sides), "an object of an impossible size")

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def object_size(self) -> np.ndarray:
        return np.array([self.object_width, self.object_height])

    def pitch(self, boxes: np.ndarray) -> np.ndarray:
        """(n,) pixels of the photo per pixel of the window that fits each box.

        The object's long side decides most: a walker's width changes with every step, and their height does not.
        """
        say = self.object_size**4
        return np.exp(np.log(sizes(boxes) / self.object_size) @ (say / say.sum()))
