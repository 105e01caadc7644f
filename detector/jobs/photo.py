"""The work on one photo, the same in a thread as on another machine: read, detect, stage the outputs."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detector.errors import ImageError, OutputError, UsageError
from detector.image import decode
from detector.jobs.plan import Item
from detector.media import drawing
from detector.media.atomic import unfinished, writing
from detector.media.pictures import save_picture
from detector.media.records import Record, failure, record
from detector.media.yolo import label_text
from detector.vision.detections import Detections

if TYPE_CHECKING:
    from detector.detect import Detector

_UNSAFE = re.compile(r"[^-\w ]")


@dataclass(frozen=True)
class Staged:
    """A finished file that waits to be published."""

    kind: str  # pictures, labels or crops
    name: str  # under that kind's folder
    path: Path


@dataclass(frozen=True)
class Outcome:
    record: Record
    files: tuple[Staged, ...] = ()


@dataclass(frozen=True)
class PhotoJob:
    detector: "Detector"
    staging: dict[str, Path]  # where to put unfinished files, for each kind of output that is wanted
    blur: bool

    def __call__(self, item: Item) -> Outcome:
        """Has no effect outside `staging`, so running it twice does no harm."""
        full_size = "pictures" in self.staging or "crops" in self.staging
        try:
            photo = decode(item.path, None if full_size else self.detector.reduction)
            found = self.detector.detect_reduced(photo.pixels, photo.width, photo.height)
            pixels = np.dstack([photo.pixels, photo.alpha]) if full_size and photo.alpha is not None else photo.pixels
        except (ImageError, UsageError) as error:
            return Outcome(failure(item.source, str(error).removeprefix(f"{item.path}: ")))
        except MemoryError:
            return Outcome(failure(item.source, "there is not enough memory for it; try fewer --workers"))
        result = record(item.source, photo.width, photo.height, found)
        files = [*self.labels(item.stem, found, photo.width, photo.height)]
        files += self.crops(item.stem, found, pixels, photo.profile)
        if "pictures" in self.staging:
            if self.blur:
                drawing.blur(pixels, found.xyxy)
            else:
                drawing.draw(pixels, found)
            try:
                files.append(self._picture("pictures", item.picture, pixels, photo.profile))
            except OutputError as error:
                if getattr(error.__cause__, "errno", None):  # the disk's fault ends the run; an encoder's does not
                    raise
                result["error"] = str(error)
        return Outcome(result, tuple(files))

    def labels(self, stem: str, found: Detections, width: int, height: int) -> Iterator[Staged]:
        if "labels" in self.staging:
            text = label_text(found, width, height)
            yield self._stage("labels", f"{stem}.txt", lambda path: path.write_bytes(text.encode()))

    def crops(self, stem: str, found: Detections, pixels: np.ndarray, profile: bytes | None = None) -> Iterator[Staged]:
        if "crops" in self.staging:
            numbers: Counter[str] = Counter()
            for (x1, y1, x2, y2), class_id in zip(found.xyxy.clip(0), found.class_id, strict=True):
                crop = pixels[int(y1) : int(np.ceil(y2)), int(x1) : int(np.ceil(x2))]
                if crop.size:
                    series = crop_series(found.names[class_id], stem)
                    numbers[series] += 1
                    yield self._picture("crops", f"{series}{numbers[series]}.jpg", crop, profile)

    def _picture(self, kind: str, name: str, pixels: np.ndarray, profile: bytes | None) -> Staged:
        return self._stage(kind, name, lambda path: save_picture(path, pixels, f".{name.rpartition('.')[2]}", profile))

    def _stage(self, kind: str, name: str, write: Callable[[Path], object]) -> Staged:
        path = unfinished(self.staging[kind])
        with writing(self.staging[kind].parents[1] / name):
            write(path)
        return Staged(kind, name, path)


def crop_series(class_name: str, stem: str) -> str:
    """A crop's name, but for its number. A model's name is not trusted to be a safe name for a folder."""
    return f"{_UNSAFE.sub('_', class_name).strip() or '_'}/{stem}-"
