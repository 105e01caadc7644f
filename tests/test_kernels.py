"""Each kernel against a slow, obvious twin."""

import os
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import map_coordinates

from detector.cones import polyhedral
from detector.training.warp import warped
from detector.vision import histograms as h
from detector.vision.boxes import areas, intersection, iou
from detector.vision.filters import Filters, packed
from detector.vision.first_look import FLAT, FirstLook
from detector.vision.patterns import Judge, Patterns
from detector.vision.products import product
from detector.vision.pyramid import Pyramid
from detector.vision.resample import resampled, with_slack
from detector.vision.suppression import kept, leaders, merged
from detector.vision.window import Window

SEEDS = range(6)


def texture(rng, *shape):
    return cv2.GaussianBlur(rng.integers(0, 256, shape, dtype=np.uint8), (0, 0), rng.uniform(0.3, 1.5))


def directions(grey):
    """(height − 2, width − 2, 8): the gradient as a non-negative sum of its two nearest directions, by trigonometry."""
    grey = grey.astype(float)
    gx, gy = grey[1:-1, 2:] - grey[1:-1, :-2], grey[2:, 1:-1] - grey[:-2, 1:-1]
    wanted = np.radians([0, 180, 90, 270, 45, 225, 315, 135])
    apart = np.abs((np.arctan2(gy, gx)[..., None] - wanted + np.pi) % (2 * np.pi) - np.pi)
    return np.hypot(gx, gy)[..., None] * np.sin(np.maximum(np.pi / 4 - apart, 0)) / np.sin(np.pi / 4)


def channels_last(cells):
    return np.concatenate(list(cells), axis=-1)


def assert_rounded(features, exact):
    assert np.abs(features - np.clip(exact, 0, 127)).max() < 0.51


@pytest.mark.parametrize("seed", SEEDS)
def test_histograms_match_their_definition(seed):
    rng = np.random.default_rng(seed)
    grey = texture(rng, *rng.integers(18, 150 if seed else 19, 2))
    ramp = np.array([1, 3, 5, 7, 7, 5, 3, 1]) / 32
    raw = np.einsum("yxcij,i,j->yxc", sliding_window_view(directions(grey), (8, 8), (0, 1))[::4, ::4], ramp, ramp)
    energy = sliding_window_view(raw.sum(axis=2), (3, 3)).mean(axis=(2, 3))
    signed = raw[1:-1, 1:-1] / (energy[..., None] + h.ENERGY_FLOOR)
    exact = h.GAIN * np.sqrt(np.concatenate([signed, signed[..., ::2] + signed[..., 1::2]], axis=2))
    assert_rounded(channels_last(h.histograms(grey)), exact)


