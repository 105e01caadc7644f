"""COCO JSON: one file lists images, categories and annotations."""

from pathlib import Path
from typing import Any

from detector.errors import DataError
from detector.training.labels.entries import UNNAMED, Entry, Mark, bounds, corners, numbers, split_of
from detector.training.labels.folder import Folder, is_photo, written
from detector.training.labels.parsing import read_json


def read(files: list[Path], folder: Folder) -> list[Entry]:
    """The entries of those JSON files that are COCO's."""
    entries = []
    for path in files:
        document = read_json(path)
        if not isinstance(document, dict) or not {"images", "annotations"} <= document.keys():
            continue
        try:
            entries += _entries(document, path, folder)
        except KeyError as error:
            raise DataError(f"{path}: a COCO record lacks its {error} field; export the labels again") from error
        except (TypeError, AttributeError) as error:
            raise DataError(f"{path}: its lists do not hold COCO records; export the labels again") from error
    return entries


def _entries(document: dict[str, Any], path: Path, folder: Folder) -> list[Entry]:
    if any("caption" in row for row in document["annotations"][:1]):
        return []
    names = {str(row["id"]): str(row["name"]) for row in document.get("categories") or []}
    entries: dict[str, Entry] = {}
    frames = set()  # of videos, which `detect --results` lists too
    for image in document["images"]:
        if "frame" in image and not is_photo(written(image["file_name"])):
            frames.add(str(image["id"]))
            continue
        if str(image["id"]) in entries:
            raise DataError(f"{path}: two images have the id {image['id']}; export the labels again")
        photo = folder.photo_named(image["file_name"], path)
        width, height = numbers((image.get("width") or 0, image.get("height") or 0), f"{path}, image {image['id']}")
        split = split_of(path, folder.root) or split_of(photo.parent, folder.root)
        entries[str(image["id"])] = Entry(photo, path, stated_size=(width, height), split=split)
    for position, row in enumerate(document["annotations"], 1):
        where = f"{path}, annotation {row.get('id', position)}"
        image, category = str(row["image_id"]), str(row.get("category_id", UNNAMED))
        if image in frames:
            continue
        if image not in entries:
            raise DataError(f"{where}: no image has the id {image}; export the labels again")
        if names and category not in names:
            raise DataError(f"{where}: no category has the id {category}; export the labels again")
        ignored = any(numbers((row.get("iscrowd") or 0, row.get("ignore") or 0), where))
        entries[image].marks.append(Mark(names.get(category, category), _box(row, where), ignored))
    return list(entries.values())


def _box(row: dict[str, Any], where: str) -> tuple[float, float, float, float]:
    box, outlines = row.get("bbox"), row.get("segmentation")
    if isinstance(box, list) and len(box) == 4:
        return corners(*numbers(box, where))
    if not box and isinstance(outlines, list):
        points = numbers((value for outline in outlines for value in outline), where)
        if len(points) >= 6:
            return bounds(points)
    raise DataError(f"{where}: its bbox is not [x, y, width, height]; export the labels again")
