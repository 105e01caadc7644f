"""Train the second look, mining its hard negatives as it goes."""

import math
from dataclasses import replace

import cv2
import numpy as np
from scipy.special import expit

from detector.errors import DataError
from detector.training.augment import Views, cover, random_views, relight, rendered
from detector.training.first_fit import hits_in
from detector.training.network import Batch, Network
from detector.training.optimisers import AdamW, Muon, schedule
from detector.training.patches import Positives, cut_patches, patch_shape
from detector.training.plan import Plan
from detector.training.scenes import NEAR_IOU, Scene, Scenes
from detector.training.workshop import Workshop
from detector.vision.first_look import FirstLook
from detector.vision.histograms import fine_histograms
from detector.vision.patterns import BOX_UNIT, Judge, crop_shape
from detector.vision.pyramid import halved
from detector.vision.second_look import SecondLook, hopeful, judged, survivors

SHARDS = 2  # of a step's batch, each one thread's work; fixed, so that the number of cores changes no result
POSITIVES, PARTS, NEGATIVES = 27, 2, 35  # in a shard; a part is a small piece of a positive, and counts as negative
NEGATIVE_BYTES = 700 << 20
MAX_ROUND = 500  # steps between two rounds of mining
PER_SCENE = 10  # negatives
CORRECTED_IOU = 0.38  # a box that overlaps its object less, though it was corrected, is a negative
FLOOR_SLACK = 0.5  # mining lowers the first look's floor this much
SHIFT, RESCALE = 0.1, 0.14  # how far off its object a survivor is: the spreads of its centre and of its log size
NEAR = 0.45  # a corrected box is this share as far off
FAR_SHARE = (0.7, 0.25)  # of the positives that are as far off as a survivor, for the first judge and the second
NEGATIVE_EASE = 0.001  # added to a patch's error, so that an easy one is still drawn now and then


class Pool:
    """Patches of one kind. The more the network errs on one, the more often it is drawn."""

    def __init__(self, patches: np.ndarray, ease: float) -> None:
        self.patches = patches
        self.error = np.full(len(patches), 0.3)  # a running mean of the confidence given to the wrong answer
        self._ease = ease

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Indices. The square root keeps a few wrong labels from taking over."""
        ladder = np.sqrt(self.error + self._ease).cumsum()
        return np.searchsorted(ladder, rng.random(shape) * ladder[-1])

    def learn(self, picks: np.ndarray, error: np.ndarray) -> None:
        self.error[picks] = (self.error[picks] + error) / 2


class Negatives(Pool):
    """A pool that fills up, and then makes room by dropping its easiest."""

    def __init__(self, shape: tuple[int, int], capacity: int) -> None:
        self._room = np.empty((capacity, *shape, 3), np.uint8)
        super().__init__(self._room[:0], NEGATIVE_EASE)

    def add(self, patches: np.ndarray, error: np.ndarray) -> None:
        held = len(self.error)
        fresh = min(len(patches), len(self._room) - held)
        self.patches, self.error = self._room[: held + fresh], np.concatenate([self.error, np.full(fresh, np.inf)])
        extra = len(patches) - fresh
        easiest = np.argpartition(self.error, extra - 1)[:extra] if extra else np.empty(0, int)
        slots = np.concatenate([np.arange(held, held + fresh), easiest])
        self.patches[slots], self.error[slots] = patches, error


def _mine(
    plan: Plan, first: FirstLook, earlier: Judge | None, judge: Judge | None, scene: Scene, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Patches of the false boxes that reach a judge in one scene, and the confidence that it has in each."""
    boxes, _ = survivors(hits_in(plan, first, scene))
    if earlier:
        boxes, scores = judged(earlier, scene.pyramid, boxes)
        boxes = boxes[hopeful(boxes, scores, plan.hopeless - plan.slack)]
    boxes = boxes[scene.clear(boxes, CORRECTED_IOU if earlier else NEAR_IOU)]
    confidence = np.full(len(boxes), 0.1)
    if judge:
        corrected, scores = judged(judge, scene.pyramid, boxes)
        confidence = expit(scores)
        if len(plan.looks) == 1:  # it will meet its own corrections
            boxes = np.where(((rng.random(len(boxes)) < 0.6) & scene.clear(corrected))[:, None], corrected, boxes)
    urge = 3 * np.sqrt(confidence) / rng.random(len(boxes))
    chosen = np.argsort(-urge)[: min(PER_SCENE, int((urge > 1).sum()))]
    return cut_patches(plan, scene.pyramid, boxes[chosen]), confidence[chosen]


