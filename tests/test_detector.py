"""`Detector` on real photos, by symmetries that any good model has."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from detector import Detector
from detector.errors import UsageError
from detector.image import read_image
from detector.vision import scan
from detector.vision.boxes import iou, sizes

FACE = np.array([[178, 62, 272, 178.0]])  # the astronaut's, read off the picture


@pytest.fixture(scope="module")
def photo(samples):
    return read_image(samples / "astronaut.jpg")


def same(a, b):
    return all(np.array_equal(getattr(a, key), getattr(b, key)) for key in ("xyxy", "confidence", "class_id"))


def test_it_finds_the_face_and_nothing_in_a_cup_of_coffee(photo, samples):
    found = Detector().detect(photo)
    assert len(found) == 1 and found.names[found.class_id[0]] == "face"
    assert iou(found.xyxy, FACE) > 0.7
    assert len(Detector("face", "person").detect(samples / "coffee.jpg")) == 0


@pytest.mark.parametrize("seed", range(12))
def test_boxes_follow_a_shifted_rescaled_or_mirrored_photo(photo, seed):
    rng = np.random.default_rng(seed)
    scale, (x, y) = np.exp(rng.uniform(-1.1, 1)), rng.integers(0, 50, 2)
    moved = cv2.resize(photo[y:, x:], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    expected = (Detector().detect(photo).xyxy - [x, y, x, y]) * scale
    if seed % 2:
        moved, expected = moved[:, ::-1], expected[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [moved.shape[1], 0] * 2
    assert iou(Detector().detect(moved).xyxy[:1], expected) > 0.8


@pytest.mark.parametrize("window", [np.s_[62:178, 178:272], np.s_[:300, 195:], np.s_[85:, :]])
def test_a_close_up_or_cut_face_is_found_and_clipped(photo, window):
    piece = photo[window]
    boxes = Detector().detect(piece).xyxy
    assert len(boxes) == 1 and boxes.min() >= 0 and (boxes[0, 2:] <= piece.shape[1::-1]).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 1), (12, 12), (20, 40000), (300, 400)])
def test_tiny_flat_and_noisy_images_hold_nothing(shape):
    detector = Detector("face", "person")
    for image in (np.full(shape, 77, np.uint8), np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)):
        found = detector.detect(image)
        assert found.xyxy.shape == (0, 4) and found.confidence.shape == found.class_id.shape == (0,)


def test_a_lower_threshold_only_adds_boxes(photo):
    every = Detector("face", "person", threshold=0).detect(photo)
    some = Detector("face", "person", threshold=0.5).detect(photo)
    assert len(every) > len(some) and same(every[every.confidence >= 0.5], some)


def test_two_models_find_what_each_finds_alone(photo):
    tall = np.vstack([photo, photo[::-1]])  # more than one band
    both = Detector("face", "person", threshold=0).detect(tall)
    for index, name in enumerate(both.names):
        assert np.array_equal(both.xyxy[both.class_id == index], Detector(name, threshold=0).detect(tall).xyxy)


def test_bands_and_threads_change_nothing(photo, monkeypatch):
    crowd = np.tile(cv2.resize(photo[:256, 100:356], (128, 128)), (7, 7, 1))
    alone = Detector(threshold=0, workers=1).detect(crowd)
    assert (alone.confidence > 0.5).sum() == 49
    monkeypatch.setattr(scan, "BAND", 7)
    assert same(Detector(threshold=0, workers=3).detect(crowd), alone)


def test_sizes_bound_the_boxes_and_a_small_minimum_enlarges(photo):
    assert [len(Detector(**bound).detect(photo)) for bound in ({"min_size": 90}, {"max_size": 150})] == [1, 1]
    assert [len(Detector(**bound).detect(photo)) for bound in ({"min_size": 150}, {"max_size": 80})] == [0, 0]
    small = cv2.resize(photo, None, fx=0.1, fy=0.1, interpolation=cv2.INTER_AREA)
    assert len(Detector().detect(small)) == 0
    assert iou(Detector(min_size=8).detect(small).xyxy, FACE * 0.1) > 0.5


def test_camera_sized_photos_skip_tiny_faces_unless_asked(photo):
    large = np.zeros((3000, 4400, 3), np.uint8)
    large[:1024, :1024] = cv2.resize(photo, (1024, 1024))
    large[2000:2200, 2000:2200] = cv2.resize(photo, (200, 200), interpolation=cv2.INTER_AREA)
    assert Detector().min_sizes(4400, 3000) == (4 * Detector().models[0].size,)
    assert iou(Detector().detect(large).xyxy, 2 * FACE) > 0.7
    assert len(Detector(min_size=0).detect(large)) == 2
    assert sizes(Detector(max_size=80).detect(large).xyxy)[:, 1] == pytest.approx([45], abs=8)


def test_a_detector_can_be_pickled_and_shared_between_threads(photo):
    detector = Detector("face", "person", threshold=0.01)
    expected = detector.detect(photo)
    copy = pickle.loads(pickle.dumps(detector))
    assert copy.fingerprint == detector.fingerprint != detector.replace(iou=0.9).fingerprint
    with ThreadPoolExecutor(4) as pool:
        assert all(same(found, expected) for found in pool.map(copy.detect, [photo] * 12))


@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 50},
        {"threshold": float("nan")},
        {"threshold": "high"},
        {"threshold": [0.1, 0.2]},
        {"iou": -1},
        {"min_size": 1},
        {"min_size": 100, "max_size": 50},
        {"max_size": 0},
        {"workers": 0},
    ],
)
def test_senseless_settings_are_refused(settings):
    with pytest.raises(UsageError):
        Detector(**settings)


def test_detections_can_be_taken_one_at_a_time(photo):
    found = Detector(threshold=0).detect(np.hstack([photo, photo]))
    assert len(found) > 1 and [one.xyxy.tolist() for one in found] == [[box] for box in found.xyxy.tolist()]


def test_detection_imports_no_training_plotting_video_or_command_line():
    code = "import sys, numpy, detector; detector.Detector().detect(numpy.eye(99, dtype='u1')); print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "detector.vision.scan" in loaded
    assert not loaded & {"detector.training", "detector.cli", "detector.media", "matplotlib", "av", "typer", "rich"}
