"""Section 3 of "Cone-Restricted Subspace Methods": its tables on standard output, its plots in a folder.

python -m benchmarks.paper --data FOLDER [--output docs/images]
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy.optimize import nnls
from threadpoolctl import threadpool_limits

from detector.cones import CircularCone, ConeUnion, CoveringCone, Mahalanobis, StrictCone, Subspace
from detector.cones.contract import normalised
from detector.image import read_image

BY_RATE = {"Circular": CircularCone, "Covering": CoveringCone, "Mahalanobis": Mahalanobis, "Subspace": Subspace}
METHODS = {
    "Strict": StrictCone,
    **BY_RATE,
    "Union of 4 strict": ConeUnion,
    "Union of 4 circular": lambda: ConeUnion(CircularCone()),
}
COLOURS = {name: f"C{index}" for index, name in enumerate(METHODS)}
RATES = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
RESAMPLES = 200


@dataclass(frozen=True)
class Experiment:
    name: str
    train: np.ndarray
    positive: np.ndarray
    negative: np.ndarray

    def angles(self, cone):
        cone.fit(self.train)
        return cone.angle(self.positive), cone.angle(self.negative)


def sift_like(images, rows, columns):
    """(n, rows × columns × 8) histograms of gradient direction for (n, h, w) grey images, interpolated as in SIFT."""

    def pooling(cells, pixels):
        position = (np.arange(pixels) + 0.5) * cells / pixels - 0.5
        return np.maximum(1 - np.abs(position - np.arange(cells)[:, None]), 0)

    down, across = pooling(rows, images.shape[1]), pooling(columns, images.shape[2])
    features = []
    for batch in np.array_split(images, images.size // 100_000 + 1):
        gy, gx = np.gradient(batch[:, None].astype(np.float32), axis=(2, 3))
        turn = np.arctan2(gy, gx) * (4 / np.pi) - np.arange(-4, 4, dtype=np.float32)[:, None, None]
        share = np.maximum(np.abs(np.abs(turn) - 4) - 3, 0)  # a triangle around 0 that wraps at 8
        features.append((down @ (share * np.hypot(gx, gy)) @ across.T).reshape(len(batch), -1))
    return np.concatenate(features)


def faces(data):
    with np.load(data / "paper/cbcl-faces.npz") as sets:
        return Experiment("Faces", *(sift_like(sets[key], 2, 2) for key in ("train", "test_positive", "test_negative")))


def people(data):
    """The paper's 3000 negatives are not public: ten windows from each of 300 scenes stand in."""
    with np.load(data / "paper/mit-pedestrians.npz") as sets:
        positives = sift_like(sets["people"], 8, 4)
    random, windows = np.random.default_rng(0), []
    for path in random.permutation(sorted((data / "backgrounds/images").iterdir())):
        grey = cv2.cvtColor(read_image(path), cv2.COLOR_BGR2GRAY)
        if min(grey.shape) >= 128:
            corners = random.integers(np.subtract(grey.shape, (127, 63)), size=(10, 2))
            windows += [grey[y : y + 128, x : x + 64] for y, x in corners]
        if len(windows) == 3000:
            break
    return Experiment("People", positives[:400], positives[400:], sift_like(np.array(windows), 8, 4))


def roc(positive, negative):
    """False-positive and true-positive rates as the largest accepted angle grows."""
    positive, negative = np.sort(positive), np.sort(negative)
    limits = np.r_[-1, np.union1d(positive, negative)]
    return tuple(np.searchsorted(angles, limits, side="right") / len(angles) for angles in (negative, positive))


def equal_error_rate(positive, negative):
    false, true = roc(positive, negative)
    return float(np.interp(1, false + true, false))


def summary(positive, negative):
    """The equal-error rate, its standard error by the bootstrap, and the area under the ROC curve."""
    random = np.random.default_rng(0)
    draws = [
        equal_error_rate(random.choice(positive, len(positive)), random.choice(negative, len(negative)))
        for _ in range(RESAMPLES)
    ]
    false, true = roc(positive, negative)
    return f"{equal_error_rate(positive, negative):.3f} ± {np.std(draws):.3f} | {np.trapezoid(true, false):.3f}"


def save(figure, path):
    """A palette keeps the file small."""
    figure.savefig(path, dpi=90)
    with Image.open(path) as picture:
        small = picture.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    small.save(path, optimize=True)


def compare(experiments, output):
    """Figures 6(a) and 6(c)."""
    figure, cells = Figure((10, 4.2), layout="constrained"), {name: [] for name in METHODS}
    for experiment, plot in zip(experiments, figure.subplots(1, 2), strict=True):
        for name, method in METHODS.items():
            angles = experiment.angles(method())
            cells[name].append(summary(*angles))
            plot.plot(*roc(*angles), "--" if "Union" in name else "-", color=COLOURS[name], label=name, linewidth=1.2)
        plot.set(title=experiment.name, xlabel="False-positive rate", ylabel="True-positive rate")
        plot.set(xscale="log", xlim=(1e-3, 1), ylim=(0, 1.01))
        plot.grid(alpha=0.3)
    figure.axes[0].legend(loc="upper left")
    save(figure, output / "paper-roc.png")
    print("| Method | Faces: equal-error rate | Faces: AUC | People: equal-error rate | People: AUC |")
    print("|---|---|---|---|---|")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


