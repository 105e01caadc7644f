"""`detect webcam` and `detect URL`: a window, or lines in the terminal, and a recording if one is asked for."""

from __future__ import annotations

import json
import os
import signal
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from detector.cli import console
from detector.errors import OutputError, UsageError
from detector.image import PHOTO_SUFFIXES
from detector.jobs.frames import FrameResult
from detector.jobs.live import process_live
from detector.media.address import camera_number, public_name
from detector.media.encoding import VideoWriter
from detector.media.feed import NOMINAL_RATE
from detector.media.folder import OutputFolder
from detector.media.records import record
from detector.media.video import VIDEO_SUFFIXES, Frame, partial_name

if TYPE_CHECKING:
    from detector.detect import Detector
    from detector.media.window import Window

SNAPSHOTS = Path("detections")  # unless --output names another folder
SILENT_SECONDS = 1.5  # with no frame for this long, the window says that its picture is old
RATE_FRAMES = 30  # the frame rate shown is the mean over this many


def run_live(
    source: str,
    detector: Detector,
    *,
    output: Path | None = None,
    track: bool = True,
    blur: bool = False,
    json_lines: bool = False,
    window: bool = True,
    on_result: Callable[[FrameResult], None] | None = None,
) -> None:
    """Run until the user quits. `on_result` gets each frame as soon as it is on the screen."""
    name = public_name(source)
    stem = "stream" if camera_number(source) is None else "webcam"
    recording = output and _recording_path(output, stem)
    tally = _Tally()
    _stop_on_hangup()
    with ExitStack() as stack:
        stack.callback(tally.summarise, name, console.say if json_lines else console.out)
        writer = stack.enter_context(_recorder(recording, blur)) if recording else None
        screen = picture = None
        for result in stack.enter_context(closing(process_live(source, detector, track=track, notify=console.say))):
            if result:
                if window and not tally.frames:  # only now, so that a source that fails gets just its one line
                    screen = _open_window(stack, name)
                tally.add(result)
                if screen or writer:
                    picture = result.picture(blur)
                    if screen:
                        screen.show(picture, f"{tally.rate:.0f} fps    {_counts(result)}    q: quit    s: snapshot")
                    if writer:
                        writer.write(Frame(result.frame, Fraction(result.time), 1 / NOMINAL_RATE, picture))
                if on_result:
                    on_result(result)
                if json_lines:
                    line = record(name, result.width, result.height, result.detections, result.frame, result.time)
                    console.out(json.dumps(line))
                elif not screen:
                    tally.report(result)
            if screen and picture is not None:
                if tally.silence > SILENT_SECONDS:
                    screen.show(picture, f"No signal for {tally.silence:.0f} s    q: quit")
                requests = screen.requests()
                if "snapshot" in requests:
                    _snapshot(picture, recording.parent if recording else SNAPSHOTS, stem, blur)
                if "quit" in requests:
                    break


def _stop_on_hangup() -> None:
    """Closing the terminal or losing an SSH session acts as Ctrl-C, so the recording is kept. `nohup` still works."""
    terminals = list(filter(os.isatty, (1, 2)))

    def stop(*_: object) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # both the shell and the system send it
        for terminal in terminals:  # printing to one that is gone would fail
            console.silence(terminal)
        raise KeyboardInterrupt

    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, stop)


class _Tally:
    """What has been seen so far, and how fast."""

    def __init__(self) -> None:
        self.frames = self._skipped = self._tracks = 0
        self._seconds = 0.0
        self._moments: deque[float] = deque(maxlen=RATE_FRAMES)
        self._tracked = False
        self._reported = (-1, "")

    def add(self, result: FrameResult) -> None:
        if self.silence > SILENT_SECONDS:
            self._moments.clear()
        self._moments.append(time.monotonic())
        self.frames += 1
        self._skipped, self._seconds = result.frame + 1 - self.frames, result.time
        if result.detections.track_id is not None:
            self._tracked, self._tracks = True, int(result.detections.track_id.max(initial=self._tracks))

    @property
    def rate(self) -> float:
        return (len(self._moments) - 1) / max(self._moments[-1] - self._moments[0], 1e-3)

    @property
    def silence(self) -> float:
        return time.monotonic() - self._moments[-1] if self._moments else 0.0

    def report(self, result: FrameResult) -> None:
        """A line each second, and whenever the count changes: thirty a second could not be read."""
        state = int(result.time), _counts(result)
        if state != self._reported:
            self._reported = state
            console.out(f"{result.time:8.1f} s {self.rate:4.0f} fps  {state[1]}")

    def summarise(self, name: str, write: Callable[[str], None]) -> None:
        if self.frames:
            skipped = f" ({self._skipped:,} skipped to keep up)" if self._skipped else ""
            tracks = f", {console.counted(self._tracks, 'track')}" if self._tracked else ""
            write(f"{name}: {console.counted(self.frames, 'frame')} in {self._seconds:.1f} s{skipped}{tracks}")


def _counts(result: FrameResult) -> str:
    counts = Counter(result.detections.class_id.tolist())
    return ", ".join(console.counted(counts[index], name) for index, name in enumerate(result.detections.names))


def _open_window(stack: ExitStack, name: str) -> Window | None:
    from detector.media.window import Window, has_display

    if has_display():
        return stack.enter_context(Window(console.printable(f"detect: {name}")))
    console.say("There is no display, so results go to the terminal. Ctrl-C stops.")
    return None


def _recording_path(output: Path, stem: str) -> Path:
    suffix = "" if output.is_dir() else output.suffix.lower()
    if suffix == ".mp4":
        return output
    if suffix in VIDEO_SUFFIXES | PHOTO_SUFFIXES:
        raise UsageError(f"{output}: recordings are MP4, so end the name with .mp4")
    return _dated(output, stem, ".mp4")


def _dated(folder: Path, stem: str, suffix: str) -> Path:
    """A name that sorts by time and is not taken."""
    stem = f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"
    path, copy = folder / f"{stem}{suffix}", 1
    while path.exists():
        copy += 1
        path = folder / f"{stem}-{copy}{suffix}"
    return path


@contextmanager
def _recorder(path: Path, blur: bool) -> Iterator[VideoWriter]:
    """Live video has no end of its own, so a recording is complete however it is stopped."""
    if path.exists():  # even our own: unlike other outputs, a recording cannot be made again
        raise OutputError(f"{path} exists already, and a recording never replaces a file; choose another name")
    with OutputFolder(path.parent) as folder:
        staged = folder.stage()
        try:
            with VideoWriter(staged, NOMINAL_RATE) as writer:
                yield writer
        except OutputError as error:
            raise OutputError(str(error).replace(str(staged), str(path))) from error
        finally:
            for written in filter(Path.exists, (staged, partial_name(staged))):
                target = _dated(path.parent, path.stem, path.suffix) if path.exists() else path
                folder.publish(written, target, exposed=not blur)
                console.say(f"Recorded {target}")


def _snapshot(picture: np.ndarray, root: Path, stem: str, blur: bool) -> None:
    path = _dated(root, stem, ".jpg")
    try:
        with OutputFolder(root) as folder, folder.publishing(path, exposed=not blur) as staged:
            staged.write_bytes(cv2.imencode(".jpg", picture)[1].tobytes())
    except OutputError as error:  # no reason to stop the video
        console.say(error)
    else:
        console.say(f"Saved {path}")
