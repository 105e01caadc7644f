"""`detect train` as a user runs it: time, accuracy and memory, beside dlib's trainer on the same photos.

    python -m benchmarks.training --data FOLDER [--peers PYTHON_OF_PEER_ENV] [--only cars|faces|memory]

Times are from start to exit, on all cores. AP is by the fitted protocol of docs/evaluation.md.
"""

import argparse
import random
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import cv2
import numpy as np

from benchmarks.peers import Peer, peer_command
from detector import Detector
from detector.cores import usable_cores
from detector.image import read_image
from detector.training.dataset import Photo
from detector.training.evaluation import DOUBTFUL, judge, search
from detector.training.labels import read_dataset
from detector.vision.boxes import areas, around, centres, iou, sizes

CAR_SCALES = (1, 0.75, 1.5, 2.5)
FACE_SETS = ("face/wider-photos", "face/wider-sheets", "face/caltech-sheets")  # what the face model learns from
DLIB_SHAPE_IOU = 0.6  # dlib stops on a box that no window of its own, inside the photo, can match
DLIB_TWIN_IOU = 0.4  # and on two boxes that one window would match
DLIB_ROOM = 1.3  # its windows keep clear of the photo's edge

# A child's peak memory counts its parent's too, so commands are started by this small process instead of ours.
LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # peak resident memory


def cost_of(command: list[str]) -> Cost:
    start = time.perf_counter()
    run = subprocess.run([sys.executable, "-c", LAUNCHER, *command], capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{run.stderr[-2000:]}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - start, int(run.stdout) * unit / 1e6)


def train(data: Path, model: Path, steps: int | None, *options: object) -> Cost:
    arguments = ["train", data, "--output", model, *options, *(["--steps", steps] if steps else [])]
    return cost_of([str(Path(sys.executable).with_name("detect")), *map(str, arguments)])


def cars(args: argparse.Namespace, scratch: Path) -> None:
    model, folder = scratch / "car.npz", args.data / "cars"
    cost = train(folder / "positive", model, args.steps, "--negatives", folder / "negative", "--name", "car")
    photos = read_dataset(folder / "test", clip=False).photos[:: args.every]
    print(f"\nCars, from crops: {cost.seconds:.0f} s, {cost.megabytes:.0f} MB\n")
    print("| Photos of `cars/test` scaled by | Car's height | AP | AP, boxes as they are |\n|---|---|---|---|")
    for scale in CAR_SCALES:
        height = scale * np.median(sizes(np.concatenate([photo.boxes for photo in photos]))[:, 1])
        detector = Detector(model, threshold=DOUBTFUL)
        if enlarged := height < detector.models[0].size:
            detector = detector.replace(min_size=height)
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        scaled = (
            cv2.resize(read_image(photo.path), None, fx=scale, fy=scale, interpolation=method) for photo in photos
        )
        found = [(one.xyxy / scale, one.confidence) for one in map(detector.detect, scaled)]
        note = ", with `--min-size`" if enlarged else ""
        fitted, plain = judge(photos, found, fit=True), judge(photos, found)
        print(f"| {scale} | {height:.0f} px{note} | {fitted.ap:.3f} | {plain.ap:.3f} |")


def faces(args: argparse.Namespace, scratch: Path) -> None:
    pool = [photo for photo in read_dataset(args.data / "face/wider-photos").photos if len(photo.boxes)]
    random.Random(0).shuffle(pool)
    test = read_dataset(args.data / "face/fddb-dev", clip=False).photos[:: args.every]
    print("\n| Photos (faces) of `wider-photos` | Trainer | Seconds | Time over ours | Peak MB | AP on `fddb-dev` |")
    print("|---|---|---|---|---|---|")
    for count in args.photos:
        photos, labels, model = pool[:count], scratch / f"faces-{count}.xml", scratch / f"faces-{count}.npz"
        write_imglab(photos, labels)
        ours = train(labels, model, args.steps, "--name", "face")
        runs = {"**detect**": (ours, list(search(Detector(model, threshold=DOUBTFUL), test, usable_cores())))}
        if args.peers:
            runs["dlib"] = dlib_run(photos, test, args, scratch)
        for title, (cost, found) in runs.items():
            ap = judge(test, found, fit=True).ap
            print(
                f"| {count} ({sum(len(photo.boxes) for photo in photos)}) | {title} | {cost.seconds:.0f} "
                f"| {cost.seconds / ours.seconds:.1f}× | {cost.megabytes:.0f} | {ap:.3f} |",
                flush=True,
            )


