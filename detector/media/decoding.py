"""Read video with PyAV, as upright BGR frames with their exact times."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from detector.errors import VideoError
from detector.media.video import UNSPECIFIED, Frame, Look

MAX_SIDE = 8192  # 8K video; several frames are in memory at once
USUAL_RATE = Fraction(25)  # FFmpeg's own guess, for files that state none
SOUND_OVERHANG = 0.5  # seconds by which a container's stated length may honestly exceed its packets


def open_file(path: Path) -> InputContainer:
    """Open by content. A playlist in disguise cannot reach the network."""
    try:
        # The timestamps that `genpts` makes up are out of order for H.264 in AVI.
        return av.open(path, "r", container_options={"protocol_whitelist": "file", "fflags": "-genpts"})
    except (av.InvalidDataError, av.EOFError):
        raise VideoError(f"{path}: not a video, or cut off before its index was written") from None
    except (av.FFmpegError, OSError) as error:
        raise VideoError(f"{path}: {error.strerror}") from None


def start_of(container: InputContainer) -> Fraction:
    """The timestamp that players show as 0:00. Broadcast formats start anywhere."""
    return Fraction(max(container.start_time or 0, 0), av.time_base)


def exact(ratio: av.AVRational) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


class Timeline:
    """Turns a stream's timestamps, which may be missing, repeated or restarted, into seconds that always rise."""

    def __init__(self, stream: av.stream.Stream, start: Fraction) -> None:
        self.tick = exact(stream.time_base)
        self._shift = -round(start / self.tick) * self.tick
        self._last: Fraction | None = None
        self.end = Fraction(0)

    def place(self, stamp: int | None, duration: Fraction) -> Fraction:
        time = self.end if stamp is None else stamp * self.tick + self._shift
        if self._last is not None and time <= self._last:
            if time < self._last - 1:  # recordings joined end to end, each with its own clock
                self._shift += self.end - time
                time = self.end
            else:
                time = self._last + max(self.tick, Fraction(1, 1000))
        self._last, self.end = time, time + duration
        return time


class Decoder:
    """Decodes the main video stream of an open container, packet by packet."""

    def __init__(self, container: InputContainer, name: str, threads: int = 1) -> None:
        streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
        if not streams:
            raise VideoError(f"{name}: there is no video in it")
        self.stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
        if self.stream.codec_context is None:
            raise VideoError(f"{name}: its video codec is unknown; convert it to H.264")
        self._name = name
        self._check_size(self.stream.codec_context.width, self.stream.codec_context.height)
        self.stream.codec_context.thread_count = threads
        self.stream.codec_context.thread_type = "AUTO"
        self.rate = exact(self.stream.average_rate) or exact(self.stream.guessed_rate) or USUAL_RATE
        self.timeline = Timeline(self.stream, start_of(container))
        self.count = 0
        self.damaged = 0
        self._reformatter = VideoReformatter()

    def decode(self, packet: av.Packet | None) -> Iterator[Frame]:
        """The frames that this packet completes; None drains the decoder. Damage is counted, not raised."""
        try:
            pictures = self.stream.decode(packet)
        except av.EOFError:  # drained already
            return
        except av.FFmpegError:
            self.damaged += 1
            return
        for picture in pictures:
            self.damaged += bool(picture.is_corrupt or picture.decode_error_flags)
            yield self._frame(picture)

    def _check_size(self, width: int, height: int) -> None:
        if max(width, height) > MAX_SIDE:
            raise VideoError(f"{self._name}: {width}×{height} is over the limit of {MAX_SIDE} pixels a side; shrink it")

    def _frame(self, picture: av.VideoFrame) -> Frame:
        self._check_size(picture.width, picture.height)
        if not self.count:
            self._turn = _orientation(picture)
            aspect = exact(self.stream.sample_aspect_ratio) or Fraction(1)
            self._look = Look(1 / aspect if self._turn[0] else aspect, picture.color_primaries, picture.color_trc)
        # Players take untagged HD video for BT.709, where the converter would take it for BT.601.
        untagged_hd = picture.colorspace == UNSPECIFIED and min(picture.width, picture.height) >= 720
        try:
            pixels: np.ndarray = self._reformatter.reformat(
                picture, format="bgr24", src_colorspace="ITU709" if untagged_hd else None, threads=1
            ).to_ndarray(copy=picture.format.name == "bgr24" or None)
        except av.FFmpegError:
            raise VideoError(f"{self._name}: its colour space is not supported; convert it to BT.709") from None
        transposed, flip = self._turn
        if transposed:
            pixels = cv2.transpose(pixels)
        if flip is not None:
            pixels = cv2.flip(pixels, flip)
        duration = picture.duration * self.timeline.tick if picture.duration > 0 else 1 / self.rate
        time = self.timeline.place(picture.best_effort_timestamp, duration)
        self.count += 1
        return Frame(self.count - 1, time, duration, np.ascontiguousarray(pixels), self._look)


