"""Train a model from positives alone, with one of the paper's cones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import cv2
import numpy as np

from detector.cones import CircularCone, CoveringCone
from detector.cones.strict import ProjectedStrictCone
from detector.errors import DataError, UsageError
from detector.image import read_image
from detector.model import Model
from detector.training.augment import Views, random_views
from detector.training.corpus import Corpus
from detector.training.dataset import Photo
from detector.training.first_fit import window_vectors
from detector.training.patches import MIN_PITCH, ROOM
from detector.training.plan import Plan, scanned_pixels
from detector.training.warp import warped
from detector.training.workshop import Progress, Workshop, silent, workshop
from detector.vision.angle_look import AngleLook, contrasts
from detector.vision.boxes import centres
from detector.vision.filters import Filters
from detector.vision.histograms import BORDER, CELL, CHANNELS, histograms
from detector.vision.pyramid import LEVELS_PER_OCTAVE, Pyramid, level_of

# Each with its number of axes. The circular cone must hold every sample, so on more axes it is hardly a boundary.
CONES = {"strict": (ProjectedStrictCone, 32), "covering": (CoveringCone, 32), "circular": (CircularCone, 8)}
VIEWS = 2000  # to fit to; the strict cone's cost grows with them
TRIALS = 400  # views of held-back boxes, to calibrate on
MARGIN = 4.0  # more pixels on each side of the object, as `contrasts` uses up the window's rim
SHIFT, LOG_SCALE, TILT = 1.0, 0.05, 2.0  # pixels, and degrees: mild, for a cone that holds more takes in background
MIN_QUARTILE_RANGE = math.radians(2)  # a few held-back boxes can agree by chance
LOWEST = 0.005  # the confidence at which the scan stops reporting
THRESHOLD = 0.25  # accepts three held-back examples in four


@dataclass(frozen=True, eq=False)
class Example:
    """A box and its surroundings, cut without resampling from the octave that a scan would find it in.

    The polyhedral trainer's patches are resampled twice. Their blur would make held-back angles too small.
    """

    pixels: np.ndarray  # (height, width, 3) uint8
    box: np.ndarray  # (4,) in those pixels

    @property
    def inside(self) -> tuple[slice, slice]:
        x1, y1, x2, y2 = self.box.clip(0)
        return slice(int(y1), math.ceil(y2)), slice(int(x1), math.ceil(x2))


def train_one_class(
    corpus: Corpus, plan: Plan, cone: str, workers: int | None = None, progress: Progress = silent
) -> Model:
    """A confidence is the share of held-back examples that lie further from the cone, by a logistic curve."""
    if cone not in CONES:
        raise UsageError(f"there is no {cone} cone; choose polyhedral, {', '.join(CONES)}")
    tight, plan = not plan.margin, replace(plan, margin=plan.margin + MARGIN, tilt=TILT)
    with workshop(plan.seed, workers, progress) as shop:
        rng = shop.rng("one class")
        examples = _examples(plan, corpus.training, VIEWS, shop), _examples(plan, corpus.held_back, TRIALS, shop)
        training, held_back = (
            list(islice(cycle(some), count)) for some, count in zip(examples, (VIEWS, TRIALS), strict=True)
        )
        if tight:
            training, held_back = _in_clutter(training, rng), _in_clutter(held_back, rng)
        with progress(f"Fitting the {cone} cone", 2, "steps") as advance:
            look = _fitted(plan, cone, training, rng)
            advance()
            angles = np.array([_best_angle(plan, look, example, rng) for example in held_back])
            advance()

    low, middle, high = np.quantile(angles, [0.25, 0.5, 0.75]).tolist()
    if middle >= look.limit:
        raise DataError(f"most held-back examples of {plan.name} are flat or too faint to find; check the boxes")
    slope = 2 * math.log(3) / max(high - low, MIN_QUARTILE_RANGE)
    look = replace(look, limit=min(middle + math.log(1 / LOWEST - 1) / slope, look.limit))
    recipe = {"cone": cone, "photos": len(corpus.training), "boxes": len(examples[0]), "views": VIEWS}
    recipe |= {"seed": plan.seed, "mirror": plan.mirror, "margin": plan.margin}
    model = Model(plan.name, plan.window, look, slope=slope, offset=slope * middle, threshold=THRESHOLD, iou=plan.iou)
    recall = float(np.mean(model.confidence(-angles) >= THRESHOLD))
    figures = {"boxes": len(examples[1]), "recall": round(recall, 3)}
    return replace(model, scanned_pixels=scanned_pixels(corpus, plan), recipe=recipe, figures=figures)


def _fitted(plan: Plan, cone: str, examples: Sequence[Example], rng: np.random.Generator) -> AngleLook:
    jitter = rng.uniform(-1, 1, (len(examples), 3))
    views = random_views(plan, SHIFT * jitter[:, :2], LOG_SCALE * jitter[:, 2], rng)
    features = [contrasts(cells) for cells in _cells(plan, examples, views, 0)]
    size = features[0].shape[1:3]
    vectors = np.concatenate([window_vectors(planes, np.zeros(1, int), size) for planes in features])
    if not vectors.any():
        raise DataError(f"the examples of {plan.name} are flat, with no shape to learn; check the boxes")
    kind, axes = CONES[cone]
    fitted = kind(max_axes=axes).fit(vectors)
    return AngleLook(Filters.rounded(fitted.axes.T.reshape(*size, 2 * CHANNELS, -1)), fitted.outline, math.pi / 2)


def _best_angle(plan: Plan, look: AngleLook, example: Example, rng: np.random.Generator) -> float:
    """What a scan would report: the best of the windows around the object, on the three nearest levels."""
    zoom = 2 ** ((rng.uniform(-0.5, 0.5) + np.arange(-1, 2)) / LEVELS_PER_OCTAVE)
    views = Views(rng.uniform(-0.5, 0.5, (3, 2)) * CELL, zoom[:, None, None] * np.eye(2))
    scores = np.concatenate([look.scan(cells)[1] for cells in _cells(plan, [example] * 3, views, 1)])
    return -float(scores.max()) if len(scores) else look.limit


def _cells(plan: Plan, examples: Sequence[Example], views: Views, spare: int) -> list[np.ndarray]:
    """The histograms of each view's window, with `spare` more cells on every side."""
    height, width = (CELL * (cells + 2 * spare) + 2 * BORDER for cells in plan.window.shape)
    boxes = np.array([example.box for example in examples])
    pitch = plan.window.pitch(boxes)[:, None]
    images, middle = [example.pixels for example in examples], centres(boxes) + views.shift * pitch
    crops = warped(images, middle, views.axes * pitch[:, :, None], (height, width))
    return [histograms(cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY)) for crop in crops]


