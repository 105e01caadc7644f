"""From a folder or label file to a checked data set of one class."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from detector.errors import DataError
from detector.image import image_size
from detector.training.dataset import Dataset, Photo
from detector.training.labels import crops
from detector.training.labels.entries import UNNAMED, Entry, Mark
from detector.training.labels.folder import Folder
from detector.training.labels.formats import folder_of, read_formats
from detector.vision.boxes import clipped, sizes

MIN_SIDE = 1  # pixels of a box that must lie inside its photo
ROUNDING = 2  # pixels by which a conversion between formats may move a box
MAX_CHOICES = 30  # classes that a message lists

Tell = Callable[[str], object]


def read_dataset(
    path: Path | str,
    class_name: str | None = None,
    *,
    split: str = "training",
    likely: str | None = None,
    clip: bool = True,
    tell: Tell = lambda line: None,
) -> Dataset:
    """The photos and boxes of one class, from YOLO, COCO, Pascal VOC or imglab labels or from crops.

    `split` is "train", "val", "test", "all", or one of two roles. In a set with several splits, "judging" is the
    test split (else the validation split) and "training" is the rest; otherwise both are the whole set.
    `likely` is the class to take if there are several and none is asked for. `clip` cuts boxes to their photos.
    `tell` gets a line about what was read, and one about anything that was left out.
    """
    path = Path(path)
    folder = folder_of(path)
    formats = read_formats(path, folder)
    kind, entries = next(formats, None) or ("crops", crops.read(folder))
    if path.is_dir() and kind != "crops":
        _check_agreement(kind, entries, formats)
        _check_coverage(entries, folder, tell)
    name = _chosen_class(entries, class_name, likely, path)
    trained_on = {entry.photo for entry in entries if entry.split == "train"}
    entries, part = _chosen_split(entries, name, split, path)
    entries = [entry for entry in _distinct(entries) if kind != "crops" or entry.marks[0].name == name]
    # A nameless box that is marked as ignored, as imglab writes them, holds for every class.
    marks = [[m for m in e.marks if m.name == name or (m.ignored and m.name == UNNAMED)] for e in entries]
    photos = tuple(_photo(entry, own, clip) for entry, own in zip(entries, marks, strict=True))
    usable = sum(len(photo.boxes) for photo in photos)
    dropped = sum(not mark.ignored for own in marks for mark in own) - usable
    if not usable:
        cause = "lie outside their photos or are under a pixel wide" if dropped else "are marked as ignored"
        raise DataError(f"{path}: no usable box{part}: all boxes of {name} {cause}; check the labels")
    name = (class_name or UNNAMED) if name in (UNNAMED, "0") else name
    where = "crops" if kind == "crops" else f"{kind} boxes in {len(photos)} photos"
    tell(f"Read {usable} {where}{part}")
    if dropped:
        tell(f"Left out {dropped} boxes that lie outside their photos or are under a pixel wide")
    if part and (seen := sum(entry.photo in trained_on and entry.split != "train" for entry in entries)):
        tell(f"The train split lists {seen} of these photos too, which flatters a model that learned from it")
    return Dataset(name, photos, crops=kind == "crops")


def read_backgrounds(path: Path | str) -> tuple[Photo, ...]:
    """Photos to mine for negatives. If they have labels, every box of every class becomes an ignored region."""
    path = Path(path)
    folder = folder_of(path)
    _, entries = next(read_formats(path, folder), ("", []))
    by_photo = {photo: Entry(photo, photo) for photo in (folder.photos if path.is_dir() else [])}
    by_photo |= {entry.photo: entry for entry in _distinct(entries)}
    if not by_photo:
        raise DataError(f"{path}: it holds no photos; give a folder of photos that do not show the object")
    return tuple(_photo(e, [Mark(m.name, m.xyxy, ignored=True) for m in e.marks], True) for e in by_photo.values())


def _check_agreement(kind: str, entries: list[Entry], others: Iterator[tuple[str, list[Entry]]]) -> None:
    """A second format in the folder is harmless as a converted copy, but not if it is, say, a model's output."""
    try:
        other_kind, rivals = next(others, ("", []))
    except DataError:  # files that only look like labels
        return
    by_photo = {entry.photo: entry for entry in entries}
    for rival in rivals:
        if entry := by_photo.get(rival.photo):
            a, b = (_photo(one, [Mark("", m.xyxy) for m in one.marks], True).boxes for one in (entry, rival))
            if a.shape != b.shape or not np.allclose(np.sort(a, axis=0), np.sort(b, axis=0), atol=ROUNDING):
                raise DataError(
                    f"{entry.photo}: its {kind} and {other_kind} labels differ; "
                    f"give {entry.source} or {rival.source} to choose"
                )


