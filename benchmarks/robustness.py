"""Where the bundled models fail: recall at the default threshold, on photos that they were never trained on.

    python -m benchmarks.robustness --data FOLDER [--every N] [--only face|person]

Boxes are judged by the fitted protocol of docs/evaluation.md. The photos are those that each model's recipe holds
back, on which it also chooses the default threshold.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from detector import Detector
from detector.cores import usable_cores
from detector.image import read_image
from detector.training.dataset import Photo
from detector.training.evaluation import DOUBTFUL, Verdicts, judge, search
from detector.vision.boxes import around, centres, intersection, iou, sizes

FACE_HEIGHTS = (0, 32, 48, 96, np.inf)  # px
PERSON_HEIGHTS = (0, 64, 96, np.inf)
DARKNESS = 0.2  # of the brightness that is left
SENSOR_NOISE = 2  # grey levels, added to the darkened photo
BLUR = 2  # px, the Gaussian's sigma
JPEG_QUALITY = 10
TILT = 30  # degrees

Change = Callable[[np.ndarray, Photo], tuple[np.ndarray, Photo]]


def darkened(pixels: np.ndarray, photo: Photo) -> tuple[np.ndarray, Photo]:
    noise = np.random.default_rng(0).normal(0, SENSOR_NOISE, pixels.shape)
    return np.rint(DARKNESS * pixels + noise).clip(0, 255).astype(np.uint8), photo


def blurred(pixels: np.ndarray, photo: Photo) -> tuple[np.ndarray, Photo]:
    return cv2.GaussianBlur(pixels, (0, 0), BLUR), photo


def compressed(pixels: np.ndarray, photo: Photo) -> tuple[np.ndarray, Photo]:
    _, content = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return cv2.imdecode(content, cv2.IMREAD_COLOR), photo


def greyed(pixels: np.ndarray, photo: Photo) -> tuple[np.ndarray, Photo]:
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), photo


def tilted(degrees: float) -> Change:
    """Turn the photo on a canvas that holds all of it. A label keeps its size, and its centre turns along."""

    def change(pixels: np.ndarray, photo: Photo) -> tuple[np.ndarray, Photo]:
        size = np.array([photo.width, photo.height])
        turn = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
        canvas = np.ceil(np.abs(turn) @ size).astype(int)
        shift = (canvas - turn @ size) / 2
        turned = cv2.warpAffine(pixels, np.column_stack([turn, shift]), canvas.tolist(), borderValue=(128,) * 3)
        boxes, ignored = (around(centres(b) @ turn.T + shift, sizes(b)) for b in (photo.boxes, photo.ignored))
        return turned, replace(photo, width=canvas[0], height=canvas[1], boxes=boxes, ignored=ignored)

    return change


CHANGES: dict[str, Change] = {
    f"Dark: {DARKNESS:.0%} brightness, with noise": darkened,
    f"Blurred: sigma {BLUR} px": blurred,
    f"JPEG quality {JPEG_QUALITY}": compressed,
    "Grey": greyed,
    f"Tilted {TILT}° left": tilted(TILT),
    f"Tilted {TILT}° right": tilted(-TILT),
}


class Table:
    """Rows of recall, all at one model's default threshold."""

    def __init__(self, title: str, detector: Detector, upright: bool) -> None:
        self.threshold, self.upright = detector.thresholds[0], upright
        self.detector = detector.replace(threshold=DOUBTFUL)
        print(f"\n| {title}, threshold {self.threshold:.2f} | Labels | Recall | False boxes per photo | AP |")
        print("|---|---|---|---|---|")

    def whole(self, title: str, photos: Sequence[Photo], change: Change | None = None) -> Verdicts:
        if change:
            changed = (change(read_image(photo.path), photo) for photo in photos)
            photos, detections = zip(*((photo, self.detector.detect(pixels)) for pixels, photo in changed), strict=True)
            found = [(one.xyxy, one.confidence) for one in detections]
        else:
            found = list(search(self.detector, photos, usable_cores()))
        verdicts = judge(photos, found, fit=True, upright=self.upright)
        tally = verdicts.at(self.threshold)
        print(f"| {title} | {verdicts.labels} | {tally.recall:.3f} | {tally.false_per_photo:.2f} | {verdicts.ap:.3f} |")
        return verdicts

    def part(self, title: str, verdicts: Verdicts, chosen: np.ndarray) -> None:
        """The recall among the labels that the mask `chosen` picks."""
        if chosen.any():
            recall = (np.concatenate(verdicts.label_scores)[chosen] >= self.threshold).mean()
            print(f"| {title} | {chosen.sum()} | {recall:.3f} | | |")

    def by_height(self, verdicts: Verdicts, photos: Sequence[Photo], edges: Sequence[float]) -> None:
        heights = np.concatenate([sizes(photo.boxes)[:, 1] for photo in photos])
        for low, high in pairwise(edges):
            title = f"Under {high} px" if not low else f"{low} px or more" if high == np.inf else f"{low} to {high} px"
            self.part(title, verdicts, (low <= heights) & (heights < high))


