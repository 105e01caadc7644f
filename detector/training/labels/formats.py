"""Recognise the format of a folder or label file, and read all its entries."""

from collections.abc import Callable
from pathlib import Path

from detector.errors import DataError
from detector.training.labels import coco, imglab, voc, yolo
from detector.training.labels.crops import FORMATS
from detector.training.labels.entries import Entry
from detector.training.labels.folder import Folder

# Where a folder holds several formats, the first wins: the earlier ones say more about each box.
READERS: dict[str, tuple[tuple[str, ...], Callable[[list[Path], Folder], list[Entry]]]] = {
    "COCO": ((".json",), coco.read),
    "Pascal VOC": ((".xml",), voc.read),
    "imglab": ((".xml",), imglab.read),
    "YOLO": ((".txt", ".yaml", ".yml", ".names", ".labels", ".data", ".jsonl"), yolo.read),
}


def read_entries(path: Path) -> tuple[str, list[Entry], Folder]:
    """The format's name, its entries and the folder they are in. A folder without labels gives no entries."""
    if not path.exists():
        raise DataError(f"{path}: no such file or folder")
    folder = Folder(path if path.is_dir() else path.parent)
    given = folder.root / path.name
    for name, (suffixes, read) in READERS.items():
        files = folder.ending(*suffixes) if path.is_dir() else [given] * (given.suffix.lower() in suffixes)
        try:
            if files and (entries := read(files, folder)):
                return name, entries, folder
        except OSError as error:
            raise DataError(f"{error.filename or path}: {error.strerror}") from error
    if path.is_dir():
        return "crops", [], folder
    cure = "unpack it first" if path.suffix.lower() == ".zip" else "export the labels as one of those"
    raise DataError(f"{path}: it holds no {FORMATS}; {cure}")
