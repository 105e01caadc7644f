"""The image pyramid: colour octaves, and four grey levels in each. Level k is 2^(−k/4) of the photo's size."""

import math

import cv2
import numpy as np

LEVELS_PER_OCTAVE = 4


def level_of(ratio: float) -> int:
    """The level at which something `ratio` times as tall as a window's object best fills the window."""
    return round(LEVELS_PER_OCTAVE * math.log2(ratio))


def halved(pixels: np.ndarray) -> np.ndarray:
    """Means of 2×2 blocks. An odd row or column is dropped, so that the scale is exactly a half."""
    height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
    return cv2.resize(pixels[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)


class Pyramid:
    """Octaves of a photo, from octave `finest` down. `pixels` are BGR, already shrunk by 2^`given`."""

    def __init__(self, pixels: np.ndarray, finest: int = 0, given: int = 0) -> None:
        while given < finest and min(pixels.shape[:2]) >= 2:
            pixels, given = halved(pixels), given + 1
        self.finest = given
        self.octaves = [pixels]
        while min(self.octaves[-1].shape[:2]) >= 16:
            self.octaves.append(halved(self.octaves[-1]))
        self._grey: dict[int, np.ndarray] = {}

    def _source(self, level: int) -> int:
        return min(max(level // LEVELS_PER_OCTAVE - self.finest, 0), len(self.octaves) - 1)

    def shape(self, level: int) -> tuple[int, int]:
        """A level's height and width."""
        source = self._source(level)
        height, width = self.octaves[source].shape[:2]
        scale = 2 ** (source + self.finest - level / LEVELS_PER_OCTAVE)
        return round(height * scale), round(width * scale)

    def level(self, level: int) -> tuple[np.ndarray, tuple[float, float]]:
        """A level's grey pixels, and the true width and height of one of them in pixels of the photo."""
        source = self._source(level)
        if source not in self._grey:
            self._grey[source] = cv2.cvtColor(self.octaves[source], cv2.COLOR_BGR2GRAY)
        grey = self._grey[source]
        height, width = self.shape(level)
        unit = 2 ** (source + self.finest)
        pitch = unit * grey.shape[1] / width, unit * grey.shape[0] / height
        return (grey if grey.shape == (height, width) else cv2.resize(grey, (width, height))), pitch

    def crops(
        self, centres: np.ndarray, pitch: np.ndarray, shape: tuple[int, int], mirrored: bool = False
    ) -> np.ndarray:
        """(n, *shape, 3) crops about (n, 2) centres, whose pixels each span (n,) `pitch` pixels of the photo.

        With `mirrored`, their n mirror images follow.
        """
        # The coarsest octave that is hardly enlarged: bilinear sampling skips no pixel up to a step of 2.
        source = np.clip(np.floor(np.log2(pitch * 1.1)).astype(int) - self.finest, 0, len(self.octaves) - 1)
        unit = 2.0 ** (source + self.finest)
        axes = (pitch / unit)[:, None, None] * np.eye(2)
        crops = warped([self.octaves[index] for index in source], centres / unit[:, None], axes, shape)
        return (
            np.concatenate([crops, cv2.flip(crops.reshape(-1, shape[1], 3), 1).reshape(crops.shape)])
            if mirrored
            else crops
        )


def warped(
    images: list[np.ndarray],
    centres: np.ndarray,
    axes: np.ndarray,
    shape: tuple[int, int],
    limits: np.ndarray | None = None,
) -> np.ndarray:
    """One crop (n, *shape, 3) from each image; `axes` (n, 2, 2) turn a step in the crop into one in the image.

    Outside the image, or outside its box in `limits` (n, 4), the edge repeats.
    """
    half = np.array(shape[::-1]) / 2
    crops = np.empty((len(images), *shape, 3), np.uint8)
    if limits is None:
        limits = np.array([(0, 0, *image.shape[1::-1]) for image in images]).reshape(-1, 4)
    reach = np.abs(axes) @ half + 2
    low = np.clip(centres - reach, limits[:, :2], limits[:, 2:] - 1).astype(int)
    high = np.clip(centres + reach, low + 1, limits[:, 2:]).astype(int)
    corner = centres - low - 0.5 - axes @ (half - 0.5)
    matrices = np.concatenate([axes, corner[:, :, None]], axis=2)
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, shape[::-1]
    for image, matrix, crop, (x1, y1), (x2, y2) in zip(
        images, matrices, crops, low.tolist(), high.tolist(), strict=True
    ):
        cv2.warpAffine(image[y1:y2, x1:x2], matrix, size, crop, flags, cv2.BORDER_REPLICATE)
    return crops
