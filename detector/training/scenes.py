"""Scenes to mine for negatives: random pieces of the training photos, enlarged, turned and relit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from detector.errors import DataError
from detector.image import decode
from detector.training.augment import relight
from detector.training.corpus import fully_labelled
from detector.training.dataset import Photo
from detector.vision.boxes import areas, intersection, iou
from detector.vision.pyramid import Pyramid, halved

SIDE = 448  # pixels; a scene is no larger
MAX_ZOOM = 3.0  # a model that never saw soft texture fires on blurred walls and grass
SOURCE_PIXELS = 1_500_000  # larger photos are halved first
CACHE_BYTES = 300 << 20
NEAR_IOU = 0.3  # a window that overlaps a label less is a negative, so parts of objects are mined too


@dataclass(frozen=True, eq=False)
class Scene:
    pyramid: Pyramid
    boxes: np.ndarray
    ignored: np.ndarray

    @property
    def megapixels(self) -> float:
        return self.pyramid.octaves[0].size / 3e6

    def clear(self, boxes: np.ndarray, near: float = NEAR_IOU) -> np.ndarray:
        """(n,) whether each box is surely not an object."""
        doubtful = (intersection(boxes, self.ignored) > 0.4 * areas(boxes)[:, None]) | (iou(boxes, self.ignored) > 0.2)
        return ~doubtful.any(axis=1) & (iou(boxes, self.boxes) < near).all(axis=1)


class Scenes:
    def __init__(self, photos: Sequence[Photo], mirror: bool) -> None:
        self.photos = [photo for photo in photos if fully_labelled(photo)]
        if not self.photos:
            raise DataError(
                "ignored regions cover every photo, so nothing shows the background; add --negatives FOLDER"
            )
        self._mirror = mirror
        self._cache: dict[Photo, np.ndarray] = {}
        self._cached_bytes = 0

    def _pixels(self, photo: Photo) -> np.ndarray:
        if photo in self._cache:
            return self._cache[photo]
        halvings = math.ceil(math.log(max(photo.width * photo.height / SOURCE_PIXELS, 1), 4))
        pixels = decode(photo.path, lambda *_: 2**halvings).pixels
        while pixels.size > 3.1 * SOURCE_PIXELS and min(pixels.shape[:2]) >= 2:
            pixels = halved(pixels)
        if self._cached_bytes < CACHE_BYTES:
            self._cache[photo] = pixels
            self._cached_bytes += pixels.size
        return pixels

    def draw(self, rng: np.random.Generator, plain: bool = False) -> Scene:
        """A random scene; a `plain` one is as the photo has it."""
        photo = self.photos[rng.integers(len(self.photos))]
        pixels = self._pixels(photo)
        extent = np.array(pixels.shape[1::-1])
        scale = extent / (photo.width, photo.height)
        if plain:
            return Scene(Pyramid(pixels), photo.boxes * np.tile(scale, 2), photo.ignored * np.tile(scale, 2))

        whole = min(SIDE / extent.max(), 0.85)
        zoom = np.exp(rng.uniform(np.log(whole), np.log(MAX_ZOOM)) + rng.normal(0, 0.05, 2))
        piece = np.clip(SIDE / zoom, 1, extent).astype(int)
        (x, y), size = rng.integers(0, extent - piece + 1), np.maximum(piece * zoom, 1).astype(int)
        smoothing = cv2.INTER_AREA if zoom.min() < 0.6 else cv2.INTER_LINEAR
        pixels = cv2.resize(pixels[y : y + piece[1], x : x + piece[0]], size.tolist(), interpolation=smoothing)
        regions = (np.concatenate([photo.boxes, photo.ignored]) * np.tile(scale, 2) - (x, y, x, y)) * np.tile(
            size / piece, 2
        )
        if self._mirror and rng.random() < 0.5:
            pixels, regions = cv2.flip(pixels, 1), regions[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (size[0], 0, size[0], 0)
        if not len(regions) and rng.random() < 0.35:  # an empty scene is still empty at any angle
            turn = cv2.getRotationMatrix2D((size / 2).tolist(), rng.uniform(0, 360), 1)
            pixels = cv2.warpAffine(pixels, turn, size.tolist(), borderMode=cv2.BORDER_REFLECT)
        if rng.random() < 0.5:
            relight(pixels[None], 1, rng)
        return Scene(Pyramid(pixels), regions[: len(photo.boxes)], regions[len(photo.boxes) :])