def sweep(experiments, output):
    """Figure 6(b), for people too."""
    figure, cells = Figure((10, 3.8), layout="constrained"), {name: [] for name in BY_RATE}
    for experiment, plot in zip(experiments, figure.subplots(1, 2), strict=True):
        for name, method in BY_RATE.items():
            errors = [equal_error_rate(*experiment.angles(method(rate=rate))) for rate in RATES]
            cells[name].append(f"{min(errors):.3f} at {RATES[np.argmin(errors)]} | {errors[-1]:.3f}")
            plot.plot(RATES, errors, ".-", color=COLOURS[name], label=name)
        plot.set(title=experiment.name, xlabel="Contributing rate", ylabel="Equal-error rate", xscale="logit")
        plot.set_xticks(ticks := [0.5, 0.8, 0.9, 0.95, 0.99, 0.999], map(str, ticks))
        plot.minorticks_off()
        plot.grid(alpha=0.3)
    figure.axes[0].legend(loc="upper left")
    save(figure, output / "paper-rate.png")
    print(f"\n| Method | Faces: best rate | Faces: at {RATES[-1]} | People: best rate | People: at {RATES[-1]} |")
    print("|---|---|---|---|---|")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


def race(experiments):
    """Our solver against a loop over SciPy's, on the same pruned basis and the same 1000 test vectors."""
    print("\n| Strict cone | Basis vectors | Ours, µs a vector | SciPy | Ratio | Largest difference, radians |")
    print("|---|---|---|---|---|---|")
    for experiment in experiments:
        cone = StrictCone().fit(experiment.train)
        rows = np.r_[experiment.positive, experiment.negative]
        rows = normalised(np.random.default_rng(0).permutation(rows[rows.any(axis=1)])[:1000])
        matrix = np.ascontiguousarray(cone.basis.T)
        start = time.perf_counter()
        ours = cone.angle(rows)
        middle = time.perf_counter()
        theirs = np.arcsin([min(nnls(matrix, row)[1], 1) for row in rows])
        fast, slow = np.diff([start, middle, time.perf_counter()]) * 1e6 / len(rows)
        print(
            f"| {experiment.name} | {len(cone.basis)} of {len(experiment.train)} | {fast:.0f} | {slow:.0f} "
            f"| {slow / fast:.1f}× | {np.abs(ours - theirs).max():.0e} |"
        )


def explain(output):
    """What each method accepts of the same made-up 3-D samples, seen where rays cross the plane x + y + z = 1."""
    random = np.random.default_rng(3)
    chart = np.array([[-1, 1, 0], [-1, -1, 2]]) / np.sqrt([[2], [6]])
    turn = np.r_[random.normal(0.55, 0.22, 30), random.normal(2.3, 0.25, 30)]
    points = np.c_[np.cos(turn), np.sin(turn) - 0.7] * 0.17 + random.normal(0, 0.016, (60, 2))
    samples = 1 / 3 + points @ chart
    x, y = np.meshgrid(np.linspace(-0.32, 0.32, 240), np.linspace(-0.32, 0.32, 240))
    rays = np.maximum(1 / 3 + np.c_[x.ravel(), y.ravel()] @ chart, 0)

    figure = Figure((11, 2.6), layout="constrained")
    space = figure.add_subplot(1, 5, 1, projection="3d", title="Samples and their cone")
    edges = StrictCone().fit(samples).basis
    edges = edges[np.argsort(np.arctan2(*chart @ (edges - edges.mean(axis=0)).T))]
    edges /= edges.sum(axis=1, keepdims=True)
    space.plot(*np.r_[edges, edges[:1]].T, color="C0")
    for edge in edges:
        space.plot(*np.c_[np.zeros(3), edge], color="C0", linewidth=0.6)
    space.scatter(*(samples * random.uniform(0.4, 1, (60, 1))).T, s=4, color="black")
    space.view_init(20, -15)
    space.set(xticks=[], yticks=[], zticks=[])
    cones = {"Strict": StrictCone(), "Covering": CoveringCone(), "Circular": CircularCone()}
    for place, (name, cone) in enumerate({**cones, "Union of 2 strict": ConeUnion(modes=2)}.items(), 2):
        plot = figure.add_subplot(1, 5, place, title=name, xticks=[], yticks=[], aspect=1)
        degrees = np.degrees(cone.fit(samples).angle(rays)).reshape(x.shape)
        plot.contourf(x, y, degrees, [-1, 0.05], colors=["#a9cce8"])
        plot.clabel(plot.contour(x, y, degrees, [5, 10], colors="grey", linewidths=0.6), fmt="%d°", fontsize=8)
        plot.scatter(*points.T, s=4, color="black")
    save(figure, output / "cones.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--output", type=Path, default=Path("docs/images"), help="the folder for the plots")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1):
        experiments = faces(options.data), people(options.data)
        explain(options.output)
        compare(experiments, options.output)
        sweep(experiments, options.output)
        race(experiments)


if __name__ == "__main__":
    main()