def _check_coverage(entries: list[Entry], folder: Folder, tell: Tell) -> None:
    """Labels that cover a side branch of the folder are probably not what was meant."""
    labelled = {entry.photo for entry in entries}
    left = [photo for photo in folder.photos if photo not in labelled]
    branch = Path(os.path.commonpath([*labelled, *(entry.source for entry in entries)]))
    if sum(not photo.is_relative_to(branch) for photo in left) > len(labelled):
        raise DataError(
            f"{folder.root}: only {len(labelled)} of its {len(folder.photos)} photos have labels, all in {branch}; "
            "give the sub-folder that you mean"
        )
    if left:
        tell(f"Left out {len(left)} photos that have no labels, such as {left[0]}")


def _chosen_class(entries: list[Entry], asked: str | None, likely: str | None, path: Path) -> str:
    counts = Counter(mark.name for entry in entries for mark in entry.marks if not mark.ignored)
    if not counts:
        cause = "every box is marked as ignored" if any(e.marks for e in entries) else "the labels are all empty"
        raise DataError(f"{path}: no usable box: {cause}; label some objects first")
    if wanted := asked or likely:
        matches = [name for name in counts if name.casefold() == wanted.casefold()]
        if wanted in counts or len(matches) == 1:
            return wanted if wanted in counts else matches[0]
    if len(counts) == 1 and (not asked or counts.keys() <= {UNNAMED, "0"}):
        return next(iter(counts))
    choices = ", ".join(f"{name} ({count})" for name, count in counts.most_common(MAX_CHOICES))
    more = f" and {len(counts) - MAX_CHOICES} more" if len(counts) > MAX_CHOICES else ""
    cause = f"it has no box of the class {asked}" if asked else "it has several classes"
    raise DataError(f"{path}: {cause}; choose one with --class: {choices}{more}")


def _chosen_split(entries: list[Entry], name: str, split: str, path: Path) -> tuple[list[Entry], str]:
    """The entries of a split or role, and a few words that say which they are."""
    present = {entry.split for entry in entries if any(m.name == name and not m.ignored for m in entry.marks)}
    judging = next((one for one in ("test", "val") if one in present), None) if len(present) > 1 else None
    if split == "all" or (split in ("training", "judging") and not judging):
        return entries, ""
    if split == "training":
        return [entry for entry in entries if entry.split != judging], f", without the {judging} split"
    wanted = judging if split == "judging" else split
    if wanted not in present:
        choices = ", ".join([*sorted(filter(None, present)), "all"])
        raise DataError(f"{path}: it has no {wanted} split with boxes of {name}; choose one with --split: {choices}")
    return [entry for entry in entries if entry.split == wanted], f" of the {wanted} split"


def _distinct(entries: list[Entry]) -> list[Entry]:
    """Each photo once. Tools that write several label files repeat photos, which is fine if they agree."""
    first: dict[Path, Entry] = {}
    for entry in entries:
        other = first.setdefault(entry.photo, entry)
        if other is not entry and set(other.marks) != set(entry.marks):
            raise DataError(
                f"{entry.photo}: it is labelled twice and differently, in {other.source} and {entry.source}; "
                "give the one label file or folder that you mean"
            )
    return list(first.values())


def _photo(entry: Entry, marks: list[Mark], clip: bool) -> Photo:
    if not entry.photo.exists():
        raise DataError(f"{entry.source}: its photo {entry.photo} is missing; put it back or remove its labels")
    width, height = image_size(entry.photo)
    _check_size(entry, width, height)
    boxes = np.array([mark.xyxy for mark in marks], np.float64).reshape(-1, 4)
    boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)  # some tools store a box as it was dragged
    if entry.relative:
        boxes *= (width, height, width, height)
    inside = clipped(boxes, width, height)
    usable = (sizes(inside) >= MIN_SIDE).all(axis=1)
    ignored = np.array([mark.ignored for mark in marks], bool)
    boxes = inside if clip else boxes
    return Photo(entry.photo, width, height, boxes[usable & ~ignored], boxes[usable & ignored])


def _check_size(entry: Entry, width: int, height: int) -> None:
    stated = entry.stated_size
    if not stated or not all(stated) or stated == (width, height):
        return
    if stated == (height, width):
        cure = "its EXIF rotation was ignored, so label it again in a tool that shows it upright"
    else:
        cure = "use the photo that was labelled, or label this one again"
    raise DataError(
        f"{entry.photo}: it is {width}×{height} upright, but {entry.source} says {stated[0]:g}×{stated[1]:g}; {cure}"
    )