def dlib_run(photos: Sequence[Photo], test: Sequence[Photo], args: argparse.Namespace, scratch: Path) -> tuple:
    """The cost of dlib's training, and what its model finds in `test`."""
    labels, model = scratch / "dlib.xml", scratch / "dlib.svm"
    write_imglab(of_one_shape(photos), labels)
    cost = cost_of(peer_command(args.peers, "train", labels, model, usable_cores()))
    with Peer("dlib", args.peers, args.data, model) as peer:
        return cost, [(rows[:, :4], rows[:, 4]) for photo in test for rows, _ in peer.timed([photo.path])]


def of_one_shape(photos: Sequence[Photo]) -> list[Photo]:
    """The labels as dlib needs them: all of the median shape. Those that would stop its trainer are ignored."""
    width, height = sizes(np.concatenate([photo.boxes for photo in photos])).T
    shape = np.median(width / height) ** np.array([0.5, -0.5])
    shaped = []
    for photo in photos:
        boxes = around(centres(photo.boxes), np.outer(np.sqrt(areas(photo.boxes)), shape))
        close = iou(boxes, photo.boxes).diagonal() >= DLIB_SHAPE_IOU
        close &= (iou(boxes, boxes) > DLIB_TWIN_IOU).sum(axis=1) == 1
        roomy = around(centres(boxes), DLIB_ROOM * sizes(boxes))
        close &= ((roomy > 0) & (roomy < (photo.width, photo.height) * 2)).all(axis=1)
        shaped.append(replace(photo, boxes=boxes[close], ignored=np.vstack([photo.ignored, photo.boxes[~close]])))
    return shaped


def write_imglab(photos: Sequence[Photo], path: Path) -> None:
    root = ElementTree.Element("dataset")
    images = ElementTree.SubElement(root, "images")
    for photo in photos:
        image = ElementTree.SubElement(images, "image", file=str(photo.path))
        for boxes, flag in ((photo.boxes, {}), (photo.ignored, {"ignore": "1"})):
            for row in np.rint(np.hstack([boxes[:, :2], sizes(boxes)])).astype(int):
                sides = dict(zip(("left", "top", "width", "height"), map(str, row), strict=True))
                ElementTree.SubElement(image, "box", sides | flag)
    ElementTree.ElementTree(root).write(path)


def memory(args: argparse.Namespace, scratch: Path) -> None:
    """Ten times the data is each photo under ten names, which the trainer cannot tell from ten photos."""
    photos = [photo for name in FACE_SETS for photo in read_dataset(args.data / name).photos[:: args.every]]
    print("\n| Face data | Photos | Faces | Peak MB | Seconds |\n|---|---|---|---|---|")
    for times in (1, 10):
        folder = scratch / f"{times}x"
        folder.mkdir()
        copies = [replace(photo, path=folder / f"{n}{photo.path.suffix}") for n, photo in enumerate(photos * times)]
        for copy, photo in zip(copies, photos * times, strict=True):
            copy.path.symlink_to(photo.path)
        write_imglab(copies, folder / "labels.xml")
        cost = train(folder / "labels.xml", scratch / f"{times}x.npz", args.steps or args.memory_steps)
        boxes = sum(len(photo.boxes) for photo in copies)
        print(f"| {times}× | {len(copies):,} | {boxes:,} | {cost.megabytes:.0f} | {cost.seconds:.0f} |", flush=True)


def main() -> None:
    parts = {"cars": cars, "faces": faces, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="laid out as docs/data.md says")
    parser.add_argument("--peers", help="the Python of the peers' environment; without it, dlib is left out")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--photos", type=int, nargs="+", default=(30, 200), help="how many photos to learn faces from")
    parser.add_argument("--memory-steps", type=int, default=500, help="the memory runs need no finished model")
    parser.add_argument("--steps", type=int, help="shorten every training, for a quick try")
    parser.add_argument("--every", type=int, default=1, help="use every N-th test photo and memory photo")
    args = parser.parse_args()
    for name in [args.only] if args.only else parts:
        with TemporaryDirectory() as scratch:
            parts[name](args, Path(scratch))


if __name__ == "__main__":
    main()
