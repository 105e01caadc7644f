"""The settings of a training run, and how they follow from the data."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detector.model import SCANNED_PIXELS
from detector.training.corpus import Corpus
from detector.vision.histograms import CELL, FINE_CELL
from detector.vision.window import Window

OBJECT_AREA = 800  # square pixels in the first look: enough for a shape, and small enough to scan quickly
MIN_OBJECT_AREA = 400
MAX_ASPECT = 6  # a thinner object gets a window of this shape
FEW_BOXES = 1500  # fewer get a smaller model

Layer = tuple[int, int, int, int]  # filters, their size in cells, stride, pool


@dataclass(frozen=True)
class LookPlan:
    """One network of patterns, and its training."""

    scale: float  # its pixels per pixel of the first look
    layers: tuple[Layer, ...]
    steps: int
    context: float = 1.5  # on each side of the object, in margins
    rate: float = 0.025
    decay: float = 0.05
    scenes: float = 1.0  # mined per step


@dataclass(frozen=True)
class Plan:
    name: str
    object_height: float  # pixels in the first look
    object_width: float
    looks: tuple[LookPlan, ...]  # the second look; where there are two, the first is a cheap one that thins survivors
    seed: int = 0
    mirror: bool = True
    margin: float = 4.0  # pixels of context on each side of the object
    tilt: float = 5.0  # degrees: the spread of the rotation given to samples
    blur: float = 1.0  # multiplies the blur that the second look's samples get
    facets: int = 62  # of the first look; with the axis and the window's sum they fill two blocks of weights
    first_steps: int = 3000
    trimmed: float = 0.04  # of the positives, the worst: a convex cone that must hold them takes in background
    gate_share: float = 0.1  # of background windows that pass the gate
    survivors: float = 300.0  # per megapixel of background
    hopeless: float = -2.0  # a survivor that scores less in the first pass of the second look is dropped
    slack: float = 1.5  # mining for the second pass goes this far below `hopeless`
    share: float = 0.3  # of the first pass in the final score
    ease: float = 0.1  # the lower, the more hard positives are favoured; noisy labels want it high
    iou: float = 0.35
    shortest: float = 0.0  # see `Model`
    false_scenes: float = 1 / 40  # the default threshold allows a false box on this share of empty scenes

    @property
    def window(self) -> Window:
        sides = self.object_height, self.object_width
        rows, columns = (math.ceil((side + 2 * self.margin) / CELL) for side in sides)
        return Window(rows, columns, *sides)

    def fine_window(self, look: LookPlan) -> Window:
        """Of the sizes that the layers use up without a remainder, the nearest to the object and its context."""
        least = step = 1
        for _, size, stride, pool in reversed(look.layers):
            least, step = (least * pool - 1) * stride + size, step * pool * stride
        sides = self.object_height * look.scale, self.object_width * look.scale
        wanted = ((side + 2 * look.context * self.margin * look.scale) / FINE_CELL for side in sides)
        rows, columns = (least + step * max(round((cells - least) / step), 0) for cells in wanted)
        return Window(rows, columns, *sides)


def plan_for(corpus: Corpus, name: str, steps: int | None = None, **chosen: Any) -> Plan:
    """A window of the boxes' shape, and a model and a run whose size grows with their number."""
    width, height = corpus.box_sizes.T
    aspect = float(np.clip(np.median(width / height), 1 / MAX_ASPECT, MAX_ASPECT))
    largest = OBJECT_AREA * max(aspect, 1 / aspect) ** 0.5  # a thin object needs more, to keep some pixels across
    object_height = round(math.sqrt(np.clip(np.quantile(width * height, 0.2), MIN_OBJECT_AREA, largest) / aspect))
    few = len(width) < FEW_BOXES
    steps = steps or int(np.clip(50 * math.sqrt(len(width)), 400, 2500))
    look = LookPlan(1.1, ((32, 4, 2, 1), (32 if few else 64, 3, 1, 1), (64, 3, 1, 1)), steps)
    facets = 30 if few else Plan.facets
    plan = Plan(name, object_height, round(object_height * aspect, 1), (look,), facets=facets, first_steps=steps // 2)
    return replace(plan, **chosen)


def scanned_pixels(corpus: Corpus, plan: Plan) -> int:
    """How far photos may be halved by default, if nearly all objects like the labelled ones are still to be found."""
    needed = [
        photo.width * photo.height / 4.0 ** np.floor(np.log2(np.maximum(1.1 * plan.window.pitch(photo.boxes), 1)))
        for photo in corpus.training
    ]
    return max(math.ceil(1.01 * np.quantile(np.concatenate(needed), 0.95)), SCANNED_PIXELS)