def _orientation(picture: av.VideoFrame) -> tuple[bool, int | None]:
    """Whether to transpose the stored picture to make it upright, and the `cv2.flip` code to apply after that."""
    matrix = picture.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, None
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # x' = a·x + c·y and y' = b·x + d·y
    transposed = abs(b) > abs(a)
    across, down = (c, b) if transposed else (a, d)
    return transposed, {(True, True): -1, (True, False): 1, (False, True): 0}.get((across < 0, down < 0))


class VideoReader:
    """The frames of a file. Whatever decodes is given; afterwards `loss` says what did not, if anything."""

    def __init__(self, path: Path, threads: int = 1) -> None:
        self._path = path
        self._container = open_file(path)
        try:
            self._decoder = Decoder(self._container, str(path), threads)
        except VideoError:
            self._container.close()
            raise
        self.rate = self._decoder.rate
        self.tick = self._decoder.timeline.tick
        length = (self._container.duration or 0) / av.time_base
        self.total = self._decoder.stream.frames or round(length * self.rate) or None  # as the header has it
        self.loss: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        decoder, packets, reached, broken = self._decoder, 0, 0.0, False
        try:
            for packet in self._container.demux():
                if packet.pts is not None:
                    reached = max(reached, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
                if packet.stream_index == decoder.stream.index and packet.size:
                    packets += 1
                    broken = packet.is_corrupt  # if it is the last one; the decoder judges the others
                    yield from decoder.decode(packet)
        except av.FFmpegError:
            broken = True
        yield from decoder.decode(None)
        if not decoder.count:
            raise VideoError(f"{self._path}: no frame can be decoded; the file is empty or damaged")
        promised = self._promised(packets, reached)
        kept = f"kept the {decoder.count} frames that decode"
        if promised:
            self.loss = f"{self._path}: truncated, or its header is wrong: it promises {promised}; {kept}"
        elif broken or decoder.damaged:
            self.loss = f"{self._path}: part of the video is damaged or cut off; {kept}"

    def _promised(self, packets: int, reached: float) -> str | None:
        """What the header promises, if that is more than there was.

        A count alone proves nothing: trimmed clips and AVI files with skipped frames hold fewer than they state.
        """
        container, stream = self._container, self._decoder.stream
        if stream.frames:
            # FFmpeg shortens a truncated AVI's duration to fit the file, but leaves its count of ticks alone.
            ticks = stream.frames if container.format.name == "avi" else stream.duration or 0
            short = self._decoder.timeline.end < ticks * self.tick - 1 / self.rate / 2
            return f"{stream.frames} frames" if short and packets < stream.frames else None
        length = (container.duration or 0) / av.time_base
        short = container.duration_estimation_method == "stream" and 0 < reached < length - SOUND_OVERHANG
        return f"{length:.1f} seconds" if short else None
