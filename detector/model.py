"""What a model holds, and its file: one `.npz` of arrays with a JSON header that says how they fit together."""

import json
import math
import os
import zipfile
import zlib
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from detector.errors import ModelError
from detector.vision.angle_look import OUTLINES, AngleLook
from detector.vision.filters import Filters, require
from detector.vision.first_look import FirstLook
from detector.vision.patterns import Judge, Patterns
from detector.vision.scan import TrainedLook
from detector.vision.second_look import SecondLook
from detector.vision.window import Window

FORMAT = "detect model"
VERSION = 1
BUNDLED = ("face", "person")
SCANNED_PIXELS = 3_200_000  # halves a 12-megapixel photo once, and leaves full HD alone
MAX_BYTES = 512 << 20  # unpacked; hundreds of times a bundled model


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    window: Window
    first: TrainedLook
    second: SecondLook | None = None
    slope: float = 1.0  # confidence = logistic(slope × score + offset)
    offset: float = 0.0
    threshold: float = 0.5  # the default
    iou: float = 0.35  # the default for suppression
    shortest: float = 0.0  # by default, boxes lower than this share of the minimum size are dropped
    scanned_pixels: int = SCANNED_PIXELS  # by default, a larger photo is halved until it fits
    recipe: dict[str, Any] = field(default_factory=dict)  # the settings and data that made it
    figures: dict[str, Any] = field(default_factory=dict)  # measured on the held-back split

    def __post_init__(self) -> None:
        require(isinstance(self.name, str) and self.name, "no name")
        require(isinstance(self.window, Window) and hasattr(self.first, "scan"), "no window to scan")
        require(self.first.shape == self.window.shape, "a cone that does not fit its window")
        require(self.second is None or isinstance(self.second, SecondLook), "a second look of the wrong kind")
        require(0 < self.slope < math.inf and math.isfinite(self.offset), "an impossible calibration")
        require(
            all(0 <= share <= 1 for share in (self.threshold, self.iou, self.shortest)), "a threshold outside 0 to 1"
        )
        require(1 <= self.scanned_pixels < math.inf, "an impossible photo size")
        require(isinstance(self.recipe, dict) and isinstance(self.figures, dict), "no recipe")

    @property
    def size(self) -> float:
        """The height in pixels of the smallest object that it finds without enlarging the photo."""
        return self.window.object_height

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh(0.5 * (self.slope * np.asarray(scores, float) + self.offset))


# The names of these classes and of their fields are the file format: a change needs a new VERSION and a migration.
_PARTS = {
    part.__name__: part
    for part in (Model, Window, Filters, FirstLook, SecondLook, Judge, Patterns, AngleLook, *OUTLINES)
}


def flattened(model: Model) -> dict[str, np.ndarray]:
    """The entries of a model's file."""
    arrays: dict[str, np.ndarray] = {}

    def describe(value: Any, key: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[key] = value
            return {"array": key}
        if is_dataclass(value):
            parts = {f.name: describe(getattr(value, f.name), f"{key}.{f.name}") for f in fields(value)}
            return {"part": type(value).__name__, "fields": parts}
        if isinstance(value, tuple):
            return {"items": [describe(item, f"{key}.{index}") for index, item in enumerate(value)]}
        return {"value": value.item() if isinstance(value, np.generic) else value}

    header = {"format": FORMAT, "version": VERSION, "model": describe(model, "model")}
    return {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}


def write_model(model: Model, file: BinaryIO) -> None:
    """The same model always gives the same bytes."""
    np.savez_compressed(file, allow_pickle=False, **flattened(model))


def locate(name: str | os.PathLike[str]) -> Path:
    """`face` and `person` are bundled; `face.npz` and `person.npz` too, unless there is a file of that name."""
    text = os.fspath(name)
    if text not in BUNDLED and (text.removesuffix(".npz") not in BUNDLED or os.path.lexists(text)):
        return Path(text)
    package, file = Path(__file__).parent, f"{text.removesuffix('.npz')}.npz"
    return package / "bundled" / file if (package / "bundled").is_dir() else package.parent / "models" / file


def load_model(name: str | os.PathLike[str]) -> Model:
    path = locate(name)
    if not os.path.isfile(path):  # noqa: PTH113 - never raises, whatever the name
        raise ModelError(f"{path}: no such model; give face, person or an .npz file from `detect train`")
    foreign = ModelError(f"{path}: not a model of ours, or cut short; give an .npz file from `detect train`")
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise foreign
            file.seek(0)
            archive: Any = np.lib.npyio.NpzFile(file, allow_pickle=False)
            if "header" not in archive:
                raise foreign
            require(sum(entry.file_size for entry in archive.zip.infolist()) <= MAX_BYTES, f"over {MAX_BYTES >> 20} MB")
            header = json.loads(archive["header"].tobytes())
            if header["format"] != FORMAT:
                raise foreign
            if header["version"] > VERSION:
                raise ModelError(
                    f"{path}: model format {header['version']} is newer than this release reads; upgrade detect"
                )
            model = _built(header["model"], archive)
            require(isinstance(model, Model), "no model inside")
            return model
    except PermissionError:
        raise ModelError(f"{path}: no permission to read this model") from None
    except _DAMAGE as error:
        raise ModelError(f"{path}: the model is damaged ({error}); copy or train it again") from None


_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError, MemoryError),
    *(OSError, EOFError, zipfile.BadZipFile, zlib.error),
)


def _built(node: dict[str, Any], archive: Any) -> Any:
    if "array" in node:
        return np.ascontiguousarray(archive[node["array"]])
    if "part" in node:
        return _PARTS[node["part"]](**{name: _built(child, archive) for name, child in node["fields"].items()})
    if "items" in node:
        return tuple(_built(child, archive) for child in node["items"])
    return node["value"]
