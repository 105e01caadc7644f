"""The detectors that we compare with, and a way to run them in their own environment.

OpenCV 5 has neither cascades nor HOG, so the peers need a second environment:

    python -m venv peers && peers/bin/pip install "opencv-python-headless==4.14.*" dlib-bin

This file imports nothing else of the project. Run as a script there, it answers the requests of `Peer`.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import cv2
import numpy as np

Finder = Callable[[np.ndarray], np.ndarray]  # BGR pixels to (n, 5) rows of x1, y1, x2, y2, score


def haar(data: Path) -> Finder:
    """OpenCV's most accurate frontal cascade. The score is the number of raw windows behind a box."""
    cascade = cv2.CascadeClassifier(str(Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")))

    def find(bgr: np.ndarray) -> np.ndarray:
        return _rows(*cascade.detectMultiScale2(_grey(bgr), scaleFactor=1.1, minNeighbors=1, minSize=(24, 24)))

    return find


def dlib(data: Path, trained: str | None = None) -> Finder:
    """dlib's five HOG templates for faces, or a `trained` file's one. The photo is doubled, for small faces."""
    from dlib import fhog_object_detector, get_frontal_face_detector

    templates = fhog_object_detector(trained) if trained else get_frontal_face_detector()

    def find(bgr: np.ndarray) -> np.ndarray:
        boxes, scores, _ = templates.run(_grey(bgr), 1, -1.0)
        return _rows([(box.left(), box.top(), box.width(), box.height()) for box in boxes], scores)

    return find


def yunet(data: Path) -> Finder:
    """OpenCV's FaceDetectorYN, on the photo at its own size."""
    weights = Path(data, "peers", "yunet_n_640_640.onnx")
    network = cv2.FaceDetectorYN.create(str(weights), "", (320, 320), score_threshold=0.1)

    def find(bgr: np.ndarray) -> np.ndarray:
        network.setInputSize((bgr.shape[1], bgr.shape[0]))
        _, faces = network.detect(bgr)
        return np.empty((0, 5)) if faces is None else _rows(faces[:, :4], faces[:, 14])

    return find


def hog(data: Path) -> Finder:
    """OpenCV's people detector after Dalal and Triggs. Its windows are trimmed to the person, then suppressed."""
    people = cv2.HOGDescriptor()
    people.setSVMDetector(cv2.HOGDescriptor_getDefaultPeopleDetector())

    def find(bgr: np.ndarray) -> np.ndarray:
        windows, margins = people.detectMultiScale(
            bgr, hitThreshold=-0.5, winStride=(8, 8), padding=(16, 16), scale=1.05, groupThreshold=0
        )
        corner, size = np.hsplit(np.reshape(windows, (-1, 4)), 2)
        trimmed = np.hstack([corner + size * (0.2, 0.125), size * (0.6, 0.75)])
        scores = np.ravel(margins) + 1  # suppression drops scores below zero
        kept = np.array(cv2.dnn.NMSBoxes(trimmed.tolist(), scores.tolist(), 0, 0.3), int)
        return _rows(trimmed[kept], scores[kept])

    return find


PEERS: dict[str, Callable[..., Finder]] = {"haar": haar, "dlib": dlib, "yunet": yunet, "hog": hog}
TITLES = {"haar": "OpenCV Haar", "dlib": "dlib HOG", "yunet": "YuNet", "hog": "OpenCV HOG"}


def train_dlib(labels: str, output: str, threads: str) -> None:
    """dlib's trainer on an imglab file, set as in dlib's own example: mirrored copies and C = 5.

    With its default window of 80 px it would enlarge our photos fourfold to reach their smallest faces, and take
    far longer. A window of 52 px needs them only doubled.
    """
    from dlib import simple_object_detector_training_options, train_simple_object_detector

    options = simple_object_detector_training_options()
    options.add_left_right_image_flips, options.C, options.num_threads = True, 5, int(threads)
    options.detection_window_size, options.upsample_limit = 52 * 52, 1
    train_simple_object_detector(labels, output, options)


def _grey(bgr: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)


def _rows(xywh: object, scores: object) -> np.ndarray:
    corner, size = np.hsplit(np.array(xywh, float).reshape(-1, 4), 2)
    return np.column_stack([corner, corner + size, np.ravel(scores)])


def peer_command(python: str | Path, *arguments: object) -> list[str]:
    """Runs this file in the peers' environment. With -P, the files beside it hide no module."""
    return [str(python), "-P", __file__, *map(str, arguments)]


class Peer:
    """One peer on one thread, in a process of the Python `python`. It sleeps between requests."""

    def __init__(self, name: str, python: str | Path, data: Path, *settings: object) -> None:
        self.name = name
        command = peer_command(python, "serve", name, data, *settings)
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def timed(self, paths: list[Path]) -> list[tuple[np.ndarray, float]]:
        """Each photo's (n, 5) rows, and the seconds that finding them took once it was decoded."""
        print(json.dumps(list(map(str, paths))), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise SystemExit(f"The peer {self.name} stopped. Does its environment have OpenCV 4 and dlib?")
        return [(np.reshape(rows, (-1, 5)), seconds) for rows, seconds in json.loads(answer)]


def timed(find: Callable[[np.ndarray], object], photos: list[np.ndarray]) -> list[tuple[object, float]]:
    """What `find` gives for each photo, and its seconds. We and the peers are timed by this same loop."""
    results = []
    for pixels in photos:
        start = time.perf_counter()
        results.append((find(pixels), time.perf_counter() - start))
    return results


def _serve(name: str, data: str, *settings: str) -> None:
    cv2.setNumThreads(1)
    find = PEERS[name](Path(data), *settings)
    for request in sys.stdin:
        results = timed(find, [cv2.imread(path) for path in json.loads(request)])
        print(json.dumps([(rows.tolist(), seconds) for rows, seconds in results]), flush=True)


if __name__ == "__main__":
    {"serve": _serve, "train": train_dlib}[sys.argv[1]](*sys.argv[2:])
