"""Turn crops into labelled photos, by pasting them among pieces of backgrounds.

A crop shows nothing around its object, but a scanning window does. Pieces of background are pasted the same way, so
that a seam is no sign of an object.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from detector.errors import DataError
from detector.image import decode
from detector.training.corpus import Corpus
from detector.training.dataset import Photo
from detector.training.plan import Plan

GRID = 3  # slots a side
CROPS_PER_PHOTO = 5  # the other slots hold background
SLOT = 1.7  # crops wide and tall
ZOOM = 1.6  # pixels per pixel of the first look's window: enough for the second look
MIN_PASTED = 300  # fewer training crops are pasted several times, on different backgrounds
MAX_SOURCES = 500  # background photos in memory, each shrunk to a few slots


def collaged(crops: Corpus, backgrounds: Corpus, plan: Plan, folder: Path) -> Corpus:
    """Write the photos into `folder`. Held-back crops go on held-back backgrounds, where there are any."""
    rng = np.random.default_rng(plan.seed)
    clean = [[p for p in part if not len(p.ignored)] for part in (backgrounds.training, backgrounds.held_back)]
    if not any(clean):
        raise DataError("every photo in --negatives has labelled boxes; crops need some photos with none")
    repeats = math.ceil(MIN_PASTED / len(crops.training))
    training = _photos(crops.training * repeats, clean[0] or clean[1], plan, folder / "training", rng)
    held_back = _photos(crops.held_back, clean[1] or clean[0], plan, folder / "held-back", rng)
    # Backgrounds that are crops themselves hold too few windows to be worth a scan.
    roomy = 4 * ZOOM**2 * plan.object_height * plan.object_width
    scenes = (
        tuple(p for p in part if p.width * p.height > roomy) for part in (backgrounds.training, backgrounds.held_back)
    )
    return Corpus(training, held_back) + Corpus(*scenes)


def _shrunk(photo: Photo, size: np.ndarray) -> np.ndarray:
    """The photo, no larger than it takes to cover `size`."""
    scale = min((size / (photo.width, photo.height)).max(), 1)
    pixels = decode(photo.path, lambda *_: 2 ** int(-math.log2(scale))).pixels
    return _resized(pixels, np.maximum(np.rint(scale * np.array([photo.width, photo.height])), 1).astype(int))


def _resized(pixels: np.ndarray, size: np.ndarray) -> np.ndarray:
    return cv2.resize(
        pixels, size.tolist(), interpolation=cv2.INTER_AREA if size[1] < len(pixels) else cv2.INTER_LINEAR
    )


def _paste(canvas: np.ndarray, pixels: np.ndarray, x: int, y: int) -> None:
    """With an edge that fades over two pixels."""
    height, width = pixels.shape[:2]
    fades = (np.minimum(np.minimum(np.arange(n), np.arange(n)[::-1]) + 1, 3) / 3 for n in (height, width))
    opacity = np.outer(*fades)[:, :, None]
    target = canvas[y : y + height, x : x + width]
    target[:] = opacity * pixels + (1 - opacity) * target


def _photos(
    crops: Sequence[Photo], backgrounds: Sequence[Photo], plan: Plan, folder: Path, rng: np.random.Generator
) -> tuple[Photo, ...]:
    folder.mkdir()
    size = np.rint(ZOOM * plan.window.object_size).astype(int)
    slot = np.ceil(SLOT * size).astype(int)
    sources = [_shrunk(backgrounds[i], 2 * slot) for i in rng.permutation(len(backgrounds))[:MAX_SOURCES]]

    def piece(wanted: np.ndarray) -> np.ndarray:
        source = sources[rng.integers(len(sources))]
        extent = np.array(source.shape[1::-1])
        width, height = part = np.maximum(wanted * min((extent / wanted).min(), 1), 1).astype(int)
        x, y = rng.integers(0, extent - part + 1)
        return _resized(source[y : y + height, x : x + width], wanted)

    order = rng.permutation(len(crops))
    groups = [order[start : start + CROPS_PER_PHOTO] for start in range(0, len(order), CROPS_PER_PHOTO)]
    photos = []
    for number, group in enumerate(groups + [order[:0]] * len(groups)):  # as many again with no object
        canvas = np.vstack([np.hstack([piece(slot) for _ in range(GRID)]) for _ in range(GRID)])
        boxes = []
        for index, place in enumerate(rng.permutation(GRID * GRID)):
            if index < len(group):
                crop = crops[group[index]]
                own = np.array([crop.width, crop.height])
                fitted = np.clip(own * ZOOM / plan.window.pitch(np.array([[0, 0, *own]])), 1, slot).astype(int)
                pixels = _resized(_shrunk(crop, fitted), fitted)
            else:
                fitted, pixels = size, piece(size)
            x, y = slot * divmod(place, GRID) + rng.integers(0, slot - fitted + 1)
            _paste(canvas, pixels, x, y)
            boxes.append([x, y, x + fitted[0], y + fitted[1]])
        path = folder / f"{number}.bmp"
        path.write_bytes(cv2.imencode(".bmp", canvas)[1].tobytes())
        photos.append(Photo(path, canvas.shape[1], len(canvas), np.array(boxes, float)[: len(group)], np.empty((0, 4))))
    return tuple(photos)
