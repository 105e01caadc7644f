"""One connection to a network stream, through PyAV."""

import errno
import time
from collections.abc import Generator

import av
import numpy as np

from detector.errors import UsageError, VideoError
from detector.media.address import public_name
from detector.media.decoding import Decoder

SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "srt", "udp", "tcp")
CONNECT_SECONDS = 10.0
STALL_SECONDS = 5.0  # silence for this long counts as a dropped stream
_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # UDP loses packets, which smears the picture
    "analyzeduration": "500000",  # microseconds; the default spends 5 s studying the stream
    "fpsprobesize": "0",
    "protocol_whitelist": "http,https,httpproxy,tls,tcp,udp,rtp,srtp,rtmp,rtmps,srt,crypto",  # never local files
}


def stream_frames(url: str) -> Generator[np.ndarray, None, None]:
    """BGR frames as they arrive. Returns at the end of a finite video; a live one ends only in VideoError."""
    name = public_name(url)
    scheme, rest = url.split(":", 1)
    if scheme.lower() not in SCHEMES:
        raise UsageError(f"{name}: a stream's URL starts with one of {', '.join(SCHEMES)}; give a file by its path")
    try:
        with av.open(
            f"{scheme.lower()}:{rest}", "r", options=_OPTIONS, timeout=(CONNECT_SECONDS, STALL_SECONDS)
        ) as source:
            decoder = Decoder(source, name)  # one thread: each further one would hold a frame back
            finite = bool(source.duration) or (source.size or 0) > 0
            if finite and source.format.name.endswith(("image2", "_pipe")):
                raise VideoError(f"{name}: a photo, not a stream; download it and give the file")
            # Files and HLS segments come in bursts, of which only the last frame would be seen.
            paced = finite or source.format.name in ("hls", "dash")
            start = None
            for packet in source.demux(decoder.stream):
                for frame in decoder.decode(packet):
                    if paced:
                        start = start or time.monotonic() - frame.time
                        time.sleep(min(max(start + frame.time - time.monotonic(), 0), STALL_SECONDS))
                    yield frame.pixels
    except (av.FFmpegError, OSError) as error:
        raise VideoError(f"{name}: {_cause(error)}") from None  # FFmpeg's own message holds the whole URL
    if not finite or not decoder.count:
        raise VideoError(f"{name}: the stream stopped")


def _cause(error: av.FFmpegError | OSError) -> str:
    if isinstance(error, av.ExitError | TimeoutError):
        return "no answer"
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return "the login was refused; check the user name and password"
    if isinstance(error, av.InvalidDataError):
        return "not a video stream; use the address of the stream itself, not of its web page"
    if error.errno == errno.EIO:  # FFmpeg's word for a stream cut short, an unknown host and a failed handshake
        return "the connection failed"
    return str(error.strerror).lower()
