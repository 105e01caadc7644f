"""Crops at any angle, as training samples need them."""

import cv2
import numpy as np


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
