"""`detect info`: what a model holds."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from detector.cli.console import counted, out

if TYPE_CHECKING:
    from detector.model import Model

FEW_BOXES = 50  # figures from fewer than this are rough


def info(
    model: Annotated[str, typer.Argument(help="face, person or a model file.")],
    picture: Annotated[bool, typer.Option("--picture", help="Draw the cone's axis as oriented glyphs.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The picture's PNG file. Default: MODEL-axis.png.")
    ] = None,
) -> None:
    """Describe a model: its window, cones, recipe and figures."""
    from detector.model import load_model

    loaded = load_model(model)
    window, second = loaded.window, loaded.second
    out(f"Finds        {loaded.name}, from {loaded.size:g} px tall")
    out(f"Window       {window.columns}×{window.rows} cells; the object is {window.object_width:g}×{loaded.size:g} px")
    out(f"First look   {loaded.first.summary}")
    if second:
        out(f"Second look  {second.summary}")
    settings = dict(loaded.recipe)
    groups = [settings, *settings.pop("looks", ())]
    for index, group in enumerate(groups):
        text = ", ".join(f"{key}={value}".replace(", ", ",") for key, value in group.items())
        for number, line in enumerate(textwrap.wrap(text, 100)):
            out(f"{'' if number else f'  network {index}' if index else 'Recipe':<13}{line}")
    for line in figure_lines(loaded):
        out(line)
    if picture or output:
        from detector.media.glyphs import glyphs
        from detector.media.signed import save_signed

        target = output or Path(f"{Path(model).stem}-axis.png")
        save_signed(glyphs(loaded.first.axis), target)
        out(f"Wrote {target}: edges that count for the object on the left, against it on the right.")


def figure_lines(model: "Model") -> list[str]:
    """The default threshold, and how the model did on the data held back from its training."""
    figures = model.figures
    lines = [f"Default threshold {model.threshold:.2f}."]
    if "ap" in figures:
        photos = counted(figures["photos"], "collage" if "crops" in model.recipe else "photo")
        lines += [
            f"On {counted(figures['boxes'], 'held-back box')} in {photos}: AP {figures['ap']:.2f};"
            f" at that threshold, recall {figures['recall']:.2f} and precision {figures['precision']:.2f}."
        ]
        if scenes := figures["empty_scenes"]:
            spoiled = figures["empty_scenes_with_a_false_box"]
            lines += [f"A false box on {spoiled} of {counted(scenes, 'held-back empty scene')}."]
        if "crops" in model.recipe:
            lines += ["Collages are easier than real scenes: check on labelled photos with `detect eval`."]
    elif "recall" in figures:
        examples = counted(figures["boxes"], "held-back example")
        lines += [f"It accepts {figures['recall']:.0%} of the views of {examples}."]
        lines += ["It never saw a background, so its false boxes are unknown: measure them with `detect eval`."]
    if figures.get("boxes", FEW_BOXES) < FEW_BOXES:
        lines += ["So few boxes give only rough figures."]
    return lines
