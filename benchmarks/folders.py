"""The command on folders: start-up, two workers against one, memory, camera-sized photos, and a dlib script.

    python -m benchmarks.folders --data FOLDER [--peers PYTHON_OF_PEER_ENV]

Times are of the whole command, from start to exit, unless a row says "each".
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np

DETECT = [sys.executable, "-m", "detector"]
SAMPLE = Path(__file__).resolve().parent.parent / "samples" / "astronaut.jpg"
PARTS = ("start", "workers", "memory", "camera", "dlib")

# What a user of dlib would write: a pool of two, each reading with OpenCV. It draws and saves nothing.
DLIB_SCRIPT = """
import multiprocessing, sys
from pathlib import Path
sys.path.append(sys.argv[1])
import cv2, peers
cv2.setNumThreads(1)
find = peers.PEERS["dlib"](None)
def count(path):
    return len(find(cv2.imread(str(path))))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(sum(pool.imap(count, sorted(Path(sys.argv[2]).iterdir()), 8)))
"""
# A process starts with its parent's peak, so a small process in between does the measuring.
PEAK_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""

Row = tuple[str, str, str, str, str]


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.photos = sorted((options.data / "face" / "fddb-dev" / "images").resolve().rglob("*.jpg"))
        self.seconds(*DETECT, SAMPLE)  # compiles, if need be

    def start(self) -> Iterator[Row]:
        for title, argument, target in (("`detect --help`", "--help", 0.2), ("One 512×512 photo", SAMPLE, 1)):
            yield title, f"{self.best(*DETECT, argument, times=5):.2f} s", "", "", f"at most {target} s"

    def workers(self) -> Iterator[Row]:
        count = self.options.photos
        for title, options in (("pictures written", []), ("`--no-draw`", ["--no-draw"])):
            command = *DETECT, self.folder(count), *options, "--workers"
            turns = [[self.seconds(*command, n) for n in (1, 2)] for _ in range(2 * self.options.repeats)]
            one, two = np.sum(turns, axis=0) / len(turns)  # in turn, so that a busy spell slows both
            rates = f"{count / two:.0f} photos/s", f"one worker: {count / one:.0f} photos/s"
            yield f"Two workers, {count:,} photos, {title}", *rates, f"{one / two:.2f}×", "at least 1.7×"

    def memory(self) -> Iterator[Row]:
        many = self.options.memory_photos
        small, large = (self.peak(self.folder(count), "--results", "coco.json") for count in (many // 10, many))
        sizes = f"{large / 1e6:.0f} MB", f"{many // 10:,} photos: {small / 1e6:.0f} MB"
        yield f"Peak memory of the largest process, {many:,} photos", *sizes, f"{large / small:.2f}×", "at most 1.1×"

    def camera(self) -> Iterator[Row]:
        copies = 8
        for title, pixels in (("portrait", self.enlarged()), ("mosaic of photos", self.mosaic())):
            path = self.scratch / f"{title}.jpg"
            cv2.imwrite(str(path), pixels, [cv2.IMWRITE_JPEG_QUALITY, 92])
            decoding = min(timed(cv2.imread, str(path)) for _ in range(5))
            folders = (self.folder(count, [path]) for count in (1, 1 + copies))
            one, more = (self.best(*DETECT, folder, "--no-draw", "--workers", 1) for folder in folders)
            each = (more - one) / copies
            name = f"24-megapixel {title} ({path.stat().st_size / 1e6:.0f} MB), `--no-draw`, one worker, each"
            times = f"{each * 1e3:.0f} ms", f"`cv2.imread`: {decoding * 1e3:.0f} ms"
            yield name, *times, f"{each / decoding:.2f}×", "at most 2×"

    def dlib(self) -> Iterator[Row]:
        if self.options.peers:
            count = self.options.photos
            ours = self.best(*DETECT, self.folder(count), "--workers", 2)
            theirs = self.best(
                self.options.peers, "-c", DLIB_SCRIPT, Path(__file__).parent, self.folder(count), times=1
            )
            times = f"{ours:.1f} s", f"dlib in two processes, nothing written: {theirs:.1f} s"
            yield f"{count:,} photos, pictures written", *times, f"{theirs / ours:.2f}× as fast", "at least 2×"

    def folder(self, count: int, photos: list[Path] | None = None) -> Path:
        """So many links to the photos, repeated as need be."""
        photos = photos or self.photos
        folder = self.scratch / f"{photos[0].stem}-{count}"
        if not folder.exists():
            folder.mkdir()
            for index, photo in zip(range(count), cycle(photos)):
                (folder / f"{index:06}.jpg").symlink_to(photo)
        return folder

    def enlarged(self) -> np.ndarray:
        """One person at a camera's size, with a sensor's noise."""
        pixels = cv2.resize(cv2.imread(str(SAMPLE))[:341], (6000, 4000), interpolation=cv2.INTER_CUBIC)
        return cv2.add(pixels, np.random.default_rng(0).integers(0, 12, pixels.shape, np.uint8))

    def mosaic(self) -> np.ndarray:
        """Detail everywhere, and some hundreds of faces."""
        tiles = [cv2.resize(cv2.imread(str(path)), (400, 400)) for path in self.photos[:150]]
        return np.vstack([np.hstack(tiles[start : start + 15]) for start in range(0, 150, 15)])

    def best(self, *command: object, times: int | None = None) -> float:
        return min(self.seconds(*command) for _ in range(times or self.options.repeats))

    def seconds(self, *command: object) -> float:
        return timed(subprocess.check_output, list(map(str, command)), cwd=self.empty_folder())

    def peak(self, *arguments: object) -> int:
        command = [sys.executable, "-c", PEAK_SCRIPT, *DETECT, *map(str, arguments)]
        return int(subprocess.check_output(command, cwd=self.empty_folder()))

    def empty_folder(self) -> Path:
        folder = self.scratch / "run"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder


def timed(function, *arguments, **options) -> float:
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers", type=lambda text: Path(text).absolute(), help="Python with OpenCV 4 and dlib")
    parser.add_argument("--photos", type=int, default=3000, help="in the timed folders")
    parser.add_argument("--memory-photos", type=int, default=10_000, help="compared with a tenth as many")
    parser.add_argument("--repeats", type=int, default=2, help="the best time counts")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        print("| Job | detect | Compared with | Ratio | Target |\n|---|---|---|---|---|")
        for part in options.only:
            for row in getattr(bench, part)():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
