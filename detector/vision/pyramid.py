"""The image pyramid: colour octaves, and four grey levels in each. Level k is 2^(−k/4) of the photo's size."""

import math

import cv2
import numpy as np

from detector.vision.resample import SLACK, resampled

LEVELS_PER_OCTAVE = 4
MIN_SIDE = 12  # pixels; a smaller octave is not halved again


def level_of(ratio: float) -> int:
    """The level at which something `ratio` times as tall as a window's object best fills the window."""
    return round(LEVELS_PER_OCTAVE * math.log2(ratio))


def halved(pixels: np.ndarray) -> np.ndarray:
    """Means of 2×2 blocks. An odd row or column is dropped, so that the scale is exactly a half."""
    height, width = max(pixels.shape[0] // 2, 1), max(pixels.shape[1] // 2, 1)
    return cv2.resize(pixels[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)


class Pyramid:
    """Octaves of a photo, from octave `finest` down. `pixels` are BGR, already shrunk by 2^`given`.

    Levels and crops are resampled from the octaves when they are wanted, a piece at a time.
    """

    def __init__(self, pixels: np.ndarray, finest: int = 0, given: int = 0) -> None:
        while given < finest and min(pixels.shape[:2]) >= 2:
            pixels, given = halved(pixels), given + 1
        self.finest = given
        self.octaves = [pixels]
        while min(self.octaves[-1].shape[:2]) >= MIN_SIDE:
            self.octaves.append(halved(self.octaves[-1]))

        # Each octave in grey; and the next one's blue, green and red, since colour is wanted at half the resolution.
        coarser = [*self.octaves[1:], halved(self.octaves[-1])]
        shapes = np.array([[a.shape[:2], *[b.shape[:2]] * 3] for a, b in zip(self.octaves, coarser, strict=True)])
        sizes = shapes.prod(axis=2)
        starts = sizes.cumsum().reshape(sizes.shape) - sizes
        self._planes = np.dstack([starts, shapes])  # (octaves, 4 planes, offset and height and width)
        self._grey = self._planes[:, 0].tolist()
        self._memory = np.empty(sizes.sum() + SLACK, np.uint8)
        for octave, half, planes in zip(self.octaves, coarser, self._planes.tolist(), strict=True):
            grey, *colours = (self._memory[at : at + h * w].reshape(h, w) for at, h, w in planes)
            cv2.cvtColor(octave, cv2.COLOR_BGR2GRAY, grey)
            cv2.split(half, colours)

    def _source(self, level: int) -> tuple[int, float]:
        """The octave that a level is made from, and its pixels per pixel of the level."""
        source = min(max(level // LEVELS_PER_OCTAVE - self.finest, 0), len(self.octaves) - 1)
        return source, 2.0 ** (level / LEVELS_PER_OCTAVE - source - self.finest)

    def shape(self, level: int) -> tuple[float, float]:
        """A level's height and width."""
        source, step = self._source(level)
        height, width = self.octaves[source].shape[:2]
        return height / step, width / step

    def piece(self, level: int, top: int, left: int, shape: tuple[int, int]) -> np.ndarray:
        """Grey pixels of a level, from pixel (`top`, `left`). Outside the photo, its edge repeats."""
        source, step = self._source(level)
        grid = np.array([(*self._grey[source], top * step, left * step, step, step)])
        return resampled(self._memory, grid, shape)[0]

    def octaves_for(self, pitch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For crops whose pixels span (n,) `pitch` of the photo's: the octaves to take them from, and their own pitch.

        Each is the coarsest that is hardly enlarged; bilinear sampling skips no pixel up to a step of 2.
        """
        source = np.minimum(np.maximum(np.log2(pitch * 1.1).astype(int) - self.finest, 0), len(self.octaves) - 1)
        return source, np.exp2(source + self.finest)

    def crops(self, centres: np.ndarray, pitch: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Grey crops (n, *shape) about (n, 2) centres, and their colour (n, 3, height / 2, width / 2).

        A crop's pixels each span `pitch` (n, 2) of the photo's in x and in y; a negative x mirrors it.
        """
        source, unit = self.octaves_for(pitch[:, 1])
        step = pitch[:, ::-1] / unit[:, None]
        grids = np.empty((len(source), 4, 7))
        grids[:, :, :3] = self._planes[source]
        grids[:, :, 3:5] = (centres[:, ::-1] / unit[:, None] - step * (shape[0] / 2, shape[1] / 2))[:, None]
        grids[:, :, 5:] = step[:, None]
        grids[:, 1:, 3:5] /= 2
        colour = resampled(self._memory, grids[:, 1:].reshape(-1, 7), (shape[0] // 2, shape[1] // 2))
        return resampled(self._memory, grids[:, 0].copy(), shape), colour.reshape(len(source), 3, *colour.shape[1:])
