"""Photos for the tests to build, and ways to run the command on them."""

import json
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detector.cli.main import main

COMMAND = [sys.executable, "-m", "detector"]
ORIENTATION = 0x0112
# How a camera stores the upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, 1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def portrait():
    """A small RGB photo with one clear face, wider than it is tall."""
    with Image.open(Path(__file__).resolve().parent.parent / "samples" / "astronaut.jpg") as image:
        return image.crop((100, 10, 356, 234))


def save(path, image=None, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or portrait()).save(path, **options)
    return path


def save_turned(path, image, orientation, **options):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return save(path, Image.fromarray(STORED[orientation](np.asarray(image))), exif=exif.tobytes(), **options)


def tree(folder):
    """The files under `folder` that are not hidden, by name."""
    paths = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts))


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def boxes_of(record):
    return np.array([list(found["box"].values()) for found in record["detections"]]).reshape(-1, 4)


@dataclass(frozen=True)
class Run:
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


def command_runner(tmp_path, monkeypatch, capsys):
    """A fixture: the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("detector.cli.run.starting", nullcontext)

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return Run(ending.value.code, *capsys.readouterr())

    return run
