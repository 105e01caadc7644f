"""Our accuracy and speed beside the peers', on one thread, in one run.

    python -m benchmarks.compare --data FOLDER --peers PYTHON_OF_PEER_ENV [--every N] [--only face|person]

The detectors take turns on small batches of photos, so that a busy moment of the machine slows them all. Our time
is that of the default settings; our accuracy is that of the same settings with the threshold at 0.01.
"""

import argparse
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits

from benchmarks.peers import TITLES, Peer, timed
from detector import Detector
from detector.image import read_image
from detector.training.dataset import Photo
from detector.training.evaluation import DOUBTFUL, Found, judge
from detector.training.labels import read_dataset

BATCH = 8  # photos in a turn: enough for each detector to work with warm caches


@dataclass(frozen=True)
class Task:
    folder: str
    peers: tuple[str, ...]
    upright: bool


TASKS = {
    "face": Task("face/fddb-dev", ("yunet", "dlib", "haar"), upright=False),
    "person": Task("person/inria-test", ("hog",), upright=True),
}


@dataclass
class Run:
    found: list[Found] = field(default_factory=list)
    seconds: float = 0.0


def race(detector: Detector, peers: list[Peer], photos: tuple[Photo, ...]) -> dict[str, Run]:
    """Ours first, then each peer's."""
    doubting = detector.replace(threshold=DOUBTFUL)
    ours = Run()
    runs = {"**detect**": ours} | {TITLES[peer.name]: Run() for peer in peers}
    detector.detect(photos[0].path)  # nobody is timed while loading or compiling
    for peer in peers:
        peer.timed([photos[0].path])
    for start in range(0, len(photos), BATCH):
        paths = [photo.path for photo in photos[start : start + BATCH]]
        batch = list(map(read_image, paths))
        ours.seconds += sum(seconds for _, seconds in timed(detector.detect, batch))
        ours.found += [(found.xyxy, found.confidence) for found in map(doubting.detect, batch)]
        for peer in peers:
            for rows, seconds in peer.timed(paths):
                runs[TITLES[peer.name]].found.append((rows[:, :4], rows[:, 4]))
                runs[TITLES[peer.name]].seconds += seconds
    return runs


def report(task: Task, photos: tuple[Photo, ...], runs: dict[str, Run], threshold: float) -> None:
    ours = next(iter(runs.values()))
    print(f"\n`{task.folder}`: {len(photos)} photos, {sum(len(photo.boxes) for photo in photos)} labels\n")
    print("| Detector | AP | Recall at 0.1 false/photo | Log-average miss rate | ms per photo | Time over ours |")
    print("|---|---|---|---|---|---|")
    for title, run in runs.items():
        verdicts = judge(photos, run.found, fit=True, upright=task.upright)
        print(
            f"| {title} | {verdicts.ap:.3f} | {verdicts.recall_at(0.1):.3f} | {verdicts.miss_rate:.3f} "
            f"| {1000 * run.seconds / len(photos):.1f} | {run.seconds / ours.seconds:.1f}× |"
        )
    tally = judge(photos, ours.found, fit=True, upright=task.upright).at(threshold)
    print(
        f"\nAt our default threshold of {threshold:.2f}: recall {tally.recall:.3f}, "
        f"{tally.false_per_photo:.3f} false boxes per photo."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="laid out as docs/data.md says")
    parser.add_argument("--peers", help="the Python of the peers' environment; without it, only we are measured")
    parser.add_argument("--every", type=int, default=1, help="use every N-th photo")
    parser.add_argument("--only", choices=TASKS)
    parser.add_argument("--model", help="with --only: a model file in place of the bundled one")
    args = parser.parse_args()
    if args.model and not args.only:
        parser.error("--model needs --only")
    cv2.setNumThreads(1)
    for name in [args.only] if args.only else TASKS:
        task, detector = TASKS[name], Detector(args.model or name, workers=1)
        photos = read_dataset(args.data / task.folder, clip=False).photos[:: args.every]
        with threadpool_limits(1), ExitStack() as stack:
            peers = [stack.enter_context(Peer(peer, args.peers, args.data)) for peer in task.peers if args.peers]
            report(task, photos, race(detector, peers, photos), detector.thresholds[0])


if __name__ == "__main__":
    main()
