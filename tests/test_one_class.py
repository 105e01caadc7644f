"""The paper's cones as detectors: trained on drawn signs, and checked against slow, obvious arithmetic."""

import io
import json
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import uniform_filter

from detector import Detector
from detector.cones.principal import projected_angle
from detector.errors import DataError, ModelError, UsageError
from detector.model import flattened, load_model, write_model
from detector.training import one_class
from detector.training.dataset import Dataset, Photo
from detector.training.first_fit import window_vectors
from detector.training.trainer import train_on
from detector.vision.angle_look import CONTEXT, contrasts
from detector.vision.histograms import histograms

BOXES = [(20, 30, 60, 70), (150, 60, 230, 140)]


def scene(seed, boxes, shape=(180, 260)):
    """A ring with a cross in each box, on blotches."""
    rng = np.random.default_rng(seed)
    pixels = cv2.resize(rng.integers(90, 200, (12, 16, 3), np.uint8), shape[::-1], interpolation=cv2.INTER_CUBIC)
    for x1, y1, x2, y2 in boxes:
        centre, size = ((x1 + x2) // 2, (y1 + y2) // 2), x2 - x1
        cv2.circle(pixels, centre, round(size * rng.uniform(0.38, 0.43)), (20, 20, 20), size // 10, cv2.LINE_AA)
        cv2.drawMarker(pixels, centre, (250, 250, 250), cv2.MARKER_TILTED_CROSS, size // 3, size // 12)
    return pixels


def dataset(folder, pictures, boxes):
    photos = []
    for index, pixels in enumerate(pictures):
        cv2.imwrite(path := folder / f"{index}.png", pixels)
        photos.append(Photo(path, *pixels.shape[1::-1], np.array(boxes, float), np.empty((0, 4))))
    return Dataset("sign", tuple(photos))


@pytest.fixture(scope="module", autouse=True)
def few_views():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(one_class, "VIEWS", 150)
        patch.setattr(one_class, "TRIALS", 40)
        yield


@pytest.fixture(scope="module")
def signs(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("signs"), [scene(seed, BOXES) for seed in range(30)], BOXES)


@pytest.fixture(scope="module", params=list(one_class.CONES))
def model(request, signs):
    return train_on(signs, cone=request.param, workers=1)


def saved(model):
    write_model(model, file := io.BytesIO())
    return file.getvalue()


def test_it_finds_signs_of_other_sizes_in_other_places(model):
    boxes = [(30, 100, 82, 152), (130, 20, 230, 120)]
    found = Detector(model, threshold=0.01).detect(scene(99, boxes))
    assert_allclose(sorted(found.xyxy[:2].tolist()), boxes, atol=10)
    assert len(Detector(model).detect(scene(99, [])).xyxy) == 0


@pytest.mark.parametrize("shape", [(1, 1), (20, 300), (200, 200)])
def test_flat_and_noisy_photos_hold_nothing(model, shape):
    assert not len(Detector(model, threshold=0).detect(np.full(shape, 90, np.uint8)).xyxy)
    assert not len(Detector(model).detect(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)).xyxy)


def test_confidence_is_the_share_of_examples_that_fit_worse(model):
    detector = Detector(model, threshold=0)
    photos = (scene(size, [(size, size // 2, 2 * size, size // 2 + size)]) for size in range(40, 90, 2))
    assert 0.25 < np.median([detector.detect(photo).confidence[0] for photo in photos]) < 0.75
    assert model.figures["recall"] >= 0.6
    assert model.confidence(-model.first.limit) < 0.01  # the scan's cut-off hides no doubtful box


def test_contrasts_are_the_two_signs_of_a_cell_less_its_neighbours():
    cells = histograms(scene(0, BOXES)[..., 0].copy())
    side, inner = 2 * CONTEXT + 1, np.s_[:, CONTEXT:-CONTEXT, CONTEXT:-CONTEXT]
    difference = (cells - uniform_filter(cells.astype(float), (1, side, side, 1)))[inner]
    assert_allclose(contrasts(cells), np.maximum(np.r_[difference, -difference], 0), atol=0.6)


def test_the_scans_angle_is_that_of_the_extracted_vector_and_within_its_bounds(model):
    look, cells = replace(model.first, limit=np.pi / 2), histograms(scene(5, BOXES)[..., 0].copy())
    places, scores = look.scan(cells)
    features, (row, column) = contrasts(cells), np.divmod(places, cells.shape[2])
    vectors = window_vectors(features, row * features.shape[2] + column, look.axes.weights.shape[:2]).astype(float)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    projected = unit @ (look.axes.weights * look.axes.scale).reshape(unit.shape[1], -1)
    span = np.linalg.norm(projected, axis=1)
    assert len(places) > 20
    assert_allclose(-scores, projected_angle(look.outline, projected, np.sqrt(1 - span**2)), atol=1e-4)
    assert (np.arccos(span) - 1e-4 <= -scores).all()
    assert (-scores <= np.arccos(projected[:, 0]) + 1e-3).all()

    limit = float(np.quantile(-scores.astype(float), 0.33)) + 1e-6  # the lower bound loses no window
    assert np.array_equal(replace(look, limit=limit).scan(cells)[0], places[-scores <= limit])


def test_a_saved_model_gives_the_same_boxes(model, tmp_path):
    (path := tmp_path / "sign.npz").write_bytes(saved(model))
    before, after = (Detector(each, threshold=0).detect(scene(7, BOXES)) for each in (model, path))
    assert np.array_equal(before.xyxy, after.xyxy)
    assert np.array_equal(before.confidence, after.confidence)
    assert model.recipe["cone"] in load_model(path).first.summary
    assert model.first.axis.shape == (*model.window.shape, 12)


@pytest.mark.parametrize("damage", [lambda a: a[..., 1:], lambda a: a * np.nan, lambda a: a * 0])
def test_a_damaged_cone_is_refused(model, tmp_path, damage):
    entries = flattened(model)
    keys = [key for key in entries if ".outline." in key]
    assert keys
    for key in keys:
        np.savez(tmp_path / "bad.npz", **entries | {key: damage(entries[key])})
        with pytest.raises(ModelError, match="does not fit its axes"):
            load_model(tmp_path / "bad.npz")


def test_the_seed_alone_decides_the_model(model, signs):
    assert saved(train_on(signs, cone=model.recipe["cone"], workers=2)) == saved(model)


def test_flat_examples_and_unknown_cones_are_named(tmp_path):
    flat = dataset(tmp_path, [np.full((180, 260, 3), 99, np.uint8)] * 6, BOXES)
    with pytest.raises(DataError, match="flat"):
        train_on(flat, cone="circular")
    with pytest.raises(UsageError, match="no round cone"):
        train_on(flat, cone="round")


def test_the_command_learns_from_crops_alone(tmp_path):
    def detect(*arguments):
        command = [sys.executable, "-m", "detector", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    (crops := tmp_path / "crops").mkdir()
    dataset(crops, [scene(seed, BOXES)[30:70, 20:60] for seed in range(12)], [])
    cv2.imwrite(photo := tmp_path / "photo.png", scene(50, BOXES[1:]))
    assert "held-back example" in detect("train", crops, "--cone", "circular", "--output", tmp_path / "sign.npz")
    record = json.loads(detect(photo, "--model", tmp_path / "sign.npz", "--threshold", 0.01, "--json", "--no-draw"))
    assert_allclose(list(record["detections"][0]["box"].values()), BOXES[1], atol=10)