def faces(detector: Detector, photos: Sequence[Photo], folder: Path) -> None:
    table = Table("Faces of `wider-photos`", detector, upright=False)
    verdicts = table.whole("All", photos)
    table.by_height(verdicts, photos, FACE_HEIGHTS)
    rows = annotations(photos, folder)
    for field, titles in (("atypical_pose", ("Typical pose", "Atypical pose")), ("occluded", ("Clear", "Occluded"))):
        marked = np.array([bool(row[field]) for row in rows])
        table.part(titles[0], verdicts, ~marked)
        table.part(titles[1], verdicts, marked)
    for title, change in CHANGES.items():
        table.whole(title, photos, change)


def annotations(photos: Sequence[Photo], folder: Path) -> list[dict]:
    """The COCO record behind each label, for the attributes that a Photo does not carry."""
    document = json.loads((folder / "annotations.json").read_bytes())
    ids = {image["file_name"]: image["id"] for image in document["images"]}
    by_image: dict[int, list[dict]] = {}
    for row in document["annotations"]:
        by_image.setdefault(row["image_id"], []).append(row)
    records = []
    for photo in photos:
        if len(photo.boxes):
            rows = by_image[ids[photo.path.name]]
            corner, size = np.hsplit(np.array([row["bbox"] for row in rows]), 2)
            records += [rows[best] for best in iou(photo.boxes, np.hstack([corner, corner + size])).argmax(axis=1)]
    return records


def people(detector: Detector, photos: Sequence[Photo], folder: Path) -> None:
    table = Table("People of `street-train`", detector, upright=True)
    verdicts = table.whole("All", photos)
    for title, prefix in (("Seen from a car", "caltech"), ("Seen by CCTV", "pets")):
        if view := [photo for photo in photos if photo.path.name.startswith(prefix)]:
            table.whole(title, view)
    table.by_height(verdicts, photos, PERSON_HEIGHTS)
    touching = np.concatenate([(intersection(photo.boxes, photo.boxes) > 0).sum(axis=1) > 1 for photo in photos])
    table.part("Apart", verdicts, ~touching)
    table.part("Side by side: the boxes overlap", verdicts, touching)


def empty_scenes(detector: Detector, photos: Sequence[Photo]) -> None:
    alarms = sum(len(scores) > 0 for _, scores in search(detector, photos, usable_cores()))
    print(f"\nA false {detector.names[0]} on {alarms} of {len(photos)} held-back scenes ({alarms / len(photos):.1%}).")


def main() -> None:
    parts = {"face": (faces, "face/wider-photos"), "person": (people, "person/street-train")}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="laid out as docs/data.md says")
    parser.add_argument("--every", type=int, default=1, help="use every N-th photo")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--model", help="with --only: a model file from the same recipe, in place of the bundled one")
    args = parser.parse_args()
    if args.model and not args.only:
        parser.error("--model needs --only")
    for name in [args.only] if args.only else parts:
        held_back = import_module(f"models.{name}_recipe").corpus(args.data).held_back
        detector, (measure, folder) = Detector(args.model or name), parts[name]
        measure(detector, within(held_back, args.data / folder)[:: args.every], args.data / folder)
        empty_scenes(detector, within(held_back, args.data / "backgrounds")[:: args.every])


def within(photos: Sequence[Photo], folder: Path) -> list[Photo]:
    if chosen := [photo for photo in photos if photo.path.resolve().is_relative_to(folder.resolve())]:
        return chosen
    raise SystemExit(f"The recipe holds back no photo of {folder}.")


if __name__ == "__main__":
    main()
