"""Pascal VOC: one XML file per photo."""

from pathlib import Path
from xml.etree.ElementTree import Element

from detector.training.labels.entries import UNNAMED, Entry, Mark, bounds, is_split, numbers, split_of
from detector.training.labels.folder import Folder, written
from detector.training.labels.parsing import read_lines, read_xml


def read(files: list[Path], folder: Folder) -> list[Entry]:
    """The entries of those XML files that are VOC's."""
    entries = []
    listed: dict[str, str | None] | None = None
    for path in files:
        root = read_xml(path)
        if root.tag != "annotation":
            continue
        listed = _image_sets(folder) if listed is None else listed
        photo = _photo(root, path, folder)
        width, height = numbers((_text(root, f"size/{side}") or 0 for side in ("width", "height")), str(path))
        marks = [_mark(item, f"{path}, object {n}") for n, item in enumerate(root.iterfind("object"), 1)]
        split = listed.get(path.stem) or split_of(path.parent, folder.root) or split_of(photo.parent, folder.root)
        entries.append(Entry(photo, path, marks, (width, height), split=split))
    return entries


def _text(element: Element, child: str) -> str:
    return (element.findtext(child) or "").strip()


def _photo(root: Element, path: Path, folder: Folder) -> Path:
    """People rename a photo together with its label file, so the file's own name outranks the name inside it."""
    name = _text(root, "filename")
    stated = written(name)
    if stated.stem == path.stem and (photo := folder.photo_beside(path.with_name(stated.name + path.suffix))):
        return photo
    return folder.photo_beside(path) or folder.photo_named(name or path.stem, path)


def _mark(item: Element, where: str) -> Mark:
    sides = (_text(item, f"bndbox/{side}") or None for side in ("xmin", "ymin", "xmax", "ymax"))
    difficult = _text(item, "difficult").lower() in ("1", "true")
    return Mark(_text(item, "name") or UNNAMED, bounds(numbers(sides, where)), difficult)


def _image_sets(folder: Folder) -> dict[str, str | None]:
    """Each photo's split, by the lists in ImageSets/Main."""
    lists = [p for p in folder.ending(".txt") if p.parts[-3:-1] == ("ImageSets", "Main") and is_split(p.stem)]
    return {written(line).name: split_of(path, path.parent) for path in lists for line in read_lines(path)}
