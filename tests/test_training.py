"""The trainer's arithmetic, and `detect train` on drawn shapes."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from detector import Detector
from detector.cli.main import main
from detector.cones import polyhedral
from detector.model import load_model
from detector.training import first_fit, network
from detector.training.augment import random_views, rendered
from detector.training.calibration import logistic_fit
from detector.training.corpus import Corpus, split
from detector.training.dataset import Photo
from detector.training.patches import cut_patches
from detector.training.plan import LookPlan, Plan, plan_for, scanned_pixels
from detector.training.scenes import Scenes
from detector.training.second_fit import Negatives
from detector.vision.boxes import iou
from detector.vision.patterns import FACETS
from detector.vision.pyramid import Pyramid
from detector.vision.window import Window

LAYERS = ((32, 3, 1, 2), (32, 3, 2, 1), (32, 2, 1, 1))
NO_BOXES = np.empty((0, 4))


def assert_slopes(loss, parameters, gradients, rng):
    """Central differences along the gradient itself and along a direction that leans on it."""
    for values, gradient in zip(parameters, gradients, strict=True):
        for lean in (0, 1):
            direction = gradient + lean * gradient.std() * rng.normal(size=gradient.shape) * (gradient != 0)
            step, start = 1e-3 * direction / np.linalg.norm(direction), values.copy()
            values[:] = start + step
            above = loss()
            values[:] = start - step
            below = loss()
            values[:] = start
            assert (above - below) / 2 == pytest.approx((gradient * step).sum(), rel=0.03)


def test_second_look_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    net = network.Network(Window(17, 14, 20, 20), LAYERS, rng)
    batch = network.Batch(rng.integers(0, 100, (7, 4, 17, 14, 4), dtype=np.uint8), rng.normal(size=(3, 4)))
    run = lambda: net.gradients(batch, np.random.default_rng(1))  # noqa: E731
    assert_slopes(lambda: run()[0], net.weights + net.biases, run()[2], rng)


def test_first_look_gradients_match_finite_differences_and_the_centre_folds_away():
    rng = np.random.default_rng(0)
    vectors = rng.integers(0, 60, (80, 48), dtype=np.uint8)
    cone = first_fit.Cone(rng.uniform(0.5, 1.5, 48), 40, 0.04, rng)
    cone.bias += rng.normal(0, 0.1, 41)
    assert_slopes(
        lambda: cone.gradients(vectors, 30)[0], (cone.weights, cone.bias), cone.gradients(vectors, 30)[1:], rng
    )
    unit = vectors / vectors.mean(axis=1, keepdims=True)
    assert np.allclose(unit @ cone.folded(), (unit - cone.centre) @ cone.weights + cone.bias, atol=1e-5)


def test_rounding_to_8_bits_keeps_the_scores(monkeypatch):
    monkeypatch.setattr(network, "DROPOUT", 0.0)
    rng = np.random.default_rng(0)
    net = network.Network(Window(18, 14, 20, 20), LAYERS, rng)
    cells = (rng.integers(0, 128, (32, 4, 18, 14, 4)) * rng.random((32, 1, 1, 1, 1))).astype(np.uint8)
    exact = net.gradients(network.Batch(cells, NO_BOXES), rng)[1]
    answers = net.rounded([cells]).answers(cells)
    assert np.abs(polyhedral.score(answers[:, 0], answers[:, FACETS]) - exact).max() < 0.15 * exact.std()


def test_the_polyhedral_cone_admits_scaling_and_addition():
    rng = np.random.default_rng(0)
    weights, (x, y) = rng.normal(size=(20, 9)), rng.random((2, 200, 20))
    score = lambda v: polyhedral.score(v @ weights[:, 0], v @ weights[:, 1:])  # noqa: E731
    assert np.allclose(score(3 * x), 3 * score(x)) and (score(x + y) >= score(x) + score(y) - 1e-9).all()


def test_a_views_correction_points_at_the_object(monkeypatch):
    monkeypatch.setattr("detector.training.augment.CUT", 0)
    plan, rng = Plan("thing", 30, 24, (LookPlan(1.25, LAYERS, 1),), tilt=0), np.random.default_rng(0)
    image = np.zeros((300, 300, 3), np.uint8)
    image[100:160, 120:168] = 255
    patch = cut_patches(plan, Pyramid(image), np.array([[120, 100, 168, 160.0]]))[0]
    views = random_views(plan, rng.uniform(-4, 4, (8, 2)), rng.uniform(-0.2, 0.2, 8), rng)
    size = plan.window.object_size
    for crop, move in zip(
        rendered(plan, [patch] * 8, views, (120, 100), 2, rng), views.corrections(size, size), strict=True
    ):
        x, y, width, height = cv2.boundingRect((crop[..., 0] > 127).astype(np.uint8))
        assert [x + width / 2 - 50, y + height / 2 - 60] == pytest.approx(2 * move[:2] * size, abs=0.7)
        assert [width, height] == pytest.approx(2 * size * np.exp(move[2:]), abs=1.3)


def test_labels_follow_a_scene_through_its_changes(tmp_path):
    image = np.zeros((400, 500, 3), np.uint8)
    image[150:250, 180:260] = 255
    cv2.imwrite(str(tmp_path / "a.png"), image)
    scenes = Scenes([Photo(tmp_path / "a.png", 500, 400, np.array([[180, 150, 260, 250.0]]), NO_BOXES)], True)
    checked = 0
    for seed in range(20):
        scene = scenes.draw(np.random.default_rng(seed))
        grey = scene.pyramid.octaves[0].mean(axis=2)
        if scene.boxes.min() > 0 and (scene.boxes[0, 2:] < grey.shape[::-1]).all():
            x, y, width, height = cv2.boundingRect((grey > (grey.min() + grey.max()) / 2).astype(np.uint8))
            assert iou(scene.boxes, np.array([[x, y, x + width, y + height]])) > 0.9
            assert scene.clear(scene.boxes + np.c_[[0, 5, 200]]).tolist() == [False, False, True]
            checked += 1
    assert checked >= 5


def test_a_full_pool_drops_its_easiest_negatives():
    pool = Negatives((1, 1), 4)
    for values in ([5, 1, 7], [2, 9, 8]):
        pool.add(np.array(values, np.uint8)[:, None, None, None], np.array(values) / 10)
    assert sorted(pool.patches[:, 0, 0, 0]) == [2, 7, 8, 9]  # a new one always gets its chance
    assert np.array_equal(pool.patches[:, 0, 0, 0] / 10, pool.error)


def test_calibration_recovers_a_known_curve():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 3, 20000)
    assert logistic_fit(scores, rng.random(20000) < 1 / (1 + np.exp(1 - 0.7 * scores))) == pytest.approx(
        (0.7, -1), abs=0.06
    )


@pytest.mark.parametrize("aspect", [0.1, 0.4, 1, 2.5, 30])
def test_the_plan_follows_the_boxes_and_every_window_builds(aspect):
    photo = Photo(None, 9000, 9000, np.array([[0, 0, 200 * aspect, 200.0]]), NO_BOXES)
    for count in (40, 4000):
        photos = [replace(photo) for _ in range(count)]
        corpus = split(photos, 0)
        assert set(corpus.training) ^ set(corpus.held_back) == set(photos) and corpus.held_back
        plan = plan_for(Corpus(tuple(photos), ()), "thing")
        assert plan.object_width / plan.object_height == pytest.approx(np.clip(aspect, 1 / 6, 6), rel=0.02)
        net = network.Network(plan.fine_window(plan.looks[0]), plan.looks[0].layers, np.random.default_rng(0))
        assert min(net.shapes[-1]) >= 1


def test_small_objects_in_large_photos_stay_in_the_default_search():
    for side, doubled in ((33, 1), (70, 2), (900, 4)):
        corpus = Corpus((Photo(None, 4200, 3100, np.array([[0, 0, side, side]], float), NO_BOXES),), ())
        model = replace(load_model("face"), scanned_pixels=scanned_pixels(corpus, plan_for(corpus, "cup")))
        assert Detector(model).min_sizes(4200, 3100) == (doubled * model.size,)


def clutter(rng, height, width):
    image = cv2.resize(rng.integers(60, 200, (6, 6, 3), dtype=np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)
    for x, y, u, v, *colour in rng.integers(0, 256, (14, 7)).tolist():
        cv2.line(image, (x, y), (u, v), colour, 3) if x % 2 else cv2.circle(image, (x, y), u // 8, colour, 2)
    return image


def draw_key(image, x, y, height):
    """A key, twice as wide as tall, that points right."""
    unit = height / 10
    at = lambda u, v: (round(x + u * unit), round(y + v * unit))  # noqa: E731
    cv2.circle(image, at(5, 5), round(4 * unit), (20, 20, 20), round(1.5 * unit), cv2.LINE_AA)
    for ends in ((at(9, 5), at(19, 5)), (at(18, 5), at(18, 9)), (at(15, 5), at(15, 8))):
        cv2.line(image, *ends, (20, 20, 20), round(1.5 * unit), cv2.LINE_AA)


def key_photo(rng):
    image, height = clutter(rng, 160, 220), int(rng.integers(26, 60))
    x, y = rng.integers(0, [220 - 2 * height, 160 - height])
    draw_key(image, x, y, height)
    return image, np.array([[x, y, x + 2 * height, y + height]], float)


def run(*words):
    with pytest.raises(SystemExit) as exit_:
        main([str(word) for word in words])
    return exit_.value.code


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """YOLO photos, crops and backgrounds."""
    root, rng = tmp_path_factory.mktemp("keys"), np.random.default_rng(0)
    for folder in ("yolo", "crops", "empty"):
        (root / folder).mkdir()
    (root / "yolo/classes.txt").write_text("key\n")
    for index in range(40):
        image, ((x1, y1, x2, y2),) = key_photo(rng)
        cv2.imwrite(str(root / f"yolo/{index}.png"), image)
        (root / f"yolo/{index}.txt").write_text(
            f"0 {(x1 + x2) / 440} {(y1 + y2) / 320} {(x2 - x1) / 220} {(y2 - y1) / 160}\n"
        )
        cv2.imwrite(str(root / f"crops/{index}.png"), image[int(y1) : int(y2), int(x1) : int(x2)])
        cv2.imwrite(str(root / f"empty/{index}.png"), clutter(rng, 160, 220))
    return root


def share_found(model, flip=False):
    detector, rng, hits = Detector(model), np.random.default_rng(99), 0
    for _ in range(20):
        image, box = key_photo(rng)
        if flip:
            image, box = image[:, ::-1], 220 * np.array([1, 0, 1, 0]) + box[:, [2, 1, 0, 3]] * [-1, 1, -1, 1]
        found = detector.detect(image)
        hits += len(found) == 1 and iou(found.xyxy, box)[0, 0] > 0.6
    return hits / 20


def test_training_on_photos_learns_a_wide_handed_object(keys, tmp_path, capsys):
    assert run("train", keys / "yolo", "--output", tmp_path / "m.npz", "--no-mirror", "--steps", 200) == 0
    assert "held-back" in capsys.readouterr().out
    assert share_found(tmp_path / "m.npz") >= 0.85 and share_found(tmp_path / "m.npz", flip=True) <= 0.4
    assert run("info", tmp_path / "m.npz", "--picture", "--output", tmp_path / "axis.png") == 0
    assert "key" in capsys.readouterr().out and cv2.imread(str(tmp_path / "axis.png")).std() > 10


def test_training_on_crops_finds_them_in_scenes_either_way_round(keys, tmp_path):
    assert (
        run("train", keys / "crops", "--negatives", keys / "empty", "--output", tmp_path / "key.npz", "--steps", 200)
        == 0
    )
    assert load_model(tmp_path / "key.npz").name == "key"
    assert min(share_found(tmp_path / "key.npz", flip) for flip in (False, True)) >= 0.8


@pytest.mark.parametrize("cone", ["polyhedral", "strict", "covering", "circular"])
def test_a_model_saved_in_format_1_still_finds_its_object(cone):
    """These files learned from the `keys` above. They stand for users' files: never regenerate them."""
    detector = Detector(Path(__file__).with_name("models") / f"format-1-{cone}.npz", threshold=0)
    assert detector.names == ("key",) and detector.models[0].recipe["cone"] == cone and detector.models[0].figures
    rng = np.random.default_rng(99)
    scenes = [(detector.detect(image)[:1], box) for image, box in (key_photo(rng) for _ in range(20))]
    assert np.mean([iou(best.xyxy, box).max(initial=0) > 0.5 for best, box in scenes]) >= 0.8
    assert np.median([best.confidence.max(initial=0) for best, _ in scenes]) >= detector.models[0].threshold


