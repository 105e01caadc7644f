"""Network cameras on loopback, and a virtual screen. The video benchmark uses them too."""

import base64
import os
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.client import parse_headers
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, cycle, islice
from socketserver import StreamRequestHandler


class Camera(ThreadingHTTPServer):
    """Serves the JPEGs over and over as MJPEG, at `rate` frames a second.

    `script` says what becomes of each connection in turn: ("drop", n) or ("stall", n) after n frames, or
    ("refuse", 0). Later connections never end. `sent` holds the time at which each frame left.
    """

    def __init__(self, pictures, rate=30, script=(), login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pictures, self.rate, self.script, self.login = pictures, rate, iter(script), login
        self.url = f"http://127.0.0.1:{self.server_port}/video"
        self.sent, self.connections, self.closed = [], [], threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        camera = self.server
        if (
            camera.login
            and self.headers["Authorization"] != f"Basic {base64.b64encode(camera.login.encode()).decode()}"
        ):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            return self.end_headers()
        camera.connections.append(start := time.monotonic())
        fate, frames = next(camera.script, ("run", None))
        if fate == "refuse":
            return self.send_error(503)
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(ConnectionError):
            for index in count():
                if index == frames or camera.closed.wait(max(start + index / camera.rate - time.monotonic(), 0)):
                    break
                jpeg = camera.pictures[len(camera.sent) % len(camera.pictures)]
                camera.sent.append(time.monotonic())
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
                )
        if fate == "stall":
            camera.closed.wait()

    def log_message(self, *_):
        pass


class RtspCamera(Camera):
    """Serves H.264 packets, each under 64 kB, as RTSP over TCP. Only "drop" is known to its script."""

    def __init__(self, packets, rate=30, script=()):
        super().__init__(packets, rate, script)
        self.RequestHandlerClass, self.url = _RtspHandler, self.url.replace("http", "rtsp")


class _RtspHandler(StreamRequestHandler):
    SDP = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"

    def handle(self):
        with suppress(ConnectionError):
            while request := self.rfile.readline():
                headers = parse_headers(self.rfile)
                body = self.SDP if request.startswith(b"DESCRIBE") else ""
                transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n" * request.startswith(b"SETUP")
                head = f"RTSP/1.0 200 OK\r\nCSeq: {headers['CSeq']}\r\nSession: 1\r\n{transport}"
                self.wfile.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
                if request.startswith(b"PLAY"):
                    return self.play(self.server)

    def play(self, camera):
        sequence = count()
        for index, packet in enumerate(islice(cycle(camera.pictures), next(camera.script, ("run", None))[1])):
            if camera.closed.wait(1 / camera.rate):
                return
            camera.sent.append(time.monotonic())
            units = [unit.rstrip(b"\0") for unit in packet.split(b"\0\0\1")[1:]]
            for unit in units:
                kind = 96 | (unit is units[-1]) << 7  # the top bit marks the end of a frame
                rtp = struct.pack(">BBHII", 0x80, kind, next(sequence) % 2**16, index * 90000 // camera.rate, 1) + unit
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(rtp)) + rtp)


@contextmanager
def virtual_screen(width, height):
    """Start Xvfb on a free display, and yield that display's name."""
    answer, pipe = os.pipe()
    command = ["Xvfb", "-displayfd", str(pipe), "-screen", "0", f"{width}x{height}x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, pass_fds=[pipe], stderr=subprocess.DEVNULL) as server, os.fdopen(answer) as lines:
        os.close(pipe)
        try:
            yield f":{int(lines.readline())}"
        finally:
            server.terminate()