@pytest.mark.parametrize("seed", SEEDS)
def test_fine_histograms_match_their_definition(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(4, 40, 2)
    greys = texture(rng, 3 * (2 * rows + 4), 2 * columns + 4).reshape(3, 2 * rows + 4, -1)
    colours = texture(rng, 9 * (rows + 2), columns + 2).reshape(3, 3, rows + 2, -1)
    for grey, colour, cells in zip(greys, colours, h.fine_histograms(greys, colours), strict=True):
        edges = directions(grey)[1:-1, 1:-1].reshape(rows, 2, columns, 2, 8).mean(axis=(1, 3))
        light = grey[2:-2, 2:-2].reshape(rows, 2, columns, 2).swapaxes(1, 2).reshape(rows, columns, 4)
        b, g, r = colour[:, 1:-1, 1:-1].astype(float)
        yellow = (r + g) / 2 - b
        exact = [
            h.GAIN * np.sqrt(edges / (edges.sum(axis=2).mean() + h.FINE_ENERGY_FLOOR)),
            64 + h.LIGHT_GAIN * (light - light.mean()) / (light.mean(axis=2).std() + h.CONTRAST_FLOOR),
            np.stack([r - g, g - r, yellow, -yellow], axis=2) * h.COLOUR_GAIN / (light.mean() + h.LIGHT_FLOOR),
        ]
        assert_rounded(channels_last(cells), np.concatenate(exact, axis=2))


@pytest.mark.parametrize("seed", SEEDS)
def test_product_is_a_matrix_product(seed):
    rng = np.random.default_rng(seed)
    count, depth, width = rng.integers(1, 20), rng.integers(1, 800), 32 * rng.integers(1, 4)
    rows, taps = rng.integers(0, 500, count), rng.integers(0, 500, depth)
    places = rng.permutation(count) * width

    source, weights = rng.normal(size=1000).astype(np.float32), rng.normal(size=(depth, width)).astype(np.float32)
    out = np.ones(count * width, np.float32)
    product(source, rows, taps, weights, out, places, True)
    assert np.allclose(out.reshape(count, -1)[places // width], 1 + source[rows[:, None] + taps] @ weights, atol=1e-3)

    # The extremes too: they would saturate a 16-bit pair if features had 8 bits.
    source, weights = rng.choice([0, 5, 127], 1004).astype(np.uint8), rng.choice([-128, -3, 127], (4 * depth, width))
    out = np.ones(count * width, np.int32)
    product(source, rows, taps, packed(weights.astype(np.int8)), out, places, False)
    left = source[rows[:, None] + (taps[:, None] + np.arange(4)).ravel()]
    assert np.array_equal(out.reshape(count, -1)[places // width], left @ weights)


@pytest.mark.parametrize(("stride", "pool"), [(1, 1), (1, 2), (2, 1), (2, 2)])
def test_patterns_are_pooled_convolutions(stride, pool):
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 128, (8, 4, 21, 18, 4), dtype=np.uint8)
    values, layers = np.stack([channels_last(crop) for crop in cells]).astype(float), []
    for size, count, step, block in ((3, 32, stride, pool), (2, 64, 1, 1)):
        bank = Filters.rounded(rng.normal(0, 0.06, (size, size, values.shape[3], count)), rng.normal(0, 10, count))
        windows = sliding_window_view(values, (size, size), (1, 2))[:, ::step, ::step]
        answers = np.einsum("byxcij,ijcn->byxn", windows, bank.weights, optimize=True) * bank.scale + bank.bias
        values = sliding_window_view(answers, (block, block), (1, 2))[:, ::block, ::block].max(axis=(4, 5))
        values = np.floor(values.clip(0, 127) + 0.5)
        layers.append(Patterns(bank, step, block))
    cone = Filters.rounded(rng.normal(size=(*values.shape[1:], 40)), 3.0)
    expected = np.einsum("byxc,yxcn->bn", values, cone.weights) * cone.scale + 3
    found = Judge(Window(21, 18, 20, 20), tuple(layers), cone).answers(cells)
    assert np.abs(found - expected).max() < 0.005 * expected.std()  # a pattern may round the other way


@pytest.mark.parametrize("seed", SEEDS)
def test_the_scan_gives_each_window_the_score_of_its_vector_and_early_exit_loses_none(seed):
    rng = np.random.default_rng(seed)
    shape, facets = tuple(rng.integers(1, 9, 2).tolist()), [0, 5, 30, 31, 62, 100][seed]
    grey = texture(rng, 200, 230)
    grey[:70, :70] = 90
    cells = h.histograms(grey)
    gate, cone = (rng.normal(size=(*shape, 12, count)) for count in (1, 1 + facets))
    look = FirstLook(Filters.rounded(gate - gate.mean()), Filters.rounded(cone - cone.mean(axis=(0, 1, 2))), -1e9)

    windows = sliding_window_view(channels_last(cells).astype(float), shape, (0, 1))
    answers = np.einsum("yxcij,ijcn->yxn", windows, look.cone.weights * look.cone.scale, optimize=True)
    mean = windows.mean(axis=(2, 3, 4))
    passed = (np.einsum("yxcij,ijc->yx", windows, look.gate.weights[..., 0]) > 0) & (mean >= FLAT)
    scores = polyhedral.score(answers[passed][:, 0], answers[passed][:, 1:]) / mean[passed]
    places = np.argwhere(passed) @ [cells.shape[2], 1]
    middle = np.sort(scores)[len(scores) // 2 :][:2].mean()
    for floor in (-1e9, middle):
        found, found_scores = replace(look, floor=floor).scan(cells)
        assert 0 < len(found) < passed.size
        assert np.array_equal(found, places[scores >= floor])
        assert np.allclose(found_scores, scores[scores >= floor], atol=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_suppression_is_greedy(seed):
    rng = np.random.default_rng(seed)
    corner, size = rng.uniform(0, 300, (300, 2)), np.exp(rng.uniform(2, 5, (300, 1)) + rng.normal(0, 0.2, (300, 2)))
    boxes, scores = np.hstack([corner, corner + size]), rng.normal(size=300)
    boxes[:20], scores[:10] = boxes[20:40], scores[20:30]  # twins, some of them tied
    boxes[-1] += 1e7 * (seed % 2)  # one far from the rest
    limit, inside = [0, 0.1, 0.3, 0.5, 0.7, 1][seed], rng.choice([0.6, 1.0])
    smaller = areas(boxes) < areas(boxes)[:, None]
    beats = (iou(boxes, boxes) > limit) | (smaller & (intersection(boxes, boxes) > inside * areas(boxes)))
    expected, winners = np.empty(300, int), []
    for index in np.argsort(-scores, kind="stable"):
        expected[index] = next((winner for winner in winners if beats[winner, index]), index)
        winners += [index] * int(expected[index] == index)
    assert np.array_equal(leaders(boxes, scores, limit, inside), expected)


def test_a_small_box_never_suppresses_the_large_one_around_it():
    boxes = np.array([[0, 0, 100, 100], [10, 10, 30, 30.0]])
    assert kept(leaders(boxes, np.array([2, 1]), 0.3, 0.7)).tolist() == [0]
    assert kept(leaders(boxes, np.array([1, 2]), 0.3, 0.7)).tolist() == [0, 1]


def test_equally_good_neighbours_meet_in_the_middle_and_a_part_has_no_say():
    boxes = np.array([[0, 0, 100, 100], [10, 0, 110, 100], [10, 10, 30, 30.0]])
    assert merged(boxes, np.zeros(3), np.zeros(3, int)).tolist() == [[5, 0, 105, 100]]


@pytest.mark.parametrize("seed", range(20))
def test_resampling_is_bilinear(seed):
    rng = np.random.default_rng(seed)
    plane, shape = texture(rng, *rng.integers(1, 150, 2) // (1 + seed % 3) ** 3 + 1), tuple(rng.integers(1, 70, 2))
    corners, steps = rng.uniform(-40, 120, (5, 2)), rng.uniform(0.1, 3, (5, 2)) * [1, (-1) ** seed]
    grids = np.column_stack([np.tile([0, *plane.shape], (5, 1)), corners, steps])
    for corner, step, picture in zip(corners, steps, resampled(with_slack(plane).ravel(), grids, shape), strict=True):
        at = np.meshgrid(*(corner[i] + (np.arange(shape[i]) + 0.5) * step[i] - 0.5 for i in (0, 1)), indexing="ij")
        assert (
            np.abs(picture - map_coordinates(plane.astype(float), at, order=1, mode="nearest")).max() < 0.5 + 255 / 128
        )


@pytest.mark.parametrize("pitch", [0.5, 1, 1.7, 3, 5])
def test_crops_lie_where_they_are_asked_in_every_octave(pitch):
    y, x = np.mgrid[:255, :255]
    pyramid = Pyramid(np.dstack([x, y, x]).astype(np.uint8))  # a pixel's value is its place
    grey, colour = pyramid.crops(np.array([[130.0, 110]] * 2), np.array([[pitch, pitch], [-pitch, pitch]]), (16, 24))
    across, down = (centre - 0.5 + pitch * (2 * np.arange(n) + 1 - n) for centre, n in ((130, 12), (110, 8)))
    assert np.abs(colour[0, 0] - across).max() <= 2 and np.abs(colour[0, 1].T - down).max() <= 2
    assert np.abs(grey[0, ::2, ::2] - (0.413 * across + 0.587 * down[:, None] - pitch / 2)).max() <= 2
    assert np.abs(grey[1].astype(int) - grey[0, :, ::-1]).max() <= 1


def test_a_crop_at_whole_pixels_is_a_slice_with_the_edge_repeated():
    image = texture(np.random.default_rng(0), 30, 40, 3)
    padded = np.pad(image, ((60, 60), (60, 60), (0, 0)), "edge")
    centres = np.array([[20, 15], [0, 0], [41, 28], [-30, 70]])
    for (x, y), crop in zip(centres, warped([image] * 4, centres, np.tile(np.eye(2), (4, 1, 1)), (8, 12)), strict=True):
        assert np.array_equal(crop, padded[y + 56 : y + 64, x + 54 : x + 66])


@pytest.mark.skipif(
    "NUMBA_CPU_NAME" in os.environ or not cv2.checkHardwareSupport(11),  # 11 is OpenCV's number for AVX2
    reason="needs an x86 processor with AVX2",
)
@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx2,+fma"), ("generic", "")])
def test_older_processors_pass_the_same_tests(name, features):
    settings = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", __file__], env=os.environ | settings, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout
