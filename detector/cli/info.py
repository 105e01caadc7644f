"""`detect info`: what a model holds."""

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
    output: Annotated[Path | None, typer.Option(help="The picture's PNG file. Default: MODEL-axis.png.")] = None,
) -> None:
    """Describe a model: its window, cones, recipe and figures."""
    from detector.model import load_model

    loaded = load_model(model)
    window, second = loaded.window, loaded.second
    out(f"Finds        {loaded.name}, from {loaded.size:g} px tall")
    out(
        f"Window       {window.columns}×{window.rows} cells around an object of {window.object_width:g}×{loaded.size:g} px"
    )
    out(f"First look   {loaded.first.summary}")
    if second:
        out(f"Second look  {second.summary}")
    out(f"Recipe       {', '.join(f'{key} {value}' for key, value in loaded.recipe.items())}")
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
        where = "collages of crops" if "crops" in model.recipe else "photos"
        lines += [
            f"On {counted(figures['boxes'], 'held-back box')} in {figures['photos']} {where}: AP {figures['ap']:.2f};"
            f" at that threshold, recall {figures['recall']:.2f} and precision {figures['precision']:.2f}."
        ]
        if scenes := figures["empty_scenes"]:
            lines += [
                f"A false box on {figures['empty_scenes_with_a_false_box']} of {counted(scenes, 'held-back empty scene')}."
            ]
        if "crops" in model.recipe:
            lines += ["Collages are easier than real scenes: check on labelled photos with `detect eval`."]
    elif "recall" in figures:
        lines += [f"It accepts {figures['recall']:.0%} of {counted(figures['boxes'], 'held-back example')}."]
        lines += ["It never saw a background, so its false boxes are unknown: measure them with `detect eval`."]
    if figures.get("boxes", FEW_BOXES) < FEW_BOXES:
        lines += ["So few boxes give only rough figures."]
    return lines
