"""What the bundled models' recipes share: their command line, and the split of the backgrounds."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import cv2

from detector.cli.console import out, progress
from detector.cli.info import figure_lines
from detector.media.model_file import save_model
from detector.training.corpus import Corpus, split
from detector.training.labels import read_backgrounds
from detector.training.plan import Plan
from detector.training.trainer import train

SPLIT_SEED = 0  # apart from a plan's seed, so that every rebuild is judged on the same photos


def backgrounds(data: Path) -> Corpus:
    return split(read_backgrounds(data / "backgrounds"), SPLIT_SEED)


def build(plan: Plan, corpus: Callable[[Path], Corpus]) -> None:
    parser = argparse.ArgumentParser(description=f"Rebuild the bundled {plan.name} model.")
    parser.add_argument("--data", type=Path, required=True, help="the data sets, laid out as docs/data.md says")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name(f"{plan.name}.npz"))
    parser.add_argument("--workers", type=int, help="threads; by default one per core")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    start = time.monotonic()
    model = train(corpus(arguments.data), plan, arguments.workers, progress)
    save_model(model, arguments.output)
    minutes, cpu_minutes = (time.monotonic() - start) / 60, time.process_time() / 60
    out(f"Wrote {arguments.output} in {minutes:.0f} minutes ({cpu_minutes:.0f} of CPU).")
    for line in figure_lines(model):
        out(line)
