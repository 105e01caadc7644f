"""A folder of crops: no label files, and each picture is one object. Sub-folders are classes or splits."""

import re
from pathlib import Path
from statistics import median

from detector.errors import DataError
from detector.image import image_size
from detector.training.labels.entries import UNNAMED, Entry, Mark, is_split, split_of
from detector.training.labels.folder import PHOTO_FOLDERS, Folder

MAX_SIDE = 256  # pictures that are typically longer than this are whole photos, unless their folder says otherwise
LABEL_SUFFIXES = (".txt", ".json", ".jsonl", ".xml", ".csv", ".yaml", ".yml", ".mat", ".tfrecord", ".zip")
FORMATS = "YOLO, COCO, Pascal VOC or imglab labels"

_DECLARED = re.compile(r"(.*[^a-z])?(crops|cropped)", re.IGNORECASE)
_NO_CLASS = re.compile(r"crops|cropped|pos|positives?|images|JPEGImages", re.IGNORECASE)
_PROSE = re.compile(r"read.?me|licen[cs]e|copying|credits", re.IGNORECASE)


def read(folder: Folder) -> list[Entry]:
    _refuse_whole_photos(folder)
    entries = []
    flat = any(photo.parent == folder.root for photo in folder.photos)  # then sub-folders only tidy one class
    for photo in folder.photos:
        parts = () if flat else photo.parent.relative_to(folder.root).parts
        split = split_of(Path(parts[0]), Path()) if parts and is_split(parts[0]) else None
        name = next(iter(parts[1:] if split else parts), folder.root.name)
        name = UNNAMED if _NO_CLASS.fullmatch(name) or is_split(name) else name
        entries.append(Entry(photo, photo, [Mark(name, (0, 0, 1, 1))], relative=True, split=split))
    return entries


def _refuse_whole_photos(folder: Folder) -> None:
    """Training on whole photos as if they were crops would run to its end and give a useless model."""
    root = folder.root
    if not folder.photos:
        raise DataError(f"{root}: it holds no photos and no {FORMATS}")
    if any(_DECLARED.fullmatch(name) for name in root.parts[-2:]):
        return
    cure = "If each picture is one object, cropped tightly, put them in a folder named crops"
    if strays := [path for path in folder.ending(*LABEL_SUFFIXES) if not _PROSE.search(path.name)]:
        raise DataError(f"{strays[0]}: not {FORMATS}; export the labels as one of those. {cure}")
    if root.name in PHOTO_FOLDERS or root.parent.name in PHOTO_FOLDERS:
        raise DataError(f"{root}: it holds no labels; give the folder that holds both them and the photos. {cure}")
    sample = folder.photos[:: 1 + len(folder.photos) // 200]
    if median(max(image_size(photo)) for photo in sample) > MAX_SIDE:
        raise DataError(f"{root}: it holds whole photos but no {FORMATS}; give the label file or its folder. {cure}")
