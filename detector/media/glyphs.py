"""Draw a cone's axis: in each cell, one stroke per edge direction, as bright as its weight."""

import cv2
import numpy as np
from PIL import Image

SIDE = 41  # pixels per cell
_EDGES = ((0, 1), (1, 0), (0.75, -0.75), (0.75, 0.75))  # an edge runs across its gradient: x, y, and the diagonals


def glyphs(axis: np.ndarray) -> Image.Image:
    """Two panels for weights (rows, columns, 12): those above the average on the left, those below on the right."""
    rows, columns = axis.shape[:2]
    weights = axis[:, :, :8].reshape(rows, columns, 4, 2).sum(axis=3) + axis[:, :, 8:]
    weights = weights - weights.mean()
    weights /= max(np.quantile(np.abs(weights), 0.98), 1e-12)
    strokes = np.zeros((4, SIDE, SIDE), np.uint8)
    for stroke, edge in zip(strokes, _EDGES, strict=True):
        start, end = np.rint(SIDE // 2 + np.outer([-0.44, 0.44], edge) * SIDE).astype(int).tolist()
        cv2.line(stroke, start, end, 255, 2, cv2.LINE_AA)
    left, right = (
        (np.clip(sign * weights, 0, 1)[..., None, None] * strokes).max(axis=2).swapaxes(1, 2).reshape(rows * SIDE, -1)
        for sign in (1, -1)
    )
    return Image.fromarray(np.hstack([left, np.full((rows * SIDE, 4), 128), right]).astype(np.uint8))
