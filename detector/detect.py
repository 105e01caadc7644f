"""`Detector`: an image in, `Detections` out."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np

from detector.cores import usable_cores
from detector.errors import UsageError
from detector.image import as_bgr
from detector.model import Model, flattened, load_model
from detector.vision.boxes import clipped, sizes
from detector.vision.detections import Detections
from detector.vision.pyramid import LEVELS_PER_OCTAVE, Pyramid, level_of
from detector.vision.scan import Hits, Map, Search, boxes_of, scan
from detector.vision.suppression import kept, leaders, merged

MAX_ENLARGEMENT = 8
MAX_ENLARGED_PIXELS = 400_000_000
THREADED_PIXELS = 500_000  # below this, starting threads costs more than they save
INSIDE = 0.85  # a box suppresses a smaller one that has this share of its area within it

PerModel = float | Sequence[float] | None


class Detector:
    """Finds the objects of one or more models. Safe to share between threads, and to pickle.

    models: "face" (the default), "person", or paths of files from `detect train`.
    threshold: the lowest confidence to report, from 0 to 1; by default each model's own.
    min_size, max_size: the object's height in pixels. By default the minimum is the model's own size, doubled for
        camera-sized photos; 0 searches any photo at its full size, and a size below the model's enlarges the photo.
    iou: of two boxes of one model that overlap by more than this, the less confident is dropped.
    workers: threads for one large image; by default the cores that the process may use.

    `threshold` and `min_size` also take one value per model.
    """

    def __init__(
        self,
        *models: str | os.PathLike[str] | Model,
        threshold: PerModel = None,
        min_size: PerModel = None,
        max_size: float | None = None,
        iou: float | None = None,
        workers: int | None = None,
    ) -> None:
        if not all(isinstance(model, str | os.PathLike | Model) for model in models):
            raise UsageError('give each model as an argument of its own, as in Detector("face", "person")')
        self.models = tuple(m if isinstance(m, Model) else load_model(m) for m in models or ("face",))
        self.names = tuple(model.name for model in self.models)
        self._settings: dict[str, Any] = {
            "threshold": threshold,
            "min_size": min_size,
            "max_size": max_size,
            "iou": iou,
            "workers": workers,
        }
        self.thresholds = self._per_model("threshold", threshold, 1) or tuple(model.threshold for model in self.models)
        self._min_sizes = self._per_model("min_size", min_size, math.inf)
        self._max_size = math.inf if max_size is None else _number("max_size", max_size, math.inf)
        self._ious = self._per_model("iou", iou, 1) or tuple(model.iou for model in self.models)
        if workers is not None and not (isinstance(workers, Integral) and workers >= 1):
            raise UsageError(f"workers must be a whole number from 1 up, not {workers!r}")
        self.workers = workers or usable_cores()
        for model, smallest in zip(self.models, self._min_sizes or (0,) * len(self.models), strict=True):
            if 0 < smallest < model.size / MAX_ENLARGEMENT:
                raise UsageError(
                    f"the minimum size for {model.name} can be no less than {model.size / MAX_ENLARGEMENT:g} px"
                )
            if self._max_size < (smallest or model.size):
                raise UsageError(
                    f"the maximum size {self._max_size:g} is below the minimum size for {model.name},"
                    f" {smallest or model.size:g}; raise the one or lower the other"
                )

    def _per_model(self, name: str, value: Any, top: float) -> tuple[float, ...] | None:
        if value is None:
            return None
        value = value.tolist() if isinstance(value, np.ndarray) else value
        values = value if isinstance(value, list | tuple) else [value] * len(self.models)
        if len(values) != len(self.models):
            raise UsageError(f"{name} takes one number, or one for each of the {len(self.models)} models")
        return tuple(_number(name, one, top) for one in values)

    def replace(self, **settings: Any) -> "Detector":
        """The same models with some other settings."""
        return Detector(*self.models, **(self._settings | settings))

    @property
    def fingerprint(self) -> str:
        """A hash of the models and of every setting that changes results."""
        digest = hashlib.sha256(repr((self.thresholds, self._min_sizes, self._max_size, self._ious)).encode())
        for model in self.models:
            for array in flattened(model).values():
                digest.update(array.tobytes())
        return digest.hexdigest()

    def min_sizes(self, width: int, height: int) -> tuple[float, ...]:
        """The height from which each model searches a photo of this size."""
        if self._min_sizes:
            return tuple(size or model.size for size, model in zip(self._min_sizes, self.models, strict=True))
        minimums = []
        for model in self.models:
            doublings = math.ceil(math.log(max(width * height / model.scanned_pixels, 1), 4))
            # Whoever sets a maximum is after small objects, so then the minimum stays at most half of it.
            minimums.append(model.size * 2 ** int(min(doublings, max(math.log2(self._max_size / model.size) - 1, 0))))
        return tuple(minimums)

    def _searches(self, width: int, height: int) -> list[Search]:
        return [
            Search(
                model.first,
                model.window,
                level_of(min(smallest / model.size, 1e9)),
                level_of(min(self._max_size / model.size, 1e9)) + 1,
            )
            for model, smallest in zip(self.models, self.min_sizes(width, height), strict=True)
        ]

    def reduction(self, width: int, height: int) -> int:
        """The power of two by which a photo of this size may be shrunk before `detect_reduced`."""
        return 2 ** _finest_octave(self._searches(width, height))

    def detect(self, image: Any) -> Detections:
        """Search a BGR array as OpenCV gives, a Pillow image, or the photo at a path."""
        pixels = as_bgr(image)
        return self.detect_reduced(pixels, pixels.shape[1], pixels.shape[0])

    def detect_reduced(self, pixels: np.ndarray, width: int, height: int) -> Detections:
        """Search BGR `pixels` that are a photo of `width` × `height`, shrunk by a power of two up to `reduction`."""
        searches = self._searches(width, height)
        scanned = width * height / 4 ** (min(search.first_level for search in searches) / LEVELS_PER_OCTAVE)
        if scanned > max(MAX_ENLARGED_PIXELS, width * height):
            raise UsageError(
                f"that minimum size would enlarge this photo past {MAX_ENLARGED_PIXELS // 10**6} MP; raise it"
            )
        given = round(math.log2(max(width, height) / max(pixels.shape[:2])))
        pyramid = Pyramid(pixels, _finest_octave(searches), given)
        with _threads(self.workers if scanned >= THREADED_PIXELS else 1) as spread:
            hits = scan(pyramid, searches, spread)
            parts = [
                self._finish(index, pyramid, [band for band in hits if band.search == index], (width, height), spread)
                for index in range(len(self.models))
            ]
        boxes, confidence = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        class_id = np.repeat(np.arange(len(parts)), [len(found) for found, _ in parts])
        order = np.argsort(-confidence, kind="stable")
        return Detections(
            boxes[order].astype(np.float32), confidence[order].astype(np.float32), class_id[order], self.names
        )

    def _finish(
        self, index: int, pyramid: Pyramid, hits: list[Hits], extent: tuple[int, int], spread: Map
    ) -> tuple[np.ndarray, np.ndarray]:
        """One model's boxes and confidences. The threshold comes last, so a lower one only ever adds boxes."""
        model = self.models[index]
        if not hits:
            return np.empty((0, 4)), np.empty(0)
        if model.second:
            boxes, scores = model.second.refine(pyramid, hits, spread)
        else:
            boxes, scores = boxes_of(hits), np.concatenate([band.scores for band in hits])
        boxes, odds = clipped(boxes, *extent), model.slope * scores + model.offset
        visible = (sizes(boxes) >= 1).all(axis=1)
        boxes, odds, scores = boxes[visible], odds[visible], scores[visible]
        leader = leaders(boxes, odds, self._ious[index], max(INSIDE, self._ious[index]))
        boxes, confidence = merged(boxes, odds, leader), model.confidence(scores[kept(leader)])
        heights = sizes(boxes)[:, 1]
        smallest = self._min_sizes[index] if self._min_sizes else model.shortest * self.min_sizes(*extent)[index]
        wanted = (confidence >= self.thresholds[index]) & (heights >= smallest) & (heights <= self._max_size)
        return boxes[wanted], confidence[wanted]


def _number(name: str, value: Any, top: float) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= top and math.isfinite(value)):
        span = "0 or more pixels" if top == math.inf else f"from 0 to {top}"
        raise UsageError(f"{name} must be a number, {span}, not {value!r}")
    return float(value)


def _finest_octave(searches: list[Search]) -> int:
    return max(min(search.first_level for search in searches) // LEVELS_PER_OCTAVE, 0)


@contextmanager
def _threads(workers: int) -> Iterator[Map]:
    if workers == 1:
        yield map
    else:
        with ThreadPoolExecutor(workers) as pool:
            yield pool.map
