"""The precision-recall curve as a picture."""

import warnings

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from detector.training.evaluation import Verdicts


def precision_plot(verdicts: Verdicts, threshold: float, title: str) -> Image.Image:
    """The curve, with the point that `threshold` gives marked on it."""
    figure = Figure((6, 5), dpi=130, layout="constrained")
    axes = figure.subplots()
    recall, precision = np.append(0, verdicts.recall), np.append(verdicts.hit[:1].sum(), verdicts.precision)
    axes.plot(recall, precision, label=f"AP {verdicts.ap:.3f}")
    point = verdicts.at(threshold)
    label = f"threshold {threshold:.2f}: recall {point.recall:.3f}, precision {point.precision:.3f}"
    axes.plot(point.recall, point.precision, "o", label=label)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.02))
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
