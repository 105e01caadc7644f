"""Result files: JSON Lines, CSV and COCO. Each is written as records arrive, so memory stays flat."""

import csv
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import TextIO

from detector.errors import UsageError
from detector.media.atomic import writing
from detector.media.folder import OutputFolder, TakenError
from detector.media.records import CORNERS, Record

Write = Callable[[Record], None]
_COLUMNS = ("source", "frame", "time", "width", "height", "name", "confidence", *CORNERS, "track_id", "error")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", " ")


def check_results_name(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"{path}: results go to a file that ends in .jsonl, .csv or .json (COCO)")


@contextmanager
def open_results(path: Path, names: Sequence[str], folder: OutputFolder | None = None) -> Iterator[Write]:
    """Yield `write(record)`. The file appears if the block succeeds. `folder` is its parent, if that is open."""
    check_results_name(path)
    with ExitStack() as stack:
        folder = folder or stack.enter_context(OutputFolder(path.parent))
        try:
            folder.check(path)
        except TakenError as error:
            raise UsageError(error) from None
        staged = stack.enter_context(folder.publishing(path))
        file = stack.enter_context(staged.open("w", encoding="utf-8", errors="backslashreplace", newline=""))
        with _FORMATS[path.suffix.lower()](file, path, names) as add:

            def write(record: Record) -> None:
                with writing(path):
                    add(record)

            yield write
        file.flush()
        os.fsync(file.fileno())


def relative(path: str | Path, folder: Path) -> str:
    """How a file kept in `folder`, which is resolved, refers to `path`."""
    path = Path(path).parent.resolve() / Path(path).name
    return (Path(os.path.relpath(path, folder)) if path.drive == folder.drive else path).as_posix()


@contextmanager
def _json_lines(file: TextIO, path: Path, names: Sequence[str]) -> Iterator[Write]:
    yield lambda record: print(json.dumps(record), file=file)


@contextmanager
def _csv(file: TextIO, path: Path, names: Sequence[str]) -> Iterator[Write]:
    table = csv.DictWriter(file, _COLUMNS, extrasaction="ignore")
    table.writeheader()

    def add(record: Record) -> None:
        for detection in record.get("detections") or [{}]:
            row = record | detection | detection.get("box", {})
            for column, guard in (("source", "./"), ("name", "'"), ("error", "'")):  # "./" leaves a path valid
                if row.get(column, "").startswith(_FORMULA_STARTS):
                    row[column] = guard + row[column]
            table.writerow(row)

    yield add


@contextmanager
def _coco(file: TextIO, path: Path, names: Sequence[str]) -> Iterator[Write]:
    categories = {name: number for number, name in enumerate(dict.fromkeys(names), 1)}
    home, image_ids, annotation_ids = path.parent.resolve(), count(1), count(1)
    with ExitStack() as stack:
        lists = {
            key: stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", dir=Path(file.name).parent))
            for key in ("images", "annotations", "errors")
        }
        separators = dict.fromkeys(lists, "\n")

        def append(key: str, entry: Record) -> None:
            lists[key].write(separators[key] + json.dumps(entry))
            separators[key] = ",\n"

        def add(record: Record) -> None:
            name = record["source"] if "://" in record["source"] else relative(record["source"], home)
            if "error" in record:
                append("errors", {"file_name": name, "error": record["error"]})
            if "detections" in record:
                image_id = next(image_ids)
                facts = {key: record[key] for key in ("width", "height", "frame", "time") if key in record}
                append("images", {"id": image_id, "file_name": name} | facts)
                for detection in record["detections"]:
                    ids = {"id": next(annotation_ids), "image_id": image_id}
                    append("annotations", ids | _annotation(detection, categories))

        yield add
        header = {
            "info": {"description": "Model-labelled by detect"},
            "licenses": [],
            "categories": [{"id": number, "name": name} for name, number in categories.items()],
        }
        file.write(json.dumps(header).removesuffix("}"))
        for key, entries in lists.items():
            file.write(f',\n"{key}": [')
            entries.seek(0)
            shutil.copyfileobj(entries, file)
            file.write("\n]")
        file.write("}\n")


def _annotation(detection: Record, categories: dict[str, int]) -> Record:
    x1, y1, x2, y2 = (detection["box"][corner] for corner in CORNERS)
    width, height = round(x2 - x1, 1), round(y2 - y1, 1)
    return {
        "category_id": categories[detection["name"]],
        "bbox": [x1, y1, width, height],
        "area": round(width * height, 2),
        "iscrowd": 0,
        "score": detection["confidence"],
    } | {key: detection[key] for key in ("track_id",) if key in detection}


_FORMATS = {".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _csv, ".json": _coco}
RESULTS_SUFFIXES = frozenset(_FORMATS)
