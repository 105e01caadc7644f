"""The paper's cones as detectors, beside the polyhedral cone: accuracy on faces and cars, and time.

    python -m benchmarks.cones --data FOLDER

AP is by the fitted protocol of docs/evaluation.md. Times are of one thread, on test photos resized to 640×480.
"""

import argparse
import time
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits

from detector import Detector
from detector.image import read_image
from detector.model import load_model
from detector.training.evaluation import DOUBTFUL, judge, search
from detector.training.labels import read_backgrounds, read_dataset
from detector.training.one_class import CONES
from detector.training.trainer import train_on

SETS = {"faces": ("face/caltech-sheets", "face/fddb-dev"), "cars": ("cars/positive", "cars/test")}
TIMED = 10  # photos


def trained(task, cone, examples, data):
    """The polyhedral model for faces is the bundled one; for cars it learns from the negatives too."""
    if cone != "polyhedral":
        return train_on(examples, cone=cone)
    return load_model("face") if task == "faces" else train_on(examples, read_backgrounds(data / "cars/negative"))


def row(model, photos):
    detector = Detector(model, threshold=DOUBTFUL, workers=1)
    verdicts = judge(photos, list(search(detector, photos)), fit=True)
    tally = verdicts.at(model.threshold)
    pictures = [cv2.resize(read_image(photo.path), (640, 480)) for photo in photos[:TIMED]]
    start = time.perf_counter()
    for picture in pictures:
        detector.detect(picture)
    milliseconds = 1000 * (time.perf_counter() - start) / len(pictures)
    return f"{verdicts.ap:.3f} | {tally.recall:.2f} | {tally.precision:.2f} | {milliseconds:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--only", choices=SETS, help="one of the two objects")
    parser.add_argument("--cone", choices=[*CONES, "polyhedral"], action="append", help="only this cone; repeats")
    parser.add_argument("--every", type=int, default=1, help="test on every Nth photo")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    print("| Test set | Cone | AP | Recall at the default threshold | Precision | ms, 640×480 |")
    print("|---|---|---|---|---|---|")
    for task in [options.only] if options.only else SETS:
        source, test = SETS[task]
        examples = read_dataset(options.data / source)
        photos = read_dataset(options.data / test, clip=False).photos[:: options.every]
        for cone in options.cone or [*CONES, "polyhedral"]:
            model = trained(task, cone, examples, options.data)
            with threadpool_limits(1):
                print(f"| `{test}` | {cone} | {row(model, photos)} |", flush=True)


if __name__ == "__main__":
    main()
