"""A contact sheet of the worst misses and false boxes: the quickest way to see what a model needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from detector.image import read_image
from detector.training.dataset import Photo
from detector.training.evaluation import Verdicts
from detector.vision.boxes import areas, around, centres, sizes

TILE = 160  # px
COLUMNS = 8
COUNT = 3 * COLUMNS  # of each kind
CONTEXT = 1.8  # a tile's side over its box's longer side

_GAP, _HEADING, _CAPTION = 6, 34, 32  # px
_LABEL, _FOUND, _IGNORED = "#22e04a", "#ff3030", "#4aa8ff"


@dataclass(frozen=True, eq=False)
class Mistake:
    photo: int  # index
    xyxy: np.ndarray  # (4,)
    score: float  # −inf for a label that nothing matched


def worst_misses(photos: Sequence[Photo], verdicts: Verdicts, threshold: float) -> list[Mistake]:
    """The labels not found at `threshold`: the lowest score first, and of those never found the largest."""
    missed = [
        Mistake(index, photos[index].boxes[row], scores[row])
        for index, scores in enumerate(verdicts.label_scores)
        for row in np.flatnonzero(scores < threshold)
    ]
    return sorted(missed, key=lambda miss: (miss.score, -areas(miss.xyxy[None])[0]))[:COUNT]


def worst_false_boxes(verdicts: Verdicts) -> list[Mistake]:
    """The most confident boxes that match no label."""
    rows = np.flatnonzero(~verdicts.hit)[:COUNT]
    return [Mistake(verdicts.photo[row], verdicts.xyxy[row], verdicts.score[row]) for row in rows]


def error_sheet(photos: Sequence[Photo], verdicts: Verdicts, threshold: float) -> Image.Image:
    sections = {
        f"Worst misses at threshold {threshold:.2f}": worst_misses(photos, verdicts, threshold),
        "Most confident false boxes": worst_false_boxes(verdicts),
    }
    across, down = TILE + _GAP, TILE + _CAPTION + _GAP
    heights = [_HEADING + -(-len(mistakes) // COLUMNS) * down for mistakes in sections.values()]
    sheet = Image.new("RGB", (_GAP + COLUMNS * across, sum(heights)), "#181818")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)
    for place, (word, colour) in enumerate((("label", _LABEL), ("found", _FOUND), ("ignored", _IGNORED))):
        pen.text((sheet.width - 220 + 70 * place, _GAP), word, colour, font)
    for top, (heading, mistakes) in zip((0, heights[0]), sections.items(), strict=True):
        pen.text((_GAP, top + _GAP), heading if mistakes else f"{heading}: none", "white", font)
        for place, mistake in enumerate(mistakes):
            row, column = divmod(place, COLUMNS)
            tile = _tile(photos[mistake.photo], mistake, verdicts, threshold)
            sheet.paste(tile, (_GAP + column * across, top + _HEADING + row * down))
    return sheet


def _tile(photo: Photo, mistake: Mistake, verdicts: Verdicts, threshold: float) -> Image.Image:
    """The mistake in its surroundings, with the labels and the confident boxes there, above a caption."""
    box = mistake.xyxy[None]
    view = np.rint(around(centres(box), np.full(2, max(CONTEXT * sizes(box).max(), 8)))[0]).astype(int)
    left, top, right, bottom = view.tolist()
    zoom = TILE / np.array([right - left, bottom - top] * 2)
    picture = Image.new("RGB", (TILE, TILE))
    seen = read_image(photo.path)[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0), ::-1]
    if seen.size:
        size = max(round(seen.shape[1] * zoom[0]), 1), max(round(seen.shape[0] * zoom[1]), 1)
        corner = round(max(-left, 0) * zoom[0]), round(max(-top, 0) * zoom[1])
        picture.paste(Image.fromarray(seen).resize(size), corner)

    shown = (verdicts.photo == mistake.photo) & ((verdicts.score >= threshold) | (verdicts.score == mistake.score))
    pen = ImageDraw.Draw(picture)
    for boxes, colour in ((photo.ignored, _IGNORED), (photo.boxes, _LABEL), (verdicts.xyxy[shown], _FOUND)):
        for outline in np.clip((boxes - [left, top, left, top]) * zoom, -TILE, 2 * TILE):
            pen.rectangle(outline.tolist(), outline=colour, width=2)

    tile = Image.new("RGB", (TILE, TILE + _CAPTION), "#181818")
    tile.paste(picture)
    verdict = "never found" if np.isinf(mistake.score) else f"confidence {mistake.score:.2f}"
    name = photo.path.name.encode("ascii", "replace").decode()  # the built-in font has little else
    caption = f"{verdict}, {sizes(box)[0, 1]:.0f} px\n{name if len(name) <= 24 else '...' + name[-21:]}"
    ImageDraw.Draw(tile).text((0, TILE + 2), caption, "#dddddd", ImageFont.load_default(12), spacing=2)
    return tile