def _batch(
    plan: Plan, index: int, positives: Positives, negatives: Negatives, picks: np.ndarray, rng: np.random.Generator
) -> Batch:
    look, size = plan.looks[index], plan.window.object_size
    chosen, picks = np.split(picks, [POSITIVES + PARTS])
    patches = [positives.patches[n] for n in chosen] + [negatives.patches[n] for n in picks]
    spread = np.full(len(patches), NEAR)
    spread[:POSITIVES] = np.where(rng.random(POSITIVES) < FAR_SHARE[index], 1, NEAR)
    shift = rng.normal(0, 1, (len(patches), 2)).clip(-2.3, 2.3) * np.outer(
        spread, SHIFT * np.sqrt(size * size.prod() ** 0.5)
    )
    log_scale = rng.normal(0, 1, len(patches)).clip(-2.3, 2.3) * spread * RESCALE
    parts = slice(POSITIVES, POSITIVES + PARTS)
    shift[parts], log_scale[parts] = rng.uniform(-0.35, 0.35, (PARTS, 2)) * size, rng.uniform(-1.0, -0.62, PARTS)
    if rng.random() < 0.7:  # one is too large instead
        shift[POSITIVES], log_scale[POSITIVES] = shift[POSITIVES] / 2, rng.uniform(0.55, 0.8)
    views = random_views(plan, shift, log_scale, rng)
    crops = rendered(plan, patches, views, crop_shape(plan.fine_window(look)), look.scale, rng)
    cover(crops, [negatives.patches, positives.patches], rng)
    relight(crops, look.scale * plan.blur, rng)
    corrections = Views(shift[:POSITIVES], views.axes[:POSITIVES]).corrections(
        positives.sizes[chosen[:POSITIVES]], size
    )
    stack = crops.reshape(-1, *crops.shape[2:])
    grey = cv2.cvtColor(stack, cv2.COLOR_BGR2GRAY).reshape(crops.shape[:3])
    colour = np.stack([plane.reshape(len(crops), -1, plane.shape[1]) for plane in cv2.split(halved(stack))], axis=1)
    return Batch(fine_histograms(grey, colour), corrections / BOX_UNIT)


def fit_judge(
    plan: Plan, first: FirstLook, earlier: Judge | None, positives: Positives, scenes: Scenes, shop: Workshop
) -> Judge:
    """The plan's first judge or, given that one as `earlier`, its second."""
    index = int(earlier is not None)
    look = plan.looks[index]
    network = Network(plan.fine_window(look), look.layers, shop.rng("weights", index))
    optimisers: list[Muon | AdamW] = [Muon(weights, look.rate, look.decay) for weights in network.weights[:-1]]
    optimisers += [AdamW(network.weights[-1], 0.001, 0.3), *(AdamW(bias, 0.003) for bias in network.biases)]
    negatives = Negatives(patch_shape(plan), NEGATIVE_BYTES // (3 * math.prod(patch_shape(plan))))
    first = replace(first, floor=first.floor - FLOOR_SLACK)
    interval = min(MAX_ROUND, look.steps // 6 + 1)

    examples = Pool(positives.patches, plan.ease)

    def draw(shards: int, rng: np.random.Generator) -> np.ndarray:
        return np.hstack([examples.draw((shards, POSITIVES + PARTS), rng), negatives.draw((shards, NEGATIVES), rng)])

    def rounded() -> Judge:
        rng = shop.rng("ranges")
        return network.rounded([_batch(plan, index, positives, negatives, picks, rng).cells for picks in draw(6, rng)])

    def mine(step: int) -> None:
        judge = rounded() if step else None
        count = math.ceil(look.scenes * interval * (1 if step else 2))
        generators = (shop.rng("mine", index, step, n) for n in range(count))
        for found in shop.each(lambda rng: _mine(plan, first, earlier, judge, scenes.draw(rng), rng), generators):
            negatives.add(*found)
        if not len(negatives.patches):
            raise DataError("the backgrounds are too plain to learn from; add --negatives FOLDER with varied photos")

    def shard(job: tuple[np.ndarray, np.random.Generator]) -> tuple[float, np.ndarray, list[np.ndarray]]:
        return network.gradients(_batch(plan, index, positives, negatives, *job), job[1])

    with shop.progress("Training the second look", look.steps, "steps") as advance:
        for step in range(look.steps):
            if step % interval == 0:
                mine(step)
            rng = shop.rng("step", index, step)
            picks = draw(SHARDS, rng)
            _, scores, gradients = zip(*shop.spread(shard, zip(picks, rng.spawn(SHARDS), strict=True)), strict=True)
            confidence = expit(np.array(scores))
            examples.learn(picks[:, :POSITIVES], 1 - confidence[:, :POSITIVES])
            negatives.learn(picks[:, -NEGATIVES:], confidence[:, -NEGATIVES:])
            for optimiser, parts in zip(optimisers, zip(*gradients, strict=True), strict=True):
                optimiser.step(sum(parts[1:], parts[0]), schedule(step, look.steps))
            advance()
    return rounded()


def fit_second_look(plan: Plan, first: FirstLook, positives: Positives, scenes: Scenes, shop: Workshop) -> SecondLook:
    judges: list[Judge] = []
    for _ in plan.looks:
        judges.append(fit_judge(plan, first, judges[0] if judges else None, positives, scenes, shop))
    return SecondLook(tuple(judges), plan.hopeless, plan.mirror, share=plan.share)
