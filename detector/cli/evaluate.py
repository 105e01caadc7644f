"""`detect eval`: how well a model does on labelled photos."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from detector.cli.console import counted, out, printable, progress, say
from detector.cli.startup import starting
from detector.cores import usable_cores
from detector.errors import OutputError

if TYPE_CHECKING:
    from detector.detect import Detector
    from detector.training.dataset import Dataset
    from detector.training.evaluation import Verdicts

PICTURES = {"plot": "precision-recall.png", "sheet": "worst-mistakes.png"}
STRAY_AP = 0.05  # below this, a model of another name is probably the wrong one


class Split(StrEnum):
    train = "train"
    val = "val"
    test = "test"
    all = "all"


def evaluate(
    data: Annotated[Path, typer.Argument(help="A folder or label file: YOLO, COCO, Pascal VOC, imglab, or crops.")],
    model: Annotated[str, typer.Option("--model", "-m", help="face, person or a model file.")] = "face",
    class_name: Annotated[
        str | None, typer.Option("--class", help="The class to judge. Default: the model's, or the only one.")
    ] = None,
    split: Annotated[Split | None, typer.Option(help="Default: test, else val, else everything.")] = None,
    fit: Annotated[bool, typer.Option("--fit", help="First fit the boxes to the labels' drawing convention.")] = False,
    upright: Annotated[bool, typer.Option("--upright", help="Standing people: judge height and centre only.")] = False,
    threshold: Annotated[float | None, typer.Option(min=0, max=1, help="Default: the model's own.")] = None,
    min_size: Annotated[float | None, typer.Option(help="The smallest object's height, in pixels.")] = None,
    max_size: Annotated[float | None, typer.Option(help="The largest object's height, in pixels.")] = None,
    iou: Annotated[float | None, typer.Option(help="The overlap at which a box suppresses a weaker one.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for pictures.")] = Path("evaluation"),
    no_draw: Annotated[bool, typer.Option("--no-draw", help="Write no pictures.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as one line of JSON.")] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Photos searched at a time. Default: all cores.")] = None,
) -> None:
    """Measure a model on labelled photos, plot its precision and recall, and show its worst mistakes."""
    with starting():
        from detector.detect import Detector
        from detector.training.evaluation import DOUBTFUL, judge, search
        from detector.training.labels import read_dataset

    detector = Detector(model, threshold=threshold, min_size=min_size, max_size=max_size, iou=iou)
    (name,), (threshold,) = detector.names, detector.thresholds
    dataset = read_dataset(data, class_name, split=split or "judging", likely=name, clip=False, tell=say)
    targets = {} if no_draw else {kind: output / file for kind, file in PICTURES.items()}
    for target in targets.values():
        _check_target(target, data, dataset)

    found = []
    doubting = detector.replace(threshold=min(DOUBTFUL, threshold))
    with progress("Detecting", len(dataset.photos)) as advance:
        for boxes in search(doubting, dataset.photos, workers or usable_cores()):
            found.append(boxes)
            advance()
    verdicts = judge(dataset.photos, found, fit, upright)

    figures = {"model": model, "class": dataset.name, "fit": fit, "upright": upright} | _figures(verdicts, threshold)
    if not as_json:
        _report(figures)
    if verdicts.ap < STRAY_AP and name.casefold() != dataset.name.casefold():
        say(f"This model finds {name}, but the labels are of {dataset.name}; is --model right?")
    else:
        _explain_small_misses(detector, dataset, verdicts)
    if targets:
        from detector.media.signed import save_signed
        from detector.training.error_sheet import error_sheet
        from detector.training.precision_plot import precision_plot

        title = printable(f"{Path(model).name} on {data.resolve().name}")
        save_signed(precision_plot(verdicts, threshold, title), targets["plot"])
        save_signed(error_sheet(dataset.photos, verdicts, threshold), targets["sheet"])
        say(f"Wrote {targets['plot']} and {targets['sheet']}")
    if as_json:
        out(json.dumps(figures | {kind: str(target) for kind, target in targets.items()}))


def _figures(verdicts: "Verdicts", threshold: float) -> dict[str, Any]:
    tally = verdicts.at(threshold)
    figures = {
        "photos": len(verdicts.label_scores),
        "labels": verdicts.labels,
        "ap50": verdicts.ap,
        "recall_at_0.1_fppi": verdicts.recall_at(0.1),
        "log_average_miss_rate": verdicts.miss_rate,
        "threshold": float(threshold),
        "recall": tally.recall,
        "precision": tally.precision,
        "false_per_photo": tally.false_per_photo,
    }
    scale = {"fitted_scale": verdicts.scale.round(3).tolist()} if verdicts.fitted else {}
    return {key: round(value, 4) for key, value in figures.items()} | scale


def _report(figures: dict[str, Any]) -> None:
    labelled = f"{counted(figures['labels'], 'label')} of {figures['class']} in {counted(figures['photos'], 'photo')}"
    out(f"{figures['model']} on {labelled}")
    for heading, key in (
        ("AP at IoU 0.5", "ap50"),
        ("Recall at 0.1 false boxes per photo", "recall_at_0.1_fppi"),
        ("Log-average miss rate", "log_average_miss_rate"),
        (f"At threshold {figures['threshold']:.2f}: recall", "recall"),
        ("                   precision", "precision"),
        ("                   false boxes per photo", "false_per_photo"),
    ):
        out(f"  {heading:<42}{figures[key]:.3f}")
    if figures["fit"]:
        out("Boxes were fitted to the labels first: width × {:.2f}, height × {:.2f}.".format(*figures["fitted_scale"]))


def _explain_small_misses(detector: "Detector", dataset: "Dataset", verdicts: "Verdicts") -> None:
    """The default minimum size grows with the photo, so a good model can score nothing on camera-sized ones."""
    (model,), (threshold,) = detector.models, detector.thresholds
    missed, minimum = 0, 0.0
    for photo, scores in zip(dataset.photos, verdicts.label_scores, strict=True):
        (smallest,) = detector.min_sizes(photo.width, photo.height)
        if count := int((model.window.pitch(photo.boxes[scores < threshold]) * model.size < smallest).sum()):
            missed, minimum = missed + count, max(minimum, smallest)
    if missed:
        say(f"Missed {counted(missed, 'label')} below the minimum size (up to {minimum:g} px); try a lower --min-size")


def _check_target(target: Path, data: Path, dataset: "Dataset") -> None:
    """Refuse, before the work starts, a folder that cannot be made, or to replace anything but our own picture."""
    from detector.media.atomic import writing
    from detector.media.signed import check_replaceable

    cure = "choose another folder with --output"
    if dataset.crops and target.resolve().is_relative_to(data.resolve()):
        raise OutputError(f"{target}: it would lie among the crops and be read as one; {cure}")
    if target.exists() and any(target.samefile(photo.path) for photo in dataset.photos):
        raise OutputError(f"{target}: it is one of the labelled photos; {cure}")
    check_replaceable(target)
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
