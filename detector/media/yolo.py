"""YOLO labels: a text file for each photo, and the files that describe their folder."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from detector.errors import UsageError
from detector.media.folder import OutputFolder, TakenError
from detector.media.results import relative
from detector.vision import boxes
from detector.vision.detections import Detections

CLASSES_STEM = "classes"  # a photo of this name needs another for its labels


def label_text(detections: Detections, width: int, height: int) -> str:
    """A line for each box: its class, then its centre and size as shares of the photo's sides."""
    classes = list(dict.fromkeys(detections.names))
    shares = np.hstack([boxes.centres(detections.xyxy), boxes.sizes(detections.xyxy)]) / ([width, height] * 2)
    return "".join(
        f"{classes.index(detections.names[class_id])} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n"
        for class_id, (x, y, w, h) in zip(detections.class_id.tolist(), shares.tolist(), strict=True)
    )


@contextmanager
def open_index(
    folder: OutputFolder, names: Sequence[str], is_planned: Callable[[str], bool]
) -> Iterator[Callable[[str, Path], None]]:
    """Name the classes, and yield `add(labels, photo)`, which notes the photo that a label file belongs to.

    Entries of earlier runs stay, but for the label files that `is_planned` says this run writes.
    """
    classes, index, home = list(dict.fromkeys(names)), folder.root / "photos.jsonl", folder.root.resolve()
    texts = {
        folder.root / "data.yaml": f"names: {json.dumps(classes)}\nnc: {len(classes)}\n",
        folder.root / f"{CLASSES_STEM}.txt": "".join(f"{name}\n" for name in classes),
    }
    with folder.publishing(index) as staged, staged.open("w", encoding="utf-8") as file:
        try:
            if folder.check(index):
                with index.open(encoding="utf-8") as earlier:
                    file.writelines(line for line in earlier if _stays(json.loads(line)["labels"], home, is_planned))
            for path, text in texts.items():
                if file.tell() and path.is_file() and path.read_bytes() != text.encode():
                    raise UsageError(f"{folder.root} holds other photos' labels with other classes; use a new folder")
                with folder.publishing(path) as new:
                    new.write_bytes(text.encode())
        except TakenError as error:
            raise UsageError(error) from None
        yield lambda labels, photo: print(json.dumps({"labels": labels, "photo": relative(photo, home)}), file=file)


def _stays(labels: str, home: Path, is_planned: Callable[[str], bool]) -> bool:
    return not is_planned(labels) and (home / labels).is_file()
