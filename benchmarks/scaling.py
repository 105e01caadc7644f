"""`Detector.detect` from tiny to huge photos, on crowds and texture, on all cores, with two models; and the first run.

    python -m benchmarks.scaling --data FOLDER

Large photos are mosaics of the backgrounds, scanned in full (`min_size=0`). Each time is the best of a few.
"""

import argparse
import os
import subprocess
import sys
import time
import timeit
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from detector import Detector
from detector.cores import usable_cores
from detector.image import read_image
from detector.training.labels import read_dataset

SAMPLE = Path(__file__).parent.parent / "samples/astronaut.jpg"
TILE = 320, 240


def mosaic(folder: Path, width: int, height: int) -> np.ndarray:
    paths = cycle(sorted((folder / "images").iterdir())[::7])
    rows = [
        np.hstack([cv2.resize(read_image(next(paths)), TILE) for _ in range(-(-width // TILE[0]))])
        for _ in range(-(-height // TILE[1]))
    ]
    return np.ascontiguousarray(np.vstack(rows)[:height, :width])


def milliseconds(image: np.ndarray, *models: str, workers: int = 1) -> float:
    detector = Detector(*models, min_size=0, workers=workers)
    repeat = int(np.clip(6e7 / image.size, 2, 30))
    return 1000 * min(timeit.repeat(lambda: detector.detect(image), number=1, repeat=repeat))


def first_run() -> float:
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = [sys.executable, "-m", "detector", SAMPLE, "--output", folder]
        subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": folder}, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="laid out as docs/data.md says")
    data = parser.parse_args().data
    cv2.setNumThreads(1)
    sizes = (320, 240), (640, 480), (1920, 1080), (4000, 3000), (8660, 5774)
    images = {f"Scenes, {width}×{height}": mosaic(data / "backgrounds", width, height) for width, height in sizes}
    images["Wall-to-wall faces, 1920×1920"] = np.tile(read_image(data / "face/wider-sheets/images/000.jpg"), (2, 2, 1))
    wider = read_dataset(data / "face/wider-photos").photos
    busiest = sorted(wider, key=lambda photo: -len(photo.boxes))[:9]  # equally wide
    images["The nine fullest WIDER photos"] = np.vstack([read_image(photo.path) for photo in busiest])
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(1080, 1920, 3)), (0, 0), 1.5)
    images["Dense colour noise, 1920×1080"] = (128 + 50 * noise / noise.std()).clip(0, 255).astype(np.uint8)
    cores = usable_cores()
    print(
        f"| ms per megapixel | Faces | People | Both in one run | Both over two runs | Faces on {cores} cores: gain |"
    )
    print("|---|---|---|---|---|---|")
    for title, image in images.items():
        face, person, both = (milliseconds(image, *names) for names in (["face"], ["person"], ["face", "person"]))
        rates = " | ".join(f"{3e6 * ms / image.size:.1f}" for ms in (face, person, both))
        gain = face / milliseconds(image, "face", workers=cores)
        print(f"| {title} | {rates} | {both / (face + person):.2f} | {gain:.2f}× |", flush=True)
    print(f"\nThe first run, which compiles: {first_run():.1f} s")


if __name__ == "__main__":
    main()
