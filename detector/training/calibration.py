"""Turn scores into confidences, and choose the default threshold, on photos that were held back."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from detector.detect import Detector
from detector.model import Model
from detector.training.corpus import fully_labelled
from detector.training.dataset import Photo
from detector.training.evaluation import Found, judge
from detector.training.plan import Plan
from detector.training.workshop import Workshop

PRIOR = 2.0  # detections' worth of trust in the scores as trained, which steadies a fit to a few photos
EVEN_ODDS = 0.5  # the lowest default: below it a box is more likely false than true
HIGHEST_DEFAULT = 0.95


def logistic_fit(scores: np.ndarray, hit: np.ndarray) -> tuple[float, float]:
    """Platt's slope and offset, by Newton's method."""
    anchors = np.array([-3.0, 0.0, 3.0])
    inputs = np.column_stack([np.concatenate([scores, anchors]), np.ones(len(scores) + 3)])
    wanted, weight = np.concatenate([hit, expit(anchors)]), np.concatenate([np.ones(len(scores)), [PRIOR] * 3])
    line = np.zeros(2)
    for _ in range(25):
        chance = expit(inputs @ line)
        curvature = (inputs.T * weight * chance * (1 - chance)) @ inputs
        line -= np.linalg.solve(curvature + 1e-6 * np.eye(2), inputs.T @ (weight * (chance - wanted)))
    return max(float(line[0]), 0.05), float(line[1])


def scored(model: Model, photos: Sequence[Photo], shop: Workshop) -> list[Found]:
    """Every box that the model finds in each photo, with its raw score."""
    offset = -15.0  # keeps confidences away from 1, where they round, so that the score can be read back
    detector = Detector(replace(model, slope=1.0, offset=offset), threshold=0, workers=1)
    results = []
    with shop.progress("Checking on held-back photos", len(photos), "photos") as advance:
        for found in shop.each(detector.detect, [photo.path for photo in photos]):
            results.append((found.xyxy, logit(found.confidence.astype(float).clip(1e-15, 1 - 1e-7)) - offset))
            advance()
    return results


def calibrated(model: Model, plan: Plan, held_back: Sequence[Photo], shop: Workshop) -> Model:
    """The model with its calibration, default threshold and figures."""
    photos = [photo for photo in held_back if fully_labelled(photo)]
    found = scored(model, photos, shop)
    verdicts = judge(photos, found)
    slope, offset = logistic_fit(verdicts.score, verdicts.hit)
    model = replace(model, slope=slope, offset=offset)

    empty = [not len(photo.boxes) and not len(photo.ignored) for photo in photos]
    worst = np.array([scores.max(initial=-np.inf) for (_, scores), bare in zip(found, empty, strict=True) if bare])
    worst = np.sort(model.confidence(worst))[::-1]
    needed = worst[int(plan.false_scenes * len(worst))] if len(worst) else 0
    threshold = float(np.clip(np.floor(100 * needed + 1) / 100, EVEN_ODDS, HIGHEST_DEFAULT))

    labelled = [index for index, photo in enumerate(photos) if len(photo.boxes)]
    verdicts = judge([photos[i] for i in labelled], [(found[i][0], model.confidence(found[i][1])) for i in labelled])
    tally = verdicts.at(threshold)
    figures = {
        "photos": len(labelled),
        "boxes": verdicts.labels,
        "ap": round(verdicts.ap, 3),
        "recall": round(tally.recall, 3),
        "precision": round(tally.precision, 3),
        "false_per_photo": round(tally.false_per_photo, 3),
        "empty_scenes": len(worst),
        "empty_scenes_with_a_false_box": int((worst >= threshold).sum()),
    }
    return replace(model, threshold=threshold, figures=figures)
