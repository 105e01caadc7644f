"""The settings of a training run, and how they follow from the data."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detector.training.corpus import Corpus
from detector.vision.histograms import CELL, FINE_CELL
from detector.vision.window import Window

OBJECT_AREA = 800  # square pixels in the first look: enough for a shape, and small enough to scan quickly
MIN_OBJECT_AREA = 400
MAX_ASPECT = 6  # a thinner object gets a window of this shape
MIN_FINE_CELLS = 18  # the least that the layers of patterns leave something of

Layer = tuple[int, int, int, int]  # filters, their size in cells, stride, pool


@dataclass(frozen=True)
class Plan:
    name: str
    object_height: float  # pixels in the first look
    object_width: float
    seed: int = 0
    mirror: bool = True
    margin: float = 4.0  # pixels of context on each side of the object
    tilt: float = 5.0  # degrees: the spread of the rotation given to samples
    facets: int = 62  # of the first look; with the axis and the window's sum they fill two blocks of weights
    first_steps: int = 3000
    gate_share: float = 0.1  # of background windows that pass the gate
    survivors: float = 300.0  # per megapixel of background
    fine_scale: float = 1.25  # pixels of the second look per pixel of the first
    layers: tuple[Layer, ...] = ((32, 3, 1, 2), (64, 3, 1, 1), (64, 3, 1, 2), (128, 2, 1, 1))
    steps: int = 4000  # of the second look
    rate: float = 0.01
    decay: float = 0.05
    iou: float = 0.35
    false_scenes: float = 1 / 40  # the default threshold allows a false box on this share of empty scenes

    @property
    def window(self) -> Window:
        rows, columns = (math.ceil((side + 2 * self.margin) / CELL) for side in (self.object_height, self.object_width))
        return Window(rows, columns, self.object_height, self.object_width)

    @property
    def fine_window(self) -> Window:
        """Its sides are 2 short of a multiple of 4 cells, which the layers of patterns use up evenly."""
        height, width = self.object_height * self.fine_scale, self.object_width * self.fine_scale
        rows, columns = (
            max(4 * round(((side + 3 * self.margin * self.fine_scale) / FINE_CELL - 2) / 4) + 2, MIN_FINE_CELLS)
            for side in (height, width)
        )
        return Window(rows, columns, height, width)


def plan_for(corpus: Corpus, name: str, **chosen: Any) -> Plan:
    """A window of the boxes' shape, and a model and a run whose size grows with their number."""
    width, height = corpus.box_sizes.T
    aspect = float(np.clip(np.median(width / height), 1 / MAX_ASPECT, MAX_ASPECT))
    area = float(
        np.clip(np.quantile(width * height, 0.2), MIN_OBJECT_AREA, OBJECT_AREA * max(aspect, 1 / aspect) ** 0.5)
    )
    object_height = round(math.sqrt(area / aspect))
    count = len(width)
    steps = int(np.clip(60 * math.sqrt(count), 400, 4000))
    plan = Plan(name, object_height, round(object_height * aspect, 1), steps=steps, first_steps=steps // 2)
    if count < 1500:
        plan = replace(plan, facets=30, layers=((32, 3, 2, 1), (32, 3, 1, 2), (64, 2, 1, 1)))
    return replace(plan, **chosen)
