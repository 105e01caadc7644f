"""YOLO: one text file per photo, each line a class number and a box or polygon in shares of the photo's size."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detector.errors import DataError
from detector.training.labels.entries import Entry, Mark, bounds, corners, is_split, numbers, split_of
from detector.training.labels.folder import Folder, is_photo, normal, twin_of, written
from detector.training.labels.parsing import read_lines, read_yaml

NAME_LISTS = ("classes.txt", "labels.txt", "predefined_classes.txt")
EXPORT_INDEX = "photos.jsonl"  # `detect --labels` writes it, to say where each label file's photo is
MAX_SHARE = 2  # a box may reach beyond the photo, but a larger number is in pixels

_ROW = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?[ \t]+-?\.?\d")


@dataclass(frozen=True)
class Description:
    """What the files around the labels say about them."""

    names: dict[int, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # of data.yaml
    path: Path | None = None


def read(files: list[Path], folder: Folder) -> list[Entry]:
    """The entries of the YOLO set that the label files and descriptions `files` make up."""
    exported = {file: photo for path in files if path.name == EXPORT_INDEX for file, photo in _exported(path)}
    texts = [p for p in files if p in exported or (p.suffix.lower() == ".txt" and p.name.lower() not in NAME_LISTS)]
    description = _describe(files, folder)
    if not exported and (entries := _listed(description, folder)):
        return entries
    labels = {path for path in texts if _has_rows(path)}
    if not (labels or description.names):
        return []  # notes or captions
    lists = [path for path in texts if is_split(path.stem) and path not in labels]
    listed = {written(line).name: split_of(path, path.parent) for path in lists for line in read_lines(path)}
    entries = []
    for path in texts:
        if photo := exported.get(path) or folder.photo_beside(path):
            entries.append(
                _entry(photo, path, description, listed.get(photo.name) or split_of(path.parent, folder.root))
            )
        elif path in labels and not exported:  # an export also labels the frames of videos
            raise _orphan(path, folder)
    return entries


def _orphan(path: Path, folder: Folder) -> DataError:
    return DataError(f"{path}: its photo is missing; put it in {folder.home.root} or remove this file")


def _has_rows(path: Path) -> bool:
    with path.open("rb") as file:
        return _ROW.match(file.read(256)) is not None


def _describe(files: list[Path], folder: Folder) -> Description:
    """The class names, from `files` or else from the folders just around, as for `labels/train`."""
    inner = folder.root.name == "labels" or is_split(folder.root.name) or folder.root.name.startswith("obj_")
    around = [path for place in folder.root.parents[: 2 * inner] for path in sorted(place.glob("[!.]*"))]
    inside = sorted(files, key=lambda path: len(path.parts))
    return _named(inside) or _named(around) or Description()


def _named(files: list[Path]) -> Description | None:
    for path in (path for path in files if path.suffix.lower() in (".yaml", ".yml")):
        settings = read_yaml(path)
        if isinstance(settings, dict) and isinstance(names := settings.get("names"), list | dict):
            pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
            if not all(isinstance(name, str) for _, name in pairs):
                raise DataError(f"{path}: `names` must list the classes, as in [car, bus]")
            return Description({int(numbers([i], str(path))[0]): name for i, name in pairs}, settings, path)
    for path in files:
        if path.name.lower() in NAME_LISTS or path.suffix.lower() in (".names", ".labels"):
            return Description(dict(enumerate(filter(None, map(str.strip, read_lines(path))))), path=path)
    return None


def _exported(index: Path) -> list[tuple[Path, Path]]:
    """Each label file that we wrote, with its photo."""
    try:
        rows = [json.loads(line) for line in read_lines(index) if line.strip()]
        return [(normal(index.parent / row["labels"]), normal(index.parent / row["photo"])) for row in rows]
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{index}: it is damaged; run `detect --labels` again") from error


def _listed(description: Description, folder: Folder) -> list[Entry]:
    """The photos that data.yaml lists. One without a label file shows no object, as Ultralytics has it."""
    if not description.path or description.path.parent != folder.root:
        return []
    entries = []
    for key in filter(is_split, description.settings):
        split, value = split_of(Path(key), Path()), description.settings[key] or []
        items = value if isinstance(value, list) else [value]
        photos = [photo for item in items if isinstance(item, str) for photo in _photos_of(item, description, folder)]
        labels = _label_files(photos, folder)
        for photo in photos if labels else ():  # a split with no label file at all is not labelled yet
            empty = Entry(photo, description.path, split=split)
            entries.append(_entry(photo, labels[photo], description, split) if photo in labels else empty)
    return entries


def _photos_of(item: str, description: Description, folder: Folder) -> list[Path]:
    """The photos in a folder or list that data.yaml names. Roboflow's paths start with a `..` too many, and
    `path` often names a folder on another machine, so the folder of data.yaml itself is tried first."""
    relative = written(item)
    stated = description.settings.get("path")
    base = folder.root / written(stated if isinstance(stated, str) else "")
    inward = Path(*(part for part in relative.parts if part != ".."))
    for place in map(normal, (folder.root / inward, base / relative, folder.root / relative)):
        if place.is_dir():
            return Folder(place).photos
        if place.is_file() and place.suffix.lower() == ".txt":
            return [folder.photo_named(line, place) for line in read_lines(place) if is_photo(written(line))]
    return []


def _label_files(photos: list[Path], folder: Folder) -> dict[Path, Path]:
    """The label file of each photo that has one, beside it or in the `labels` twin of its `images` folder."""
    labels, listed = {}, set(photos)
    places = {photo.parent for photo in photos}
    for place in sorted(places) + sorted({twin_of(place, "images", "labels") for place in places} - places):
        for path in sorted(place.glob("[!.]*.txt")):
            photo = folder.photo_beside(path)
            if photo in listed:
                labels[photo] = path
            elif not photo and _has_rows(path):
                raise _orphan(path, folder)
    return labels


def _entry(photo: Path, path: Path, description: Description, split: str | None) -> Entry:
    rows = ((f"{path}, line {n}", line.split()) for n, line in enumerate(read_lines(path), 1))
    marks = [_mark(numbers(row, where), description, where) for where, row in rows if row]
    return Entry(photo, path, marks, relative=True, split=split)


def _mark(row: list[float], description: Description, where: str) -> Mark:
    number, *values = row
    if len(values) in (4, 5) or (len(values) > 5 and "kpt_shape" in description.settings):
        x, y, width, height = values = values[:4]  # a confidence or key points may follow
        box = corners(x - width / 2, y - height / 2, width, height)
    elif len(values) > 5:
        box = bounds(values := values[: len(values) // 2 * 2])
    else:
        raise DataError(f"{where}: a YOLO line is `class x y width height`, but this has {len(row)} values")
    if max(map(abs, values)) > MAX_SHARE:
        raise DataError(f"{where}: YOLO boxes are shares from 0 to 1, not pixels; divide by the photo's size")
    if number < 0 or not number.is_integer():
        raise DataError(f"{where}: a YOLO line starts with a class number from 0 up, not {number:g}")
    if description.names and number not in description.names:
        raise DataError(f"{where}: class {number:g} has no name in {description.path}; add it there")
    return Mark(description.names.get(int(number), str(int(number))), box)
