from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detector.training.dataset import Photo
from detector.training.error_sheet import worst_false_boxes, worst_misses
from detector.training.evaluation import judge
from detector.vision.boxes import areas, around, centres, sizes

A, B, C, ELSEWHERE = [0, 0, 10, 20], [50, 0, 60, 20], [100, 0, 120, 40], [200, 200, 210, 220]


def photo(boxes=(), ignored=()):
    return Photo(Path("a.jpg"), 400, 400, *(np.array(b, float).reshape(-1, 4) for b in (boxes, ignored)))


def random_scenes(seed):
    """Crowded photos, with doubled, shifted, stray and missing detections, and ignored regions."""
    rng = np.random.default_rng(seed)

    def boxes(most):
        count = rng.integers(most + 1)
        return around(rng.uniform(0, 200, (count, 2)), rng.uniform(20, 90, (count, 2)))

    photos = [photo(boxes(6), boxes(2)) for _ in range(25)]
    found = []
    for one in photos:
        near = np.repeat(one.boxes, rng.integers(0, 3, len(one.boxes)), axis=0)
        xyxy = np.vstack([near + rng.uniform(-9, 9, near.shape), boxes(5)])
        found.append((xyxy, rng.random(len(xyxy))))
    return photos, found


def pycocotools_figures(photos, found):
    def records(image, xyxy):
        return [{"image_id": image, "category_id": 1, "bbox": [*b[:2], *(b[2:] - b[:2])]} for b in xyxy]

    labels = [
        row | {"iscrowd": crowd, "area": area}
        for image, one in enumerate(photos)
        for crowd, xyxy in enumerate((one.boxes, one.ignored))
        for row, area in zip(records(image, xyxy), areas(xyxy), strict=True)
    ]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(photos))],
        "categories": [{"id": 1}],
        "annotations": [row | {"id": n} for n, row in enumerate(labels, 1)],
    }
    truth.createIndex()
    results = [
        row | {"score": score}
        for image, (xyxy, scores) in enumerate(found)
        for row, score in zip(records(image, xyxy), scores, strict=True)
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"][0, :, 0, 0, -1].mean(), evaluation.eval["recall"][0, 0, 0, -1]


@pytest.mark.parametrize("seed", range(10))
def test_ap_and_recall_are_those_of_pycocotools(seed):
    photos, found = random_scenes(seed)
    verdicts = judge(photos, found)
    assert 0.1 < verdicts.ap < 0.9
    assert (verdicts.ap, verdicts.recall_at(np.inf)) == pytest.approx(pycocotools_figures(photos, found), abs=1e-9)


def test_figures_of_a_case_solved_on_paper():
    # Hit, false, hit, and one label never found: precision is 1 up to recall 1/3, then 2/3 up to recall 2/3.
    photos = [photo([A, B, C]), *[photo()] * 4]
    found = [([A, ELSEWHERE, B], [0.9, 0.8, 0.7]), *[([], [])] * 4]
    verdicts = judge(photos, found)
    assert verdicts.ap == pytest.approx((34 + 33 * 2 / 3) / 101)
    assert judge(photos, found, fit=True).ap == pytest.approx((1 + 2 / 3) / 3)
    assert (verdicts.recall_at(0.1), verdicts.recall_at(0.2)) == pytest.approx((1 / 3, 2 / 3))
    # Six of the nine rates lie below the 0.2 false boxes per photo that the second hit costs.
    assert verdicts.miss_rate == pytest.approx((2 / 3) ** (6 / 9) * (1 / 3) ** (3 / 9))
    tally = verdicts.at(0.8)
    assert (tally.recall, tally.precision, tally.false_per_photo) == pytest.approx((1 / 3, 1 / 2, 1 / 5))
    assert verdicts.label_scores[0].tolist() == [0.9, 0.7, -np.inf]
    assert [miss.xyxy.tolist() for miss in worst_misses(photos, verdicts, 0.8)] == [C, B]
    assert [false.xyxy.tolist() for false in worst_false_boxes(verdicts)] == [ELSEWHERE]


def test_a_label_is_found_once_and_ignored_regions_excuse_the_rest():
    found = [([A, A, B], [0.9, 0.8, 0.7])]
    assert judge([photo([A])], found).hit.tolist() == [True, False, False]
    assert judge([photo([A], [[0, 0, 400, 400]])], found).hit.tolist() == [True]


def test_only_the_fitted_protocol_excuses_a_box_larger_than_the_ignored_one():
    photos, found = [photo([], [[0, 0, 10, 10]])], [([[0, 0, 16, 16]], [0.9])]
    assert len(judge(photos, found).hit) == 1
    assert len(judge(photos, found, fit=True).hit) == 0


def test_equal_scores_earn_no_credit_from_their_order():
    assert judge([photo([A])], [([A, ELSEWHERE], [0.5, 0.5])]).hit.tolist() == [False, True]


def test_fitting_undoes_a_drawing_convention():
    labels = np.array([A, B, C], float)
    drawn = around(centres(labels) + [0, 0.1] * sizes(labels), sizes(labels) * [0.8, 0.5])
    found = [(drawn, [0.9, 0.8, 0.7])]
    fitted = judge([photo(labels)], found, fit=True)
    assert (judge([photo(labels)], found).ap, fitted.ap) == (0, 1)
    np.testing.assert_allclose(fitted.xyxy, labels, atol=1e-9)
    np.testing.assert_allclose(fitted.scale, [1.25, 2])


def test_upright_judges_height_and_centre_only():
    found = [([[-15, 0, 25, 20]], [0.9])]
    assert (judge([photo([A])], found).ap, judge([photo([A])], found, upright=True).ap) == (0, 1)


@pytest.mark.parametrize("fit", [False, True])
def test_nothing_found_and_nothing_labelled(fit):
    silent = judge([photo([A])], [([], [])], fit)
    assert (silent.ap, silent.recall_at(1), silent.miss_rate) == (0, 0, 1)
    assert judge([photo()], [([A], [0.9])], fit).at(0.5).false_per_photo == 1
