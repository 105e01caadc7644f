"""Write H.264 MP4 that browsers play, on a thread of its own."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import cv2
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from detector.errors import OutputError
from detector.media.atomic import unfinished, writing
from detector.media.decoding import open_file
from detector.media.sound import Soundtrack
from detector.media.video import Frame, partial_name

# This preset halves the file for a quarter more time than the next faster one.
# No B-frames: they cost time, and with them MP4 cannot state each duration of a variable frame rate exactly.
X264_OPTIONS = {"preset": "veryfast", "crf": "22", "bf": "0"}
QUEUE = 4  # frames that may wait for the encoder
CLOCK = Fraction(1, 90000)  # MPEG's usual tick, for sources that have no usable one
BT709, BT2020 = 1, 9  # H.273 gives each the same number as primaries and as a matrix


class VideoWriter:
    """A context manager. The file appears under `path` when the block ends well.

    If the block is interrupted, what was written is left playable under `partial_name(path)`. If writing itself
    fails, or there was no frame, nothing is left. No metadata is copied, so no location leaks.
    """

    def __init__(
        self, path: Path, rate: Fraction, tick: Fraction = CLOCK, sound_from: Path | None = None, threads: int = 1
    ) -> None:
        self._path, self._temporary = path, unfinished(path.parent)
        self._rate, self._sound_from, self._threads = rate, sound_from, threads
        self._tick = _fine(tick)
        self._files = ExitStack()
        self._thread = ThreadPoolExecutor(1, "encoder")
        self._queue: deque[Future[None]] = deque()
        self._durations: deque[int] = deque()  # in ticks, of the frames inside the encoder
        self._reformatter = VideoReformatter()
        self._sound: Soundtrack | None = None
        self._end: Fraction | None = None  # of the last frame written
        self._failed = False

    def __enter__(self) -> Self:
        with writing(self._path):  # fail before any work is done
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._temporary.touch()
        return self

    def write(self, frame: Frame) -> None:
        """Queue a frame, whose pixels must not change afterwards. Waits if the encoder is behind."""
        self._queue.append(self._thread.submit(self._encode, frame))
        if len(self._queue) > QUEUE:
            self._wait(self._queue.popleft())

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            # The encoder's thread also finishes the file, where a second Ctrl-C cannot cut the index short.
            self._queue.append(self._thread.submit(self._finish, complete=kind is None))
            while self._queue:
                self._wait(self._queue.popleft())
        finally:
            self._thread.shutdown()

    def _wait(self, task: Future[None]) -> None:
        try:
            task.result()
        except (av.FFmpegError, OSError) as error:
            raise OutputError(f"{self._path}: cannot write it: {str(error.strerror).lower()}") from error

    def _open(self, frame: Frame) -> None:
        height, width = frame.pixels.shape[:2]
        self._size = width, height
        options = {"movflags": "+faststart"}  # the index goes first, so that a browser starts at once
        self._container = self._files.enter_context(av.open(self._temporary, "w", "mp4", container_options=options))
        self._stream = self._container.add_stream("libx264", self._rate, X264_OPTIONS, time_base=self._tick)
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width + width % 2, height + height % 2, "yuv420p"
        codec.time_base, codec.sample_aspect_ratio = self._tick, frame.look.pixel_aspect
        codec.color_primaries, codec.color_trc = frame.look.primaries, frame.look.transfer
        codec.colorspace, codec.color_range = BT2020 if frame.look.primaries == BT2020 else BT709, ColorRange.MPEG
        codec.thread_count, codec.thread_type = self._threads, "FRAME"
        self._matrix = Colorspace.BT2020 if codec.colorspace == BT2020 else Colorspace.ITU709
        if self._sound_from:
            self._sound = Soundtrack(self._files.enter_context(open_file(self._sound_from)), self._container)

    def _encode(self, frame: Frame) -> None:
        if self._failed:
            return
        self._failed = True  # until this frame is through
        if self._end is None:
            self._open(frame)
        pixels, (width, height) = frame.pixels, self._size
        if pixels.shape[:2] != (height, width):  # calls and screen recordings change size as they go
            pixels = cv2.resize(pixels, self._size)
        if width % 2 or height % 2:
            pixels = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        picture = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, "bgr24"),
            format="yuv420p",
            dst_colorspace=self._matrix,
            dst_color_range=ColorRange.MPEG,
            interpolation=Interpolation.BILINEAR | Interpolation.ACCURATE_RND,  # or grey turns greenish
            threads=1,
        )
        picture.pts, picture.time_base = round(frame.time / self._tick), self._tick
        self._durations.append(round(frame.duration / self._tick))
        self._mux(picture)
        if self._sound:
            self._sound.copy_until(float(frame.time))
        self._end, self._failed = frame.time + frame.duration, False

    def _mux(self, picture: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(picture):
            packet.duration = self._durations.popleft()  # the encoder would assume a constant rate
            self._container.mux(packet)

    def _finish(self, complete: bool) -> None:
        try:
            if self._end is not None and not self._failed:
                self._mux(None)
                if self._sound:
                    self._sound.copy_until(float("inf") if complete else float(self._end))
                self._files.close()
                self._temporary.replace(self._path if complete else partial_name(self._path))
        finally:
            with suppress(av.FFmpegError, OSError):
                self._files.close()
            self._temporary.unlink(missing_ok=True)


def _fine(tick: Fraction) -> Fraction:
    """A tick that divides the source's where it can, is under a millisecond, and fits MP4's 32-bit durations."""
    if tick.denominator > 2_000_000:
        return CLOCK
    return Fraction(1, tick.denominator * (1000 if tick.denominator < 1000 else 1))
