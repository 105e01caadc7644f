"""Video: tracking accuracy, frames a second, live delay, and memory over a long file.

    python -m benchmarks.video --data FOLDER [--only tracking speed delay memory]

Delay needs Xvfb, and memory needs Linux. The timed video pans over a wall of FDDB photos: as portraits or as a crowd.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path

import av
import cv2
import motmetrics
import numpy as np

from benchmarks.peers import PEERS
from detector import Detections, Detector
from detector.cli.live import run_live
from detector.cores import usable_cores
from detector.image import read_image
from detector.jobs.frames import FrameResult
from detector.jobs.video import process_video
from detector.vision.boxes import iou
from tests.streams import Camera, virtual_screen

RATE = 30
MIN_FACE = 48  # px
SCENES = {"portraits": 1, "crowd": 2}  # rows of photos on the wall
PAN = 4  # px a frame at 720p
LOOP_FRAMES = 640  # the wall repeats after two screen widths


def table(*rows: tuple[object, ...]) -> None:
    for row in (rows[0], ("---",) * len(rows[0]), *rows[1:]):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def tracking(options: argparse.Namespace) -> None:
    """A flicker is a labelled person whose box goes off and comes on again: motmetrics' fragmentation."""
    labels = np.loadtxt(options.data / "video" / "tud-stadtmitte.gt.txt", delimiter=",")
    rows = []
    for track in (True, False):
        scores, numbered = motmetrics.MOTAccumulator(auto_id=True), 0
        for result in process_video(options.data / "video" / "tud-stadtmitte.mp4", Detector("person"), track=track):
            truth, found = labels[labels[:, 0] == result.frame + 1], result.detections
            corners = truth[:, 2:4] - 1  # MOTChallenge counts pixels from 1
            overlap = iou(np.hstack([corners, corners + truth[:, 4:6]]), found.xyxy)
            ids = found.track_id if track else numbered + np.arange(len(found))
            numbered += len(found)
            scores.update(truth[:, 1].astype(int), ids, np.where(overlap >= 0.5, 1 - overlap, np.nan))
        names = ["mota", "idf1", "num_switches", "recall", "precision", "num_fragmentations"]
        *identity, recall, precision, flickers = motmetrics.metrics.create().compute(scores, metrics=names).iloc[0]
        identity = [f"{identity[0]:.3f}", f"{identity[1]:.3f}", int(identity[2])] if track else ["–"] * 3
        rows.append(
            ("Tracked" if track else "`--no-track`", *identity, f"{recall:.3f}", f"{precision:.3f}", int(flickers))
        )
    table(("TUD-Stadtmitte", "MOTA", "IDF1", "Identity switches", "Recall", "Precision", "Flickers"), *rows)


