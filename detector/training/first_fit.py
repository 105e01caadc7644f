"""Train the gate and the first look, in rounds of fitting and of mining hard negatives."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.special import expit

from detector.cones import polyhedral
from detector.errors import DataError
from detector.training.augment import random_views, relight, rendered
from detector.training.optimisers import AdamW, schedule
from detector.training.patches import Positives
from detector.training.plan import Plan
from detector.training.scenes import Scene, Scenes
from detector.training.workshop import Workshop
from detector.vision.filters import Filters, taps
from detector.vision.first_look import EARLY_FACETS, FLAT, FirstLook
from detector.vision.histograms import BORDER, CELL, CHANNELS, histograms
from detector.vision.scan import Hits, Look, Search, boxes_of, scan
from detector.vision.second_look import survivors

BATCH = 512
POSITIVE_SHARE = 0.25
ROUNDS = (0.15, 0.2, 0.25, 0.4)  # each one's share of the steps
RATE, DECAY = 0.0015, 0.5
VIEWS_PER_STEP = 16  # positives drawn, and as many negatives mined in each round
MAX_BYTES = 150 << 20  # of either
PER_SCENE = 48  # negatives
LOWEST_FLOOR = -12.0


def positive_vectors(plan: Plan, positives: Positives, count: int, shop: Workshop) -> np.ndarray:
    """(count, features) uint8 histograms of random views, as far off their boxes as the nearest window can be."""
    rows, columns = plan.window.shape
    spare = -(-2 * BORDER // CELL)  # rows of cells between two crops in a stack
    shape = CELL * (rows + spare), CELL * columns + 2 * BORDER

    def draw(start: int) -> np.ndarray:
        rng, size = shop.rng("first positives", start), min(256, count - start)
        views = random_views(plan, rng.uniform(-0.55, 0.55, (size, 2)) * CELL, rng.uniform(-0.1, 0.1, size), rng)
        views = replace(views, shift=views.shift + views.axes[:, :, 1] * (CELL * spare / 2 - BORDER))
        patches = [positives.patches[index] for index in rng.integers(len(positives.patches), size=size)]
        crops = rendered(plan, patches, views, shape, 1, rng)
        relight(crops, 1, rng)
        stack = cv2.cvtColor(crops.reshape(-1, shape[1], 3), cv2.COLOR_BGR2GRAY)
        return window_vectors(histograms(stack), np.arange(size) * (rows + spare) * columns, plan.window.shape)

    return np.concatenate(list(shop.each(draw, range(0, count, 256))))


def window_vectors(cells: np.ndarray, places: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """(n, rows × columns × 12) features of the windows at `places`, in the order of a filter's weights."""
    return cells.reshape(-1).view(np.uint32)[places[:, None] + taps(shape, *cells.shape, 4) // 4].view(np.uint8)


def hits_in(plan: Plan, look: Look, scene: Scene) -> list[Hits]:
    return scan(scene.pyramid, [Search(look, plan.window)], keep_cells=True)


@dataclass(frozen=True)
class _Lottery:
    """A look that accepts windows at random."""

    shape: tuple[int, int]
    rng: np.random.Generator

    def scan(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = cells.shape[1] - self.shape[0] + 1, cells.shape[2] - self.shape[1] + 1
        row, column = np.divmod(self.rng.integers(rows * columns, size=rows * columns // 100 + 1), columns)
        return row * cells.shape[2] + column, np.zeros(len(row))


def _mined(plan: Plan, look: Look | None, scenes: Scenes, count: int, shop: Workshop, round_: int) -> np.ndarray:
    """Up to `count` background windows that `look` accepts; without a look, random ones."""

    def mine(index: int) -> np.ndarray:
        rng = shop.rng("first negatives", round_, index)
        scene = scenes.draw(rng, plain=look is None and index % 2 == 0)
        hits = hits_in(plan, look or _Lottery(plan.window.shape, rng), scene)
        clear = scene.clear(boxes_of(hits))
        chosen = np.zeros(len(clear), bool)
        chosen[rng.permutation(np.flatnonzero(clear))[:PER_SCENE]] = True
        masks = np.split(chosen, np.cumsum([len(band.places) for band in hits]))
        vectors = [
            window_vectors(b.cells, b.places[m], plan.window.shape)
            for b, m in zip(hits, masks, strict=False)
            if m.any()
        ]
        return np.concatenate([np.empty((0, plan.window.rows * plan.window.columns * CHANNELS), np.uint8), *vectors])

    return np.concatenate(list(shop.each(mine, range(count // PER_SCENE + 1))))


class Cone:
    """A polyhedral cone in floats. It sees x / mean(x) − centre, which folds back into weights on x alone."""

    def __init__(self, centre: np.ndarray, facets: int, trimmed: float, rng: np.random.Generator) -> None:
        self.trimmed = trimmed
        self.centre = centre.astype(np.float32)
        self.weights = rng.normal(0, 0.1 / len(centre) ** 0.5, (len(centre), 1 + facets)).astype(np.float32)
        self.bias = np.zeros(1 + facets, np.float32)

    def gradients(self, vectors: np.ndarray, positives: int) -> tuple[float, np.ndarray, np.ndarray]:
        """The summed logistic loss, and its gradients by `weights` and `bias`. Positives come first.

        The first block of facets must make a good cone by itself too, so that most windows leave the scan early.
        """
        inputs = _unit_mean(vectors)
        inputs -= self.centre
        answers = inputs @ self.weights + self.bias
        label = np.arange(len(inputs)) < positives
        loss, slope = 0.0, np.zeros_like(answers)
        for end in sorted({min(1 + EARLY_FACETS, answers.shape[1]), answers.shape[1]}):
            scores = polyhedral.score(answers[:, 0], answers[:, 1:end])
            counted = np.ones(len(scores), np.float32)
            counted[np.argsort(scores[:positives])[: int(self.trimmed * positives)]] = 0
            loss += float(counted @ np.logaddexp(0, np.where(label, -scores, scores)))
            by_score = (expit(scores) - label) * counted
            slope[:, 0] += by_score
            slope[:, 1:end] += polyhedral.facet_slopes(answers[:, 1:end], by_score)
        return loss, inputs.T @ slope, slope.sum(axis=0)

    def fit(self, positives: np.ndarray, negatives: np.ndarray, steps: int, shop: Workshop, round_: int) -> None:
        optimisers = AdamW(self.weights, RATE, DECAY), AdamW(self.bias, 10 * RATE)
        rng, wanted = shop.rng("first fit", round_), int(BATCH // 2 * POSITIVE_SHARE)

        def half(picks: tuple[np.ndarray, np.ndarray]) -> tuple[float, np.ndarray, np.ndarray]:
            return self.gradients(np.concatenate([positives[picks[0]], negatives[picks[1]]]), wanted)

        for step in range(steps):
            picks = zip(
                rng.integers(len(positives), size=(2, wanted)),
                rng.integers(len(negatives), size=(2, BATCH // 2 - wanted)),
                strict=True,
            )
            one, other = shop.spread(half, picks)
            for optimiser, a, b in zip(optimisers, one[1:], other[1:], strict=True):
                optimiser.step(a + b, schedule(step, steps))

    def folded(self) -> np.ndarray:
        """(features, 1 + facets) weights whose products with x, over mean(x), are the cone's answers."""
        return self.weights + (self.bias - self.centre @ self.weights) / len(self.centre)


def _unit_mean(vectors: np.ndarray) -> np.ndarray:
    values = vectors.astype(np.float32)
    values *= 1 / np.maximum(values @ np.full(values.shape[1], 1 / values.shape[1], np.float32), FLAT)[:, None]
    return values


def _floor_for(plan: Plan, look: FirstLook, scenes: Scenes, shop: Workshop, count: int) -> float:
    """The floor that leaves the plan's number of survivors on the background of `count` plain scenes."""
    look = replace(look, floor=LOWEST_FLOOR)

    def survey(index: int) -> tuple[np.ndarray, float]:
        scene = scenes.draw(shop.rng("floor", index), plain=True)
        boxes, scores = survivors(hits_in(plan, look, scene))
        return scores[scene.clear(boxes)], scene.megapixels

    scores, megapixels = zip(*shop.each(survey, range(count)), strict=True)
    ranked = np.sort(np.concatenate([*scores, [LOWEST_FLOOR]]))[::-1]
    return float(min(ranked[min(int(plan.survivors * sum(megapixels)), len(ranked) - 1)], 0))


def fit_first_look(plan: Plan, positives: Positives, scenes: Scenes, shop: Workshop) -> FirstLook:
    shape = (*plan.window.shape, CHANNELS, -1)
    count = min(VIEWS_PER_STEP * plan.first_steps, MAX_BYTES // abs(int(np.prod(shape))))
    surveyed = int(np.clip(plan.first_steps // 20, 15, 300))
    with shop.progress("Training the first look", len(ROUNDS) + 1, "rounds") as advance:
        vectors = positive_vectors(plan, positives, count, shop)
        negatives = _mined(plan, None, scenes, count, shop, 0)
        if not len(negatives):
            raise DataError("the photos show no background outside their boxes; add --negatives FOLDER")
        sample = _unit_mean(negatives[:: len(negatives) // 20000 + 1])
        centre = (sample.mean(axis=0) + _unit_mean(vectors[:5000]).mean(axis=0)) / 2
        half_space, cone = (
            Cone(centre, facets, plan.trimmed, shop.rng("first weights")) for facets in (0, plan.facets)
        )
        half_space.fit(vectors, negatives, plan.first_steps // 4 + 1, shop, 0)
        axis = half_space.folded()
        gate = Filters.rounded((axis - np.quantile(sample @ axis, 1 - plan.gate_share) / len(axis)).reshape(shape))
        advance()
        for round_, share in enumerate(ROUNDS, 1):
            cone.fit(vectors, negatives, int(share * plan.first_steps) + 1, shop, round_)
            look = FirstLook(gate, Filters.rounded(cone.folded().reshape(shape)), 0.0)
            last = round_ == len(ROUNDS)
            look = replace(look, floor=_floor_for(plan, look, scenes, shop, surveyed if last else surveyed // 3))
            if not last:
                found = _mined(plan, replace(look, floor=look.floor - 1), scenes, count, shop, round_)
                negatives = np.concatenate([negatives[:: 2 if round_ == 1 else 1], found])
            advance()
    return look
