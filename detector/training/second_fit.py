"""Train the second look, mining its hard negatives as it goes."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit

from detector.errors import DataError
from detector.training.augment import cover, random_views, relight, rendered
from detector.training.first_fit import hits_in
from detector.training.network import Batch, Network
from detector.training.optimisers import AdamW, Muon, schedule
from detector.training.patches import Positives, cut_patches, patch_shape
from detector.training.plan import Plan
from detector.training.scenes import Scenes
from detector.training.workshop import Workshop
from detector.vision.first_look import FirstLook
from detector.vision.histograms import fine_histograms
from detector.vision.second_look import BOX_UNIT, SecondLook, crop_shape
from detector.vision.stages import judged, survivors

SHARDS = 4  # of a step's batch, each one thread's work; fixed, so that the number of cores changes no result
POSITIVES, PARTS, NEGATIVES = 13, 1, 18  # in a shard; a part is a small piece of a positive, and counts as negative
NEGATIVE_BYTES = 700 << 20
SCENES_PER_STEP = 1.0
MAX_ROUND = 500  # steps between two rounds of mining
PER_SCENE = 10  # negatives
EASE = 0.001  # added to a negative's confidence, so that an easy one is still drawn now and then


class Negatives:
    """A bounded pool of patches. The more the network falls for one, the more often it is drawn and the longer it stays."""

    def __init__(self, shape: tuple[int, int], capacity: int) -> None:
        self._patches = np.empty((capacity, *shape, 3), np.uint8)
        self.confidence = np.empty(0)

    @property
    def patches(self) -> np.ndarray:
        return self._patches[: len(self.confidence)]

    def add(self, patches: np.ndarray, confidence: np.ndarray) -> None:
        held = len(self.confidence)
        fresh = min(len(patches), len(self._patches) - held)
        self.confidence = np.concatenate([self.confidence, np.full(fresh, np.inf)])
        extra = len(patches) - fresh
        easiest = np.argpartition(self.confidence, extra - 1)[:extra] if extra else np.empty(0, int)
        slots = np.concatenate([np.arange(held, held + fresh), easiest])
        self._patches[slots], self.confidence[slots] = patches, confidence

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Indices. The square root keeps a few unlabelled objects from taking over."""
        ladder = np.sqrt(self.confidence + EASE).cumsum()
        return np.searchsorted(ladder, rng.random(shape) * ladder[-1])


def _mine(
    plan: Plan, first: FirstLook, second: SecondLook | None, scenes: Scenes, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Patches of one scene's false survivors, as found or as corrected, and the confidence that each got."""
    scene = scenes.draw(rng)
    boxes, _, keep = survivors(hits_in(plan, first, scene))
    boxes = boxes[keep[scene.clear(boxes[keep])]]
    confidence = np.full(len(boxes), 0.1)
    if second:
        corrected, scores = judged(second, scene.pyramid, boxes)
        confidence = expit(scores)
        moved = (rng.random(len(boxes)) < 0.6) & scene.clear(corrected)
        boxes = np.where(moved[:, None], corrected, boxes)
    urge = 3 * np.sqrt(confidence) / rng.random(len(boxes))
    chosen = np.argsort(-urge)[: min(PER_SCENE, int((urge > 1).sum()))]
    return cut_patches(plan, scene.pyramid, boxes[chosen]), confidence[chosen]


def _batch(
    plan: Plan, positives: Positives, negatives: Negatives, picks: np.ndarray, rng: np.random.Generator
) -> Batch:
    chosen = rng.integers(len(positives.patches), size=POSITIVES + PARTS)
    patches = [positives.patches[index] for index in chosen] + [negatives.patches[index] for index in picks]
    size = plan.window.object_size
    # Half the positives are as far off as a survivor, and half as near as a corrected box.
    spread = np.concatenate([rng.choice([0.45, 1.0], POSITIVES), np.full(PARTS + len(picks), 0.45)])
    shift = (
        rng.normal(0, 1, (len(patches), 2)).clip(-2.3, 2.3)
        * spread[:, None]
        * 0.09
        * np.sqrt(size * size.prod() ** 0.5)
    )
    log_scale = rng.normal(0, 0.13, len(patches)).clip(-0.3, 0.3) * spread
    parts = slice(POSITIVES, POSITIVES + PARTS)
    shift[parts], log_scale[parts] = rng.uniform(-0.35, 0.35, (PARTS, 2)) * size, rng.uniform(-1.0, -0.62, PARTS)
    views = random_views(plan, shift, log_scale, rng)
    crops = rendered(plan, patches, views, crop_shape(plan.fine_window), plan.fine_scale, rng)
    cover(crops, negatives.patches, rng)
    relight(crops, rng)
    views = replace(views, shift=views.shift[:POSITIVES], axes=views.axes[:POSITIVES])
    return Batch(fine_histograms(crops), views.corrections(positives.sizes[chosen[:POSITIVES]], size) / BOX_UNIT)


def fit_second_look(plan: Plan, first: FirstLook, positives: Positives, scenes: Scenes, shop: Workshop) -> SecondLook:
    network = Network(plan.fine_window, plan.layers, shop.rng("second weights"))
    optimisers: list[Muon | AdamW] = [Muon(weights, plan.rate, plan.decay) for weights in network.weights[:-1]]
    optimisers += [AdamW(network.weights[-1], 0.001, 0.3), *(AdamW(bias, 0.003) for bias in network.biases)]
    negatives = Negatives(patch_shape(plan), NEGATIVE_BYTES // (3 * math.prod(patch_shape(plan))))
    generous = replace(first, floor=first.floor - 0.5)
    interval = min(MAX_ROUND, plan.steps // 6 + 1)

    def rounded() -> SecondLook:
        rng = shop.rng("ranges")
        batches = [_batch(plan, positives, negatives, negatives.draw((NEGATIVES,), rng), rng) for _ in range(12)]
        return network.rounded([batch.cells for batch in batches], plan.mirror)

    def mine(step: int) -> None:
        second = rounded() if step else None
        count = math.ceil(SCENES_PER_STEP * interval * (1 if step else 2))
        for found in shop.each(
            lambda n: _mine(plan, generous, second, scenes, shop.rng("mine", step, n)), range(count)
        ):
            negatives.add(*found)
        if not len(negatives.confidence):
            raise DataError("the backgrounds are too plain to learn from; add --negatives FOLDER with varied photos")

    def shard(job: tuple[int, int, np.ndarray]) -> tuple[float, np.ndarray, list[np.ndarray]]:
        rng = shop.rng("shard", *job[:2])
        return network.gradients(_batch(plan, positives, negatives, job[2], rng), rng)

    with shop.progress("Training the second look", plan.steps, "steps") as advance:
        for step in range(plan.steps):
            if step % interval == 0:
                mine(step)
            picks = negatives.draw((SHARDS, NEGATIVES), shop.rng("picks", step))
            _, scores, gradients = zip(
                *shop.spread(shard, [(step, n, row) for n, row in enumerate(picks)]), strict=True
            )
            negatives.confidence[picks] = (negatives.confidence[picks] + expit(np.array(scores)[:, -NEGATIVES:])) / 2
            for optimiser, parts in zip(optimisers, zip(*gradients, strict=True), strict=True):
                optimiser.step(sum(parts[1:], parts[0]), schedule(step, plan.steps))
            advance()
    return rounded()
