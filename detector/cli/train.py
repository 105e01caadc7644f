"""`detect train`: a model for your own object."""

import os
import shlex
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from detector.cli.console import counted, out, progress, say
from detector.cli.info import figure_lines
from detector.cli.startup import starting
from detector.errors import ModelError, OutputError, UsageError


class Cone(StrEnum):
    polyhedral = "polyhedral"
    strict = "strict"
    covering = "covering"
    circular = "circular"


def train(
    data: Annotated[Path, typer.Argument(help="A folder or label file: YOLO, COCO, Pascal VOC, imglab, or crops.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write, such as car.npz.")],
    name: Annotated[
        str | None, typer.Option(help="What detections are called. Default: the class, else the file's name.")
    ] = None,
    negatives: Annotated[Path | None, typer.Option(help="A folder of photos that lack the object.")] = None,
    class_name: Annotated[str | None, typer.Option("--class", help="The class to learn, if there are several.")] = None,
    no_mirror: Annotated[bool, typer.Option("--no-mirror", help="A mirror image is not the object.")] = False,
    cone: Annotated[Cone, typer.Option(help="All but polyhedral learn from positives alone.")] = Cone.polyhedral,
    steps: Annotated[int | None, typer.Option(min=10, help="Train longer or shorter. Default: by the data.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same model.")] = 0,
    workers: Annotated[int | None, typer.Option(min=1, help="Threads. Default: all cores.")] = None,
) -> None:
    """Train a detector on labelled photos, or on a folder of crops."""
    start = time.monotonic()
    if name is not None and not (name.strip() and name.isprintable()):
        raise UsageError("--name is empty or holds a line break; give a word such as car")
    if cone != Cone.polyhedral and (negatives or steps):
        raise UsageError(f"the {cone} cone is fitted at once, to positives alone; leave out --negatives and --steps")

    with starting():
        from detector.media.model_file import save_model
        from detector.training.labels import read_backgrounds, read_dataset
        from detector.training.trainer import train_on

    _check_output(output)
    dataset = read_dataset(data, class_name, likely=name, tell=say)
    backgrounds = read_backgrounds(negatives) if negatives else ()
    if both := {photo.path for photo in dataset.photos if len(photo.boxes)} & {
        p.path for p in backgrounds if not len(p.ignored)
    }:
        raise UsageError(f"{min(both)} is both an example and in --negatives; keep the two folders apart")
    if name is None:
        name = output.stem if dataset.name == "object" or (dataset.crops and not class_name) else dataset.name
    chosen = {"name": name, "seed": seed, "mirror": not no_mirror} | ({"steps": steps} if steps else {})
    model = train_on(dataset, backgrounds, cone.value, workers, progress, **chosen)
    _check_output(output)
    save_model(model, output)

    out(f"Wrote {output} in {time.monotonic() - start:.0f} s. It finds {model.name} from {model.size:g} px tall.")
    if too_small := model.recipe.get("too_small"):
        out(f"It left out {counted(too_small, 'box')} far smaller than that.")
    for line in figure_lines(model):
        out(line)
    example = "PHOTO.jpg" if dataset.crops else next(photo.path for photo in dataset.photos if len(photo.boxes))
    out(f"Try it: {shlex.join(['detect', str(example), '--model', str(output)])}")


def _check_output(output: Path) -> None:
    """Refuse, before the work starts, a place that cannot be written or that holds anything but a model of ours."""
    from detector.model import load_model

    if output.suffix != ".npz":
        raise UsageError(f"{output}: a model's name ends in .npz")
    folder = next(parent for parent in output.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise OutputError(f"{output}: cannot write in {folder}; choose another --output")
    if output.exists():
        try:
            load_model(output.absolute())
        except ModelError:
            raise OutputError(f"{output}: it exists and is not a model that we read; choose another --output") from None
