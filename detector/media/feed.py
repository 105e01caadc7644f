"""The newest frame of a camera or stream. A thread reads as fast as frames come, so that delay never builds up."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from fractions import Fraction
from typing import Self

import numpy as np

from detector.errors import VideoError
from detector.media.address import camera_number
from detector.media.camera import camera_frames
from detector.media.network import stream_frames
from detector.media.video import Frame

NOMINAL_RATE = Fraction(30)  # only a hint for the encoder: each frame carries its own time
FIRST_RETRY, LONGEST_RETRY = 0.5, 10.0  # seconds; the wait doubles in between
STEADY_SECONDS = 5.0  # a connection that lasts this long resets the wait


class Feed:
    """A context manager. A source that never gave a frame is an error; one that did is retried for ever."""

    def __init__(self, source: str, notify: Callable[[str], None]) -> None:
        self._source, self._notify = source, notify
        self._changed = threading.Condition()
        self._stop = threading.Event()
        self._newest: Frame | None = None
        self._error: Exception | None = None
        self._ended = False
        self._count = 0
        self.reconnected = float("-inf")  # `time.monotonic()` when frames last came back after a drop
        self._start, self._milliseconds = 0.0, -1
        self._thread = threading.Thread(target=self._run, name="feed", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(1.0)  # a stalled read cannot be cancelled; it ends at its own timeout

    @property
    def ended(self) -> bool:
        """Whether a finite source has played to its end and its last frame was taken."""
        return self._ended and self._newest is None and self._error is None

    def take(self, timeout: float) -> Frame | None:
        """The newest frame not yet taken, or None if none comes within `timeout` seconds."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest or self._ended, timeout)
            frame, self._newest = self._newest, None
        if frame is None and self._error:
            raise self._error
        return frame

    def _run(self) -> None:
        try:
            self._read()
        except Exception as error:  # raised again by `take`, on the caller's thread
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify()

    def _read(self) -> None:
        number, wait = camera_number(self._source), FIRST_RETRY
        while not self._stop.is_set():
            connected = None
            try:
                with closing(stream_frames(self._source) if number is None else camera_frames(number)) as frames:
                    for pixels in frames:
                        if self._stop.is_set():
                            break
                        if connected is None and self._count:
                            self.reconnected = time.monotonic()
                            self._notify("Reconnected.")
                        connected = connected or time.monotonic()
                        self._offer(pixels)
                return
            except VideoError as error:
                if not self._count or self._stop.is_set():
                    raise
                if connected and time.monotonic() - connected > STEADY_SECONDS:
                    wait = FIRST_RETRY
                self._notify(f"{error}. Reconnecting in {wait:g} s.")
            self._stop.wait(wait)
            wait = min(2 * wait, LONGEST_RETRY)

    def _offer(self, pixels: np.ndarray) -> None:
        now = time.monotonic()
        self._start = self._start or now
        self._milliseconds = max(round(1000 * (now - self._start)), self._milliseconds + 1)
        with self._changed:
            self._newest = Frame(self._count, Fraction(self._milliseconds, 1000), 1 / NOMINAL_RATE, pixels, arrival=now)
            self._count += 1
            self._changed.notify()
