"""Random views of patches: moved, turned, cut, covered and relit.

Positives and negatives get the same treatment, so that no side effect of it tells them apart.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from detector.training.patches import patch_scale
from detector.training.plan import Plan
from detector.training.warp import warped

# Shares of the samples.
STEEP = 0.12  # tilted two and a half times as far
CUT = 0.14  # by the photo's edge
COVERED = 0.25
COVERED_BY_OBJECT = 0.25  # of the covered ones; the others by background
GREY = 0.22
DARK = 0.1
BLURRED = 0.25
NOISY = 0.2
COMPRESSED = 0.06

_BLUR_REACH = 2.7  # typical deviations: a wider filter costs time and changes little
_LUMA = np.array([0.114, 0.587, 0.299])
_GAMMAS = np.rint(255 * np.linspace(0, 1, 256) ** np.geomspace(0.55, 1.8, 16)[:, None]).astype(np.uint8)
_NOISE = np.random.default_rng(0).normal(128, 32, 1 << 19).clip(0, 255).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Views:
    """Where each view lies on its patch, in pixels of the first look's window."""

    shift: np.ndarray  # (n, 2) from the patch's centre to the view's
    axes: np.ndarray  # (n, 2, 2) from a step in the view to one in the patch

    def corrections(self, sizes: np.ndarray, object_size: np.ndarray) -> np.ndarray:
        """(n, 4) the shift and log scale from each view's object to the true box, whose (n, 2) `sizes` are given."""
        centre = np.linalg.solve(self.axes, -self.shift[:, :, None])[:, :, 0]
        return np.hstack([centre / object_size, np.log(sizes / np.linalg.norm(self.axes, axis=1) / object_size)])


def random_views(plan: Plan, shift: np.ndarray, log_scale: np.ndarray, rng: np.random.Generator) -> Views:
    """Views at these (n, 2) shifts and (n,) scales, each also tilted, stretched and perhaps mirrored."""
    count = len(shift)
    angle = np.radians(rng.normal(0, plan.tilt, count)) * np.where(rng.random(count) < STEEP, 2.5, 1)
    scale = np.exp(np.column_stack([log_scale + rng.normal(0, 0.06, count), log_scale]))
    if plan.mirror:
        scale[:, 0] *= rng.choice([-1, 1], count)
    cos, sin = np.cos(angle), np.sin(angle)
    return Views(shift, np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2) * scale[:, None, :])


def rendered(
    plan: Plan, patches: list[np.ndarray], views: Views, shape: tuple[int, int], zoom: float, rng: np.random.Generator
) -> np.ndarray:
    """(n, *shape, 3) crops with `zoom` pixels per pixel of the first look's window."""
    count, scale = len(patches), patch_scale(plan)
    extent = np.array(patches[0].shape[1::-1])
    limits = np.tile([0, 0, *extent], (count, 1))
    cut = np.flatnonzero(rng.random(count) < CUT)
    side = rng.integers(0, 4, len(cut))
    reach = rng.uniform(0.1, 0.6, len(cut)) * plan.window.object_size[side % 2] * scale
    limits[cut, side] = np.clip(extent[side % 2] / 2 + np.where(side < 2, -reach, reach), 0, extent[side % 2])
    return warped(patches, extent / 2 + views.shift * scale, views.axes * (scale / zoom), shape, limits)


def cover(crops: np.ndarray, donors: list[np.ndarray], rng: np.random.Generator) -> None:
    """Hide a part of some crops, reaching in from an edge, behind a piece of a patch from one of the `donors`."""
    extent = np.array(crops.shape[1:3])
    chosen = np.flatnonzero(rng.random(len(crops)) < COVERED)
    size = (rng.uniform(0.2, 0.6, (len(chosen), 2)) * extent).astype(int)
    long = rng.random(len(chosen)) < 0.4  # like a neighbour in front, or a table
    side = rng.integers(2, size=long.sum())
    size[long, side], size[long, 1 - side] = extent[side], size[long, 1 - side] * 0.8
    corner = np.clip(rng.integers(-size // 2, extent - size // 2), 0, extent - size)
    corner[long] = rng.integers(2, size=(long.sum(), 2)) * (extent - size[long])
    source = rng.integers(0, np.array(donors[0].shape[1:3]) - size + 1)
    draws = rng.random((len(chosen), 2))
    for index, (kind, which), (h, w), (y, x), (v, u) in zip(chosen, draws, size, corner, source, strict=True):
        patches = donors[int(kind < COVERED_BY_OBJECT)]
        crops[index, y : y + h, x : x + w] = patches[int(which * len(patches)), v : v + h, u : u + w]


def relight(images: np.ndarray, blur: float, rng: np.random.Generator) -> None:
    """Change the tone, colour, sharpness and noise of BGR images (n, height, width, 3), in place.

    `blur` is the typical standard deviation, in pixels, of those that are blurred.
    """
    count = len(images)
    grey, dark, blurred, noisy, compressed, toned = (
        rng.random((6, count)) < np.c_[[GREY, DARK, BLURRED, NOISY, COMPRESSED, 0.5]]
    )
    saturation = np.where(grey, 0, np.exp(rng.normal(0, 0.3, count)))[:, None, None]
    cast = np.exp(rng.normal(0, 0.07, (count, 3, 1)) * (~grey | (rng.random(count) < 0.2))[:, None, None])
    contrast = np.exp(rng.normal(-0.08, 0.2, (count, 1, 1)))
    exposure = np.where(dark, rng.uniform(0.15, 0.5, count), 1)[:, None, None]
    mix = (saturation * np.eye(3) + (1 - saturation) * _LUMA) * cast * contrast
    lift = (1 - contrast) * rng.uniform(0, 160, (count, 1, 1)) + np.zeros((3, 1))
    matrices = np.concatenate([mix, lift], axis=2) * exposure

    strengths = rng.random((4, count))
    for image, matrix in zip(images, matrices, strict=True):
        cv2.transform(image, matrix, image)
    for index in np.flatnonzero(toned):
        cv2.LUT(images[index], _GAMMAS[int(strengths[0, index] * len(_GAMMAS))], images[index])
    side = 1 + 2 * max(round(_BLUR_REACH * blur), 3)
    for index in np.flatnonzero(blurred):
        cv2.GaussianBlur(images[index], (side, side), blur * (0.4 + 1.3 * strengths[1, index] ** 2), images[index])
    for index in np.flatnonzero(noisy):
        image, weight = images[index], 0.03 + 0.2 * strengths[2, index] ** 2
        noise = np.resize(_NOISE[rng.integers(1 << 18) :][: image.size], image.shape)
        cv2.addWeighted(image, 1, noise, weight, -128 * weight, image)
    for index in np.flatnonzero(compressed):
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(15 + 55 * strengths[3, index])]
        images[index] = cv2.imdecode(cv2.imencode(".jpg", images[index], quality)[1], cv2.IMREAD_COLOR)