def test_the_seed_alone_decides_the_model(keys, tmp_path):
    contents = []
    for seed, workers in ((3, 1), (3, 3), (4, 3)):
        assert (
            run(
                "train",
                keys / "yolo",
                "--output",
                tmp_path / "m.npz",
                "--steps",
                12,
                "--seed",
                seed,
                "--workers",
                workers,
            )
            == 0
        )
        contents.append((tmp_path / "m.npz").read_bytes())
    assert contents[0] == contents[1] != contents[2]


def test_training_says_what_is_wrong_and_replaces_no_foreign_file(keys, tmp_path, capsys):
    assert run("train", keys / "crops", "--output", tmp_path / "m.npz") == 1
    assert "--negatives" in capsys.readouterr().err
    np.savez(tmp_path / "mine.npz", x=[1])
    assert run("train", keys / "yolo", "--output", tmp_path / "mine.npz") == 1
    assert np.load(tmp_path / "mine.npz")["x"] == [1] and not (tmp_path / "m.npz").exists()


def test_a_damaged_background_is_found_before_training(keys, tmp_path, capsys, monkeypatch):
    monkeypatch.delattr("detector.training.trainer.fit_first_look")
    (tmp_path / "cut.png").write_bytes((keys / "empty/0.png").read_bytes()[:900])
    assert run("train", keys / "yolo", "--negatives", tmp_path, "--output", tmp_path / "m.npz") == 1
    assert "cut.png" in capsys.readouterr().err


def test_cars_from_crops_reach_the_promised_accuracy(data, tmp_path, capsys):
    cars, model = data / "cars", tmp_path / "car.npz"
    assert run("train", cars / "positive", "--negatives", cars / "negative", "--name", "car", "--output", model) == 0
    capsys.readouterr()
    assert run("eval", cars / "test", "--model", model, "--json", "--no-draw") == 0
    assert json.loads(capsys.readouterr().out)["ap50"] >= 0.97
