"""Videos for the tests to build and read back, and a detector for the bright squares in them."""

from dataclasses import dataclass, replace
from fractions import Fraction
from time import sleep

import av
import cv2
import numpy as np

from detector.vision.detections import Detections

SOUND_RATE = 44100


@dataclass(frozen=True)
class SquareFinder:
    """Stands in for `Detector`, so that the right boxes are known exactly and no model matters."""

    thresholds: tuple = (0.5,)
    names: tuple = ("square",)
    delay: float = 0

    def replace(self, threshold=None, workers=None):
        return replace(self, thresholds=threshold or self.thresholds)

    def detect(self, pixels):
        sleep(self.delay)
        stats = cv2.connectedComponentsWithStats((pixels.min(axis=2) > 180).astype(np.uint8))[2][1:]
        stats = stats[stats[:, 4] > 50]
        xyxy = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]).astype(np.float32)
        return Detections(xyxy, np.full(len(xyxy), 0.9, np.float32), np.zeros(len(xyxy), np.int64), self.names)


def square_at(index):
    return np.array([10 + index % 100, 20, 34 + index % 100, 44])


def scene(index, width=160, height=96):
    """A white square that moves one pixel a frame over dark blue."""
    pixels = np.full((height, width, 3), (120, 60, 30), np.uint8)
    x1, y1, x2, y2 = square_at(index)
    pixels[y1:y2, x1:x2] = 255
    return pixels


def write_clip(
    path, pictures, *, rate=25, stamps=None, tick=None, codec="libx264", pixels="yuv420p", options=None,
    container=None, sound=None, beep=0.5, start=0, prepare=None, sound_rate=SOUND_RATE, layout="mono",
):  # fmt: skip
    """`stamps` are in `tick`s. `sound` names a codec, for silence with a beep `beep` seconds after the first frame."""
    pictures, tick = list(pictures), tick or 1 / Fraction(rate)
    with av.open(path, "w", container_options=container) as output:
        output.metadata["location"] = "+48.8577+002.2950/"
        video = output.add_stream(codec, rate, options, time_base=tick)
        context = video.codec_context
        context.height, context.width = pictures[0].shape[:2]
        context.pix_fmt, context.time_base, context.thread_count = pixels, tick, 1
        if prepare:
            prepare(video)
        if sound:
            sound_rate = 48000 if sound == "libopus" else sound_rate
            audio = output.add_stream(sound, sound_rate, layout=layout)
            seconds = np.arange(round(len(pictures) / rate * sound_rate)) / sound_rate
            wave = np.sin(2 * np.pi * 1000 * seconds) * (seconds >= beep) * (seconds < beep + 0.1) * 0.8
            samples = av.AudioFrame.from_ndarray(wave[None].astype(np.float32), "fltp", "mono")
            samples.sample_rate, samples.time_base = sound_rate, Fraction(1, sound_rate)
            samples.pts = start * sound_rate
            output.mux([*audio.encode(samples), *audio.encode(None)])
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "bgr24")
            frame.pts, frame.time_base = (stamps[index] if stamps else index) + round(start / tick), tick
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
    return path


def read_clip(path):
    """Frame times and BGR pictures, as stored."""
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    return [frame.time for frame in frames], [frame.to_ndarray(format="bgr24") for frame in frames]


def beep_time(path):
    """Seconds from the first picture to the beep."""
    with av.open(path) as container:
        for frame in container.decode(audio=0):
            loud = np.flatnonzero(np.abs(frame.to_ndarray()[0]) > 0.3)
            if len(loud):
                return frame.time + loud[0] / frame.sample_rate - read_clip(path)[0][0]
    return None
