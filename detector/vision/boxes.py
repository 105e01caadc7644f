"""Geometry of boxes, which are (n, 4) float arrays of x1, y1, x2, y2."""

import numpy as np


def sizes(boxes: np.ndarray) -> np.ndarray:
    """(n, 2) widths and heights."""
    return boxes[:, 2:] - boxes[:, :2]


def centres(boxes: np.ndarray) -> np.ndarray:
    """(n, 2) x and y."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def areas(boxes: np.ndarray) -> np.ndarray:
    return sizes(boxes).prod(axis=1)


def around(centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The boxes with these (n, 2) centres and (n, 2) or (2,) sizes."""
    return np.concatenate([centre - size / 2, centre + size / 2], axis=1)


def clipped(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    return np.clip(boxes, 0, np.array([width, height, width, height], boxes.dtype))


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(len(a), len(b)) shared areas."""
    extent = np.minimum(a[:, None, 2:], b[None, :, 2:]) - np.maximum(a[:, None, :2], b[None, :, :2])
    return np.maximum(extent, 0).prod(axis=2)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(len(a), len(b)) intersections over unions."""
    shared = intersection(a, b)
    return shared / np.maximum(areas(a)[:, None] + areas(b) - shared, 1e-9)
