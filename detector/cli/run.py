"""`detect SOURCE...`: its options, and the checks that come before any work."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from detector.cli.console import out, say
from detector.cli.startup import starting
from detector.cores import usable_cores
from detector.errors import DetectError, UsageError
from detector.media.address import is_live, public_name

if TYPE_CHECKING:
    from detector.detect import Detector

PICTURES = "detections"
BLUR_DOUBT = 0.3  # of a model's default threshold: a missed face costs more than a blurred patch of wall


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        out(f"detect {version('detect')}")
        raise typer.Exit


def run(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE",
            help="Photos, videos, folders, patterns; - for paths on standard input; webcam, webcam:1 or a URL.",
        ),
    ],
    model: Annotated[
        list[str] | None,
        Option("--model", "-m", metavar="MODEL", help="face (the default), person or a file. Repeats."),
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="0..1", help="The lowest confidence to keep. Default: the model's own.")
    ] = None,
    min_size: Annotated[
        float | None,
        Option(
            metavar="PIXELS", help="The smallest object's height; 0 searches the full-size photo. Default: by its size."
        ),
    ] = None,
    max_size: Annotated[float | None, Option(metavar="PIXELS", help="The largest object's height.")] = None,
    iou: Annotated[
        float | None, Option(metavar="0..1", help="The overlap at which a box suppresses a weaker one.")
    ] = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="PATH", help=f"A folder, or a file for one source. Default: {PICTURES}/."),
    ] = None,
    no_draw: Annotated[bool, Option("--no-draw", help="Write no pictures, and open no window.")] = False,
    blur: Annotated[bool, Option("--blur", help="Hide each detection, doubtful and small ones too.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each photo or frame.")] = False,
    results: Annotated[
        Path | None, Option(metavar="FILE", help="Write all results to a .jsonl, .csv or .json (COCO) file.")
    ] = None,
    labels: Annotated[Path | None, Option(metavar="FOLDER", help="Write YOLO label files.")] = None,
    crops: Annotated[Path | None, Option(metavar="FOLDER", help="Save each detection as a picture.")] = None,
    no_track: Annotated[bool, Option("--no-track", help="In video, give raw detections and no tracks.")] = False,
    resume: Annotated[bool, Option("--resume", help="Skip what an earlier run of this command finished.")] = False,
    workers: Annotated[int | None, Option(metavar="N", help="Cores to use. Default: all.")] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Send photos to this Dask scheduler.")] = None,
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find faces, people or your own object in photos, folders, videos and live cameras."""
    live = next(filter(is_live, sources), None)
    _refuse(
        (workers is not None and workers < 1, "--workers must be 1 or more"),
        (output == "", "--output is empty; name a folder or a file"),
        (blur and crops, "--crops would save what --blur hides; run them one at a time"),
        (no_draw and not live and blur, "--blur with --no-draw would write nothing blurred; leave one out"),
        (no_draw and not live and output, "--output names a place for pictures, and --no-draw writes none"),
        (resume and no_draw and not (results or labels or crops), "--resume needs an output, such as --results"),
        (live and len(sources) > 1, f"{public_name(live or '')} is live, and must be the only source"),
        (live and (labels or crops or resume or cluster), "--labels, --crops, --resume and --cluster need files"),
    )  # fmt: skip
    settings = {"threshold": threshold, "min_size": min_size, "max_size": max_size, "iou": iou, "workers": workers}
    with starting():
        from detector.cli.report import Report
        from detector.jobs.batch import Batch
        from detector.jobs.outputs import Outputs
        from detector.jobs.plan import Plan

        detector = _detector(model or ["face"], blur, settings)
    if live:
        _run_live(live, detector, results, output=output and Path(output), blur=blur, track=not no_track,
                  json_lines=as_json, window=not no_draw)  # fmt: skip
        return

    folder, name = (None, None) if no_draw else _destination(output or PICTURES)
    outputs = Outputs(folder, name, labels, crops, results, blur, not no_track)
    with closing(Plan(sources, outputs, _listed_paths())) as plan:
        if not Report(Batch(plan, detector, outputs, workers or usable_cores(), cluster, resume), as_json).run():
            raise typer.Exit(1)


def _refuse(*faults: tuple[object, str]) -> None:
    for present, message in faults:
        if present:
            raise UsageError(message)


def _detector(models: list[str], blur: bool, settings: dict[str, Any]) -> "Detector":
    from detector.detect import Detector

    detector = Detector(*dict.fromkeys(models), **settings)
    if not blur:
        return detector
    if settings["threshold"] is None:
        detector = detector.replace(threshold=[BLUR_DOUBT * model.threshold for model in detector.models])
    asked = settings["min_size"] or float("inf")
    if settings["min_size"] and any(asked > model.size for model in detector.models):
        say("With --blur the search starts from the model's smallest size; --min-size can only lower that.")
    return detector.replace(min_size=[asked if asked < model.size else 0 for model in detector.models])


def _destination(output: str) -> tuple[Path, str | None]:
    """The folder for pictures, and the exact name if `output` is a file's."""
    from detector.image import PHOTO_SUFFIXES
    from detector.media.results import RESULTS_SUFFIXES
    from detector.media.video import VIDEO_SUFFIXES

    path = Path(output)
    suffix = "" if output.endswith(("/", os.sep)) or path.is_dir() else path.suffix.lower()
    if suffix in RESULTS_SUFFIXES:
        raise UsageError(f"--output is for pictures; to save the detections, give --results {output}")
    return (path.parent, path.name) if suffix in PHOTO_SUFFIXES | VIDEO_SUFFIXES else (path, None)


def _listed_paths() -> Iterator[str]:
    if sys.stdin.isatty():
        say("Type one path on each line, and end the list with Ctrl-D.")
    for line in sys.stdin.buffer:
        if b"\0" in line:
            raise UsageError("standard input is not a list of paths, one on each line")
        if path := os.fsdecode(line).removeprefix("\ufeff").rstrip("\r\n"):
            yield path


def _run_live(source: str, detector: "Detector", results: Path | None, **options: Any) -> None:
    from detector.cli.live import run_live
    from detector.jobs.frames import FrameResult
    from detector.media.records import record
    from detector.media.results import open_results

    with ExitStack() as stack:
        write = stack.enter_context(open_results(results, detector.names)) if results else None
        begun = False

        def save(frame: FrameResult) -> None:
            nonlocal begun
            begun = True
            if write:
                write(record(public_name(source), frame.width, frame.height, frame.detections, frame.frame, frame.time))

        try:
            run_live(source, detector, on_result=save, **options)
        except (KeyboardInterrupt, BrokenPipeError, DetectError):
            if begun:  # a live run cannot be repeated, so its results are kept however it ends
                stack.close()
            raise