def _examples(plan: Plan, photos: Sequence[Photo], most: int, shop: Workshop) -> list[Example]:
    """Up to `most` of the photos' boxes, at random."""
    window = plan.window
    usable = [(photo, box) for photo in photos for box in photo.boxes[window.pitch(photo.boxes) >= MIN_PITCH]]
    if not usable:
        width, height = MIN_PITCH * window.object_size
        raise DataError(f"too few boxes of {plan.name} are {width:.0f}×{height:.0f} px or more; use larger photos")
    chosen: dict[Photo, list[np.ndarray]] = {}
    for index in shop.rng("examples").permutation(len(usable))[:most]:
        chosen.setdefault(usable[index][0], []).append(usable[index][1])

    def cut(photo: Photo) -> list[Example]:
        octaves, found = Pyramid(read_image(photo.path)).octaves, []
        for box, pitch in zip(chosen[photo], window.pitch(np.array(chosen[photo])), strict=True):
            octave = min(max(level_of(pitch) // LEVELS_PER_OCTAVE, 0), len(octaves) - 1)
            box, pitch = box / 2**octave, pitch / 2**octave
            reach = ROOM * pitch * (CELL * np.array(window.shape[::-1]) / 2 + CELL + BORDER)
            extent = np.ceil(2 * reach).astype(int)
            corner = np.floor(centres(box[None]) - reach)
            pixels = warped([octaves[octave]], corner + extent / 2, np.eye(2)[None], (extent[1], extent[0]))[0]
            found.append(Example(pixels, box - np.tile(corner[0], 2)))
        return found

    examples = []
    with shop.progress("Reading the examples", len(chosen), "photos") as advance:
        for found in shop.each(cut, chosen):
            examples += found
            advance()
    return examples


def _in_clutter(examples: Sequence[Example], rng: np.random.Generator) -> list[Example]:
    """Surround each tight crop with a turned, enlarged piece of another.

    Left alone, its edge repeats outwards, and the cone learns those streaks, which no photo has.
    """
    surrounded = []
    for example in examples:
        other = examples[int(rng.integers(len(examples)))]
        donor, own = other.pixels[other.inside], np.zeros(example.pixels.shape[:2], np.float32)
        own[example.inside] = 1
        cv2.GaussianBlur(own, (0, 0), 1.5, own)
        pivot = rng.uniform(0, donor.shape[1::-1]).tolist()
        turn = cv2.getRotationMatrix2D(pivot, rng.uniform(0, 360), rng.uniform(1, 3))
        clutter = cv2.warpAffine(donor, turn, own.shape[::-1], borderMode=cv2.BORDER_REFLECT)
        surrounded.append(replace(example, pixels=cv2.blendLinear(example.pixels, clutter, own, 1 - own)))
    return surrounded
