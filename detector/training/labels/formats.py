"""Recognise the formats of a folder or label file, and read their entries."""

from collections.abc import Iterator
from pathlib import Path

from detector.errors import DataError
from detector.training.labels import coco, imglab, voc, yolo
from detector.training.labels.crops import FORMATS
from detector.training.labels.entries import Entry
from detector.training.labels.folder import Folder

YOLO_SUFFIXES = (".txt", ".yaml", ".yml", ".names", ".labels", ".data", ".jsonl")


def read_formats(path: Path, folder: Folder) -> Iterator[tuple[str, list[Entry]]]:
    """The name and entries of each format that `path` holds. Those that say more about a box come first."""
    given, suffix = folder.root / path.name, path.suffix.lower()
    try:
        if path.is_dir():
            found = (
                (name, read(folder.ending(*suffixes), folder))
                for name, read, suffixes in (
                    ("COCO", coco.read, (".json",)),
                    ("Pascal VOC", voc.read, (".xml",)),
                    ("imglab", imglab.read, (".xml",)),
                    ("YOLO", yolo.read, YOLO_SUFFIXES),
                )
            )
            yield from ((name, entries) for name, entries in found if entries)
        # A format with one file per photo is read whole, whichever of its files is given.
        elif suffix == ".json" and (entries := coco.read([given], folder)):
            yield "COCO", entries
        elif suffix == ".xml" and (entries := imglab.read([given], folder)):
            yield "imglab", entries
        elif suffix == ".xml" and voc.read([given], folder):
            yield "Pascal VOC", voc.read(folder.ending(".xml"), folder)
        elif suffix in YOLO_SUFFIXES and (entries := yolo.read(_led_by(given, folder), folder)):
            yield "YOLO", entries
        else:
            cure = "unpack it first" if suffix == ".zip" else "export the labels as one of those"
            raise DataError(f"{path}: it holds no {FORMATS}; {cure}")
    except OSError as error:
        raise DataError(f"{error.filename or path}: {error.strerror}") from error


def folder_of(path: Path) -> Folder:
    if not path.exists():
        raise DataError(f"{path}: no such file or folder")
    return Folder(path if path.is_dir() else path.parent)


def _led_by(given: Path, folder: Folder) -> list[Path]:
    """The folder's YOLO files, with the given one first so that it outranks other lists of names."""
    return [given, *(path for path in folder.ending(*YOLO_SUFFIXES) if path != given)]
