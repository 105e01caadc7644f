"""Where one thread's time goes, and how near each kernel comes to the machine's limit.

    python -m benchmarks.stages --data FOLDER [--every N]

The limits are measured in the same run: byte multiply-adds on registers alone, and a copy of 1 MB. A kernel's work
counts only what its result needs, not padding. The last column counts vector instructions in the kernel's assembly.
"""

import argparse
import re
import time
import timeit
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import cv2
import numba
import numpy as np

from benchmarks.compare import TASKS
from detector import Detector
from detector.image import read_image
from detector.training.labels import read_dataset
from detector.vision import first_look, histograms, patterns, resample, suppression
from detector.vision.pyramid import Pyramid
from detector.vision.simd import LANES, dot, load, store

KERNELS = {
    "Resampling": (resample, "_resample"),
    "Histograms": (histograms, "_histograms"),
    "Gate and first look": (first_look, "_scan"),
    "Fine histograms": (histograms, "_fine_histograms"),
    "Patterns and their cones": (patterns, "_answers"),
    "Suppression": (suppression, "_suppress"),
}


@numba.njit
def _spin(words, rounds):
    x = load(words, 0)
    a, b, c, d, e, f, g, h, i, j = x + 1, x + 2, x + 3, x + 4, x + 5, x + 6, x + 7, x + 8, x + 9, x + 10
    for _ in range(rounds):  # each sum is its own operand, or the compiler would hoist the products
        a, b, c, d, e = dot(a, a, x), dot(b, b, x), dot(c, c, x), dot(d, d, x), dot(e, e, x)
        f, g, h, i, j = dot(f, f, x), dot(g, g, x), dot(h, h, x), dot(i, i, x), dot(j, j, x)
    store(words, LANES, a + b + c + d + e + f + g + h + i + j)


def limits() -> dict[str, float]:
    """Multiply-adds, and bytes read or written, per second."""
    words, source = np.ones(2 * LANES, np.int32), np.ones(1 << 20, np.uint8)
    target = source.copy()
    return {
        "MAC": 10**5 * 40 * LANES / min(timeit.repeat(lambda: _spin(words, 10**5), number=1, repeat=50)),
        "B": 2 * source.size / min(timeit.repeat(lambda: np.copyto(target, source), number=1, repeat=50)),
    }


def work(name: str, arguments: tuple, detector: Detector) -> tuple[float, str]:
    """What one call had to do."""
    if name == "_resample":
        _, grids, pictures = arguments
        return pictures[0].size * (1 + np.abs(grids[:, 5] * grids[:, 6])).sum() if len(grids) else 0, "B"
    if name in ("_histograms", "_fine_histograms"):
        return sum(a.size for a in arguments if isinstance(a, np.ndarray) and a.dtype == np.uint8), "B"
    if name == "_answers":
        return len(arguments[-1]) * 4 * arguments[1][:, :4].prod(axis=1).sum(), "MAC"
    if name == "_scan":  # the gate, and the first block of facets on what it passes
        look = detector.models[0].first
        passed = _UNTIMED(*arguments[:-3], -np.inf, *(np.empty_like(a) for a in arguments[-2:]))
        return look.gate.weights.size * (len(arguments[-1]) + 32 * passed), "MAC"
    return 0, ""


_UNTIMED = first_look._scan


def instructions(kernel) -> str:
    """The commonest instructions on the widest registers. A cached kernel has no assembly, so it is compiled anew."""
    fresh = numba.njit(kernel.py_func, error_model="numpy")
    fresh.compile(kernel.signatures[0])
    register = {16: "zmm", 8: "ymm", 4: "xmm"}[LANES]
    found = Counter(re.findall(rf"\b(v?p\w+|v\w+ps)\s[^\n]*%{register}", next(iter(fresh.inspect_asm().values()))))
    common = [f"{name} {count}" for name, count in found.most_common() if "mov" not in name][:3]
    return f"{register}: {', '.join(common)}" if common else "scalar"


def profile(detector: Detector, images: list[np.ndarray], limit: dict[str, float]) -> None:
    seconds, done, units = Counter(), Counter(), {}
    detector.detect(images[0])
    total = min(timeit.repeat(lambda: [detector.detect(image) for image in images], number=1, repeat=2))

    def timed(title, name, function, counting):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            if counting:
                amount, units[title] = work(name, arguments, detector)
                done[title] += amount
            else:
                seconds[title] += time.perf_counter() - start
            return result

        return call

    for counting in (False, True):
        with ExitStack() as stack:
            for title, (owner, name) in {"Octaves (OpenCV)": (Pyramid, "__init__"), **KERNELS}.items():
                stack.enter_context(patch.object(owner, name, timed(title, name, getattr(owner, name), counting)))
            for image in images:
                detector.detect(image)
    seconds["Python and NumPy between them"] = total - seconds.total()

    print(f"\n{detector.names[0]}: {1000 * total / len(images):.2f} ms per photo\n")
    print("| Stage | ms | Rate | Of the limit | Assembly |\n|---|---|---|---|---|")
    for title, spent in seconds.items():
        unit, rate = units.get(title), done[title] / spent
        speed = f"{rate / 1e9:.0f} G{unit}/s | {rate / limit[unit]:.0%}" if unit else " | "
        assembly = instructions(getattr(*KERNELS[title])) if title in KERNELS and detector.names == ("face",) else ""
        print(f"| {title} | {1000 * spent / len(images):.2f} | {speed} | {assembly} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="laid out as docs/data.md says")
    parser.add_argument("--every", type=int, default=3, help="use every N-th photo")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    limit = limits()
    print(f"Limits: {limit['MAC'] / 1e9:.0f} GMAC/s (byte multiply-adds), {limit['B'] / 1e9:.0f} GB/s (a copy)")
    for name, task in TASKS.items():
        photos = read_dataset(args.data / task.folder).photos[:: args.every]
        profile(Detector(name, workers=1), [read_image(photo.path) for photo in photos], limit)


if __name__ == "__main__":
    main()
