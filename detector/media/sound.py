"""Carry a video's sound over to its annotated copy."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import chain

import av
from av.container import InputContainer, OutputContainer
from av.stream import Discard

from detector.media.decoding import Timeline, start_of

AAC_RATE = 48000
LOWEST_MP3_RATE = 16000  # that MP4 can hold


class Soundtrack:
    """Reads the source on its own, so that sound never piles up in memory however the file is interleaved."""

    def __init__(self, source: InputContainer, output: OutputContainer) -> None:
        self._output = output
        self._tracks = {s.index: _Track(s, source, output) for s in source.streams.audio if _is_playable(s)}
        for stream in source.streams:
            if stream.index not in self._tracks:
                stream.discard = Discard.all
        self._packets = self._read(source)
        self._reached = float("-inf")

    def copy_until(self, seconds: float) -> None:
        while self._reached < seconds and (packet := next(self._packets, None)) is not None:
            self._reached = (packet.pts or 0) * float(packet.time_base)
            self._output.mux(packet)

    def _read(self, source: InputContainer) -> Iterator[av.Packet]:
        if not self._tracks:
            return
        try:
            for packet in source.demux(*(source.streams[index] for index in self._tracks)):
                if packet.size:
                    yield from self._tracks[packet.stream_index].convert(packet)
        except av.FFmpegError:
            pass  # the video's reader meets the same damage, and reports it
        yield from chain.from_iterable(track.drain() for track in self._tracks.values())


def _is_playable(stream: av.AudioStream) -> bool:
    """Phones add spatial sound that FFmpeg cannot decode, beside an ordinary track."""
    return stream.codec_context is not None and stream.codec_context.sample_rate > 0


def _fits_mp4(stream: av.AudioStream) -> bool:
    codec = stream.codec_context.codec.canonical_name
    return codec == "aac" or (codec == "mp3" and stream.codec_context.sample_rate >= LOWEST_MP3_RATE)


class _Track:
    """AAC and MP3, which browsers play, are copied bit for bit; anything else becomes AAC."""

    def __init__(self, stream: av.AudioStream, source: InputContainer, output: OutputContainer) -> None:
        self._timeline = Timeline(stream, start_of(source))
        self._source = stream
        # AVI counts sound in bytes or chunks, not in timestamps that MP4 could take over.
        self._copied = _fits_mp4(stream) and source.format.name != "avi"
        if self._copied:
            self._stream = output.add_stream_from_template(stream)
        else:
            layout = {1: "mono", 6: "5.1"}.get(stream.codec_context.channels, "stereo")
            self._stream = output.add_stream("aac", rate=AAC_RATE, layout=layout)
            # A resampler takes one kind of sound, and a broadcast changes between stereo and 5.1 as it goes.
            self._converter = lru_cache(1)(lambda *kind: av.AudioResampler("fltp", layout, AAC_RATE))
            # `async` fills gaps in the timestamps with silence, which keeps what follows in step.
            self._resampler = av.AudioResampler("fltp", layout, AAC_RATE, options={"async": "1"})
        if stream.language:
            self._stream.metadata["language"] = stream.language

    def convert(self, packet: av.Packet) -> Iterator[av.Packet]:
        tick = self._timeline.tick
        if self._copied:
            packet.pts = packet.dts = round(self._timeline.place(packet.pts, (packet.duration or 0) * tick) / tick)
            packet.stream = self._stream
            yield packet
            return
        try:
            for sound in self._source.decode(packet):
                time = self._timeline.place(sound.pts, Fraction(sound.samples, sound.sample_rate))
                sound.pts, sound.time_base = round(time * sound.sample_rate), Fraction(1, sound.sample_rate)
                for uniform in self._converter(sound.format.name, sound.layout.name, sound.sample_rate).resample(sound):
                    yield from self._encode(uniform)
        except (av.FFmpegError, ValueError):
            return  # a damaged packet becomes a moment of silence

    def drain(self) -> Iterator[av.Packet]:
        if not self._copied:
            yield from self._encode(None)
            yield from self._stream.encode(None)

    def _encode(self, sound: av.AudioFrame | None) -> Iterator[av.Packet]:
        for resampled in self._resampler.resample(sound):
            yield from self._stream.encode(resampled)