def wall_frames(data: Path, count: int, scene: str) -> Iterator[np.ndarray]:
    """720p frames that pan over rows of photos."""
    rows, length = SCENES[scene], PAN * LOOP_FRAMES
    photos = map(read_image, sorted((data / "face" / "fddb-dev" / "images").iterdir())[::20])
    strip = np.hstack([cv2.resize(p, (720 * p.shape[1] // p.shape[0] // rows, 720 // rows)) for p in photos])
    wall = np.tile(np.vstack(np.hsplit(strip[:, : rows * length], rows)), (1, 2, 1))
    for index in range(count):
        yield np.ascontiguousarray(wall[:, PAN * index % length :][:, :1280])


def write_video(path: Path, frames: Iterator[np.ndarray], size: tuple[int, int]) -> Path:
    """H.264 with B-frames, as cameras write it, and a silent AAC track."""
    with av.open(path, "w") as output:
        video = output.add_stream("libx264", RATE, {"preset": "veryfast", "crf": "20"}, width=size[0], height=size[1])
        audio = output.add_stream("aac", 48000, layout="mono")
        for index, pixels in enumerate(frames):
            picture = av.VideoFrame.from_ndarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), "bgr24")
            sound = av.AudioFrame.from_ndarray(np.zeros((1, 48000 // RATE), np.float32), "fltp", "mono")
            picture.pts, sound.pts, sound.sample_rate = index, index * sound.samples, 48000
            output.mux([*video.encode(picture), *audio.encode(sound)])
        output.mux([*video.encode(None), *audio.encode(None)])
    return path


class YuNet:
    """The peer in the shape of a `Detector`, so that it runs in the very same loop. One network a thread."""

    names, thresholds = ("face",), (0.6,)

    def __init__(self, data: Path, shrink: int) -> None:
        self._data, self._shrink, self._local = data, shrink, threading.local()

    def replace(self, **_: object) -> "YuNet":
        return self

    def detect(self, pixels: np.ndarray) -> Detections:
        if not hasattr(self._local, "find"):
            self._local.find = PEERS["yunet"](self._data)
        if self._shrink > 1:
            pixels = cv2.resize(pixels, None, fx=1 / self._shrink, fy=1 / self._shrink, interpolation=cv2.INTER_AREA)
        rows = self._local.find(pixels).astype(np.float32)
        rows = rows[rows[:, 4] >= 0.24]
        return Detections(rows[:, :4] * self._shrink, rows[:, 4], np.zeros(len(rows), np.int64), self.names)


def speed(options: argparse.Namespace) -> None:
    """From opening the file to closing the output, with tracking. The median of the rounds, taken in turn."""
    count = round(options.speed_seconds * RATE)
    detectors = {
        "detect": Detector("face", min_size=MIN_FACE),
        "YuNet": YuNet(options.data, 1),
        "YuNet, on frames halved first": YuNet(options.data, 2),  # enough for it to find faces of this size
    }
    for scene in options.scenes:
        clip = write_video(options.scratch / "720p.mp4", wall_frames(options.data, count, scene), (1280, 720))
        faces = np.mean(
            [
                len(detectors["detect"].detect(frame))
                for frame in islice(wall_frames(options.data, count, scene), 0, None, RATE)
            ]
        )
        rates = np.zeros((options.rounds, len(detectors), 2))
        for turn, row, column in np.ndindex(rates.shape):
            start, output = time.perf_counter(), options.scratch / "out.mp4" if column else None
            frames = sum(1 for _ in process_video(clip, list(detectors.values())[row], output=output))
            rates[turn, row, column] = frames / (time.perf_counter() - start)
        rates = np.median(rates, axis=0)
        title = f"720p {scene}, {faces:.0f} faces a frame from {MIN_FACE} px, {usable_cores()} cores"
        table(
            (title, "fps, `--no-draw`", "detect's ratio", "fps, file written", "detect's ratio"),
            *(
                (name, f"{bare:.0f}", f"{rates[0, 0] / bare:.2f}×", f"{written:.0f}", f"{rates[0, 1] / written:.2f}×")
                for name, (bare, written) in zip(detectors, rates, strict=True)
            ),
        )


def delay(options: argparse.Namespace) -> None:
    """From the server's first byte of a frame to the window's flip: decoding and any queue are included."""
    if not shutil.which("Xvfb"):
        return print("Delay was not measured: it needs Xvfb.\n")
    jpegs = [
        cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
        for frame in wall_frames(options.data, LOOP_FRAMES, options.scenes[0])
    ]
    shown = []
    with virtual_screen(1920, 1080) as display, Camera(jpegs, RATE) as camera:

        def note(result: FrameResult) -> None:
            shown.append((result.time, 1000 * (time.monotonic() - camera.sent[result.frame])))
            if result.time >= options.live_seconds:
                raise KeyboardInterrupt

        os.environ.update(DISPLAY=display, SDL_VIDEODRIVER="x11")
        with suppress(KeyboardInterrupt), redirect_stdout(sys.stderr):
            run_live(camera.url, Detector("face"), on_result=note)
    times, delays = np.array(shown).T
    rows = []
    for start, end in pairwise(np.linspace(0, options.live_seconds, 6)):
        part = delays[(times >= start) & (times < end)]
        figures = (f"{value:.0f}" for value in np.percentile(part, [50, 95, 99]))
        rows.append((f"{start:.0f} to {end:.0f} s", f"{len(part) / (end - start):.1f}", *figures))
    table(
        (
            f"Live 720p {options.scenes[0]} at {RATE} fps, default settings",
            "fps shown",
            "Median delay, ms",
            "95%",
            "99%",
        ),
        *rows,
    )


def repeated(clip: Path, path: Path, times: int) -> Path:
    with av.open(clip) as first, av.open(path, "w") as output:
        streams = [output.add_stream_from_template(stream) for stream in first.streams]
        for turn in range(times):
            with av.open(clip) as source:
                for packet in source.demux():
                    seconds = packet.size and packet.pts * packet.time_base
                    if packet.size and (packet.stream.type == "video" or 0 <= seconds < Fraction(LOOP_FRAMES, RATE)):
                        shift = round(turn * LOOP_FRAMES / RATE / float(packet.time_base))
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = streams[packet.stream_index]
                        output.mux(packet)
    return path


def memory(options: argparse.Namespace) -> None:
    """The whole command, with the video and a results file written. Small frames only make the hour pass sooner."""
    size = options.memory_height * 16 // 9, options.memory_height
    clip = write_video(options.scratch / "loop.mp4", wall_frames(options.data, LOOP_FRAMES, options.scenes[0]), size)
    turns = max(round(options.memory_minutes * 60 * RATE / LOOP_FRAMES), 1)
    long = repeated(clip, options.scratch / "long.mp4", turns)
    command = [sys.executable, "-c", "from detector.cli.main import main; main()", long]
    command += ["--json", "--results", "r.csv", "--min-size", str(size[1] // 3)]
    total, rows = turns * LOOP_FRAMES, []
    marks = {round(total * share) for share in (0.05, 0.25, 0.5, 0.75, 0.95)}
    with subprocess.Popen(command, cwd=options.scratch, stdout=subprocess.PIPE) as process:
        for index, _ in enumerate(process.stdout):
            if index in marks:
                pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
                rows.append((f"{index / RATE / 60:.1f} min", f"{pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.0f}"))
    if process.returncode:
        raise SystemExit("The command failed.")
    table((f"Position in {total / RATE / 60:.0f} minutes of {size[0]}×{size[1]} with sound", "Resident MB"), *rows)


def main() -> None:
    parts = {part.__name__: part for part in (tracking, speed, delay, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers", help="not needed: YuNet has to run in this process to share the loop")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--speed-seconds", type=float, default=10, help="length of the timed video")
    parser.add_argument(
        "--scenes", nargs="+", choices=SCENES, default=list(SCENES), help="delay and memory use the first"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--live-seconds", type=float, default=300)
    parser.add_argument("--memory-minutes", type=float, default=60, help="length of the long video")
    parser.add_argument("--memory-height", type=int, default=180)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        for name in options.only:
            parts[name](options)


if __name__ == "__main__":
    main()
