"""A network camera on loopback, and a virtual screen. The video benchmark uses them too."""

import base64
import os
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count


class Camera(ThreadingHTTPServer):
    """Serves the JPEGs over and over as MJPEG, at `rate` frames a second.

    `script` says what becomes of each connection in turn: ("drop", n) or ("stall", n) after n frames, or
    ("refuse", 0). Later connections never end. `sent` holds the time at which each frame left.
    """

    def __init__(self, jpegs, rate=30, script=(), login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.jpegs, self.rate, self.script, self.login = jpegs, rate, iter(script), login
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
                jpeg = camera.jpegs[len(camera.sent) % len(camera.jpegs)]
                camera.sent.append(time.monotonic())
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
                )
        if fate == "stall":
            camera.closed.wait()

    def log_message(self, *_):
        pass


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
