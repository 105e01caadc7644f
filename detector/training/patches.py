"""Patches: pieces of photos, each about one box with room around it, from which training samples are drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detector.errors import DataError
from detector.image import read_image
from detector.training.dataset import Photo
from detector.training.plan import Plan
from detector.training.warp import warped
from detector.training.workshop import Workshop
from detector.vision.boxes import centres, sizes
from detector.vision.histograms import BORDER, CELL
from detector.vision.patterns import crop_shape
from detector.vision.pyramid import Pyramid

DETAIL = 1.15  # patches are this much finer than the second look, so that a second resampling blurs them little
ROOM = 1.3  # and this much wider, for shifted and rescaled views
MIN_PITCH = 0.6  # a box that would have to be enlarged more teaches blur
POSITIVE_BYTES = 500 << 20  # past this, a random part of the boxes is used


def patch_scale(plan: Plan) -> float:
    """Pixels of a patch per pixel of the first look's window."""
    return DETAIL * plan.looks[-1].scale


def patch_shape(plan: Plan) -> tuple[int, int]:
    height, width = (
        math.ceil(max(fine * DETAIL * ROOM, (CELL * cells + 2 * BORDER) * patch_scale(plan)))
        for fine, cells in zip(crop_shape(plan.fine_window(plan.looks[-1])), plan.window.shape, strict=True)
    )
    return height, width


def cut_patches(plan: Plan, pyramid: Pyramid, boxes: np.ndarray) -> np.ndarray:
    """(n, height, width, 3) patches in which each box has the window's size."""
    pitch = plan.window.pitch(boxes) / patch_scale(plan)
    source, unit = pyramid.octaves_for(pitch)
    axes = (pitch / unit)[:, None, None] * np.eye(2)
    return warped([pyramid.octaves[index] for index in source], centres(boxes) / unit[:, None], axes, patch_shape(plan))


@dataclass(frozen=True, eq=False)
class Positives:
    patches: np.ndarray  # (n, height, width, 3) uint8
    sizes: np.ndarray  # (n, 2) the width and height of each box, in pixels of the first look's window
    too_small: int  # boxes left out


def collect_positives(plan: Plan, photos: Sequence[Photo], shop: Workshop) -> Positives:
    usable = [photo.boxes[plan.window.pitch(photo.boxes) >= MIN_PITCH] for photo in photos]
    count = sum(map(len, usable))
    if not count:
        width, height = MIN_PITCH * plan.window.object_size
        raise DataError(f"every {plan.name} to train on is smaller than {width:.0f}×{height:.0f} px; use larger photos")
    capacity = POSITIVE_BYTES // (3 * math.prod(patch_shape(plan)))
    taken = np.split(shop.rng("positives").permutation(count) < capacity, np.cumsum([len(b) for b in usable])[:-1])
    work = [(photo, boxes[take]) for photo, boxes, take in zip(photos, usable, taken, strict=True) if take.any()]
    boxes = np.concatenate([boxes for _, boxes in work])
    patches = np.empty((len(boxes), *patch_shape(plan), 3), np.uint8)
    filled = 0
    with shop.progress("Reading the examples", len(work), "photos") as advance:
        for part in shop.each(lambda job: cut_patches(plan, Pyramid(read_image(job[0].path)), job[1]), work):
            patches[filled : filled + len(part)] = part
            filled += len(part)
            advance()
    return Positives(
        patches, sizes(boxes) / plan.window.pitch(boxes)[:, None], sum(len(p.boxes) for p in photos) - count
    )
