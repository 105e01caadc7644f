"""dlib's imglab XML: one file lists images and their boxes."""

from pathlib import Path

from detector.training.labels.entries import UNNAMED, Entry, Mark, corners, numbers, split_of
from detector.training.labels.folder import Folder
from detector.training.labels.parsing import read_xml


def read(files: list[Path], folder: Folder) -> list[Entry]:
    """The entries of those XML files that are imglab's."""
    entries = []
    for path in files:
        root = read_xml(path)
        for image in root.iterfind("images/image") if root.tag == "dataset" else ():
            where = f"{path}, image {image.get('file')}"
            photo = folder.photo_named(image.get("file"), path)
            marks = [
                Mark(
                    (box.findtext("label") or "").strip() or UNNAMED,
                    corners(*numbers(map(box.get, ("left", "top", "width", "height")), where)),
                    box.get("ignore", "0") not in ("0", "false"),
                )
                for box in image.iterfind("box")
            ]
            width, height = numbers((image.get("width", 0), image.get("height", 0)), where)
            split = split_of(path, folder.root) or split_of(photo.parent, folder.root)
            entries.append(Entry(photo, path, marks, (width, height), split=split))
    return entries
