"""Live video, against a real server on loopback and a real window on a virtual screen."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from clips import SquareFinder, read_clip, scene, square_at, write_clip
from PIL import ImageGrab
from streams import Camera, RtspCamera, virtual_screen

from detector.cli.live import run_live
from detector.errors import OutputError, UsageError, VideoError
from detector.jobs.live import process_live
from detector.jobs.watch import watch
from detector.media import feed, network
from detector.media.address import is_live, public_name

JPEGS = [cv2.imencode(".jpg", scene(index))[1].tobytes() for index in range(100)]
HEADLESS = {key: value for key, value in os.environ.items() if "DISPLAY" not in key and "SDL_" not in key}


@contextmanager
def live(source, finder=None, **settings):
    with closing(process_live(source, finder or SquareFinder(), **settings)) as results:
        yield filter(None, results)


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def stop_after(count):
    seen = []

    def on_result(result):
        seen.append(result)
        if len(seen) == count:
            raise KeyboardInterrupt

    return seen, on_result


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        *((source, True) for source in ["webcam", "webcam:1", "rtsp://cam/1", "HTTP://cam", "https://cam/a.m3u8"]),
        *((source, False) for source in ["webcam.mp4", "./webcam", "webcams", "http", "a/http://b"]),
    ],
)
def test_which_sources_are_live(source, expected):
    assert is_live(source) == expected


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2", "hun/ter2", "hun#ter2?", "hun:ter2", "hun%40ter2"])
@pytest.mark.parametrize(
    "pattern",
    [
        "rtsp://admin:{}@cam:554/live",
        "http://cam/video.cgi?user=admin&pwd={}&size=2",
        "http://cam/video?PASSWORD={}",
        "rtsp://cam/user=admin_password={}_channel=1.sdp",
        "srt://cam:9000?passphrase={}",
    ],
)
def test_a_public_name_holds_no_part_of_the_password(pattern, password):
    name = public_name(pattern.format(password))
    assert "hun" not in name and "ter2" not in name and name.startswith(pattern.split("/")[0])


def test_a_public_name_keeps_the_rest():
    assert public_name("rtsp://admin:secret@cam:554/live?size=2") == "rtsp://***@cam:554/live?size=2"
    assert public_name("http://cam/video?size=2") == "http://cam/video?size=2"


def test_watch_follows_a_stream_and_hangs_up_afterwards():
    with Camera(JPEGS) as camera:
        with closing(watch(camera.url, SquareFinder())) as pairs:
            frame, found = list(islice(pairs, 12))[-1]
        until(lambda: all(thread.name != "feed" for thread in threading.enumerate()))
    assert frame.shape == (96, 160, 3) and found.track_id.tolist() == [1]
    assert found.xyxy[0] == pytest.approx(SquareFinder().detect(frame).xyxy[0], abs=3)


def test_a_slow_consumer_gets_the_newest_frame():
    with Camera(JPEGS, rate=100) as camera, live(camera.url, track=False) as results:
        for _ in range(4):
            next(results)
            wanted = len(camera.sent) + 10
            until(lambda wanted=wanted: len(camera.sent) > wanted + 15)
            result = next(results)
            assert result.frame >= wanted
            assert result.detections.xyxy[0] == pytest.approx(square_at(result.frame), abs=1)


@pytest.mark.parametrize("fate", ["drop", "stall"])
def test_a_broken_stream_is_reconnected_with_back_off(monkeypatch, fate):
    monkeypatch.setattr(network, "STALL_SECONDS", 0.3)
    monkeypatch.setattr(feed, "FIRST_RETRY", 0.05)
    news, script = [], [(fate, 10), ("refuse", 0), ("refuse", 0)]
    with (
        Camera(JPEGS, 100, script, login="me:hunter2") as camera,
        live(camera.url.replace("//", "//me:hunter2@"), notify=news.append) as results,
    ):
        result = next(result for result in results if result.frame > 15)
    assert result.raw.xyxy[0] == pytest.approx(square_at(result.frame), abs=1)
    assert [line.split(". ")[-1] for line in news[:4]] == [
        *(f"Reconnecting in {wait} s." for wait in (0.05, 0.1, 0.2)),
        "Reconnected.",
    ]
    assert (np.diff(camera.connections[:4]) >= [0.05, 0.1, 0.2]).all()
    assert "hunter2" not in "".join(news)


def test_an_rtsp_camera_is_followed_across_a_drop(tmp_path):
    with av.open(write_clip(tmp_path / "a.h264", map(scene, range(100)), options={"tune": "zerolatency"})) as clip:
        packets = [bytes(packet) for packet in clip.demux() if packet.size]
    news = []
    with (
        RtspCamera(packets, 50, [("drop", 40)]) as camera,
        live(camera.url.replace("//", "//me:hunter2@"), notify=news.append) as results,
    ):
        result = next(result for result in results if result.frame >= 50)
    assert result.raw.xyxy[0] == pytest.approx(square_at(result.frame - 40), abs=1)
    assert news[-1] == "Reconnected." and "hunter2" not in "".join(news)


def test_a_wrong_password_is_named_but_not_shown():
    with Camera(JPEGS, login="me:right") as camera, pytest.raises(VideoError, match="login was refused") as error:
        next(watch(camera.url.replace("//", "//me:hunter2@"), SquareFinder()))
    assert "hunter2" not in str(error.value) and error.value.__suppress_context__


def test_a_mistyped_url_is_refused_without_its_password():
    with pytest.raises(UsageError, match=r"^rstp://\*\*\*@127.0.0.1/live: .* one of rtsp"):
        next(watch("rstp://me:hunter2@127.0.0.1/live", SquareFinder()))


@pytest.mark.parametrize(("memory", "number"), [(0.1, 2), (60, 1)])
def test_only_a_long_outage_ends_the_tracks(monkeypatch, memory, number):
    monkeypatch.setattr("detector.jobs.live.MEMORY_SECONDS", memory)
    monkeypatch.setattr(feed, "FIRST_RETRY", 0.2)
    with Camera(JPEGS[:1], 50, [("drop", 30)]) as camera, live(camera.url, notify=lambda line: None) as results:
        shown = (result for result in results if len(result.detections))
        assert next(shown).detections.track_id.tolist() == [1]
        assert next(result for result in shown if result.frame > 35).detections.track_id.tolist() == [number]


def test_a_stream_that_never_starts_is_an_error(monkeypatch):
    monkeypatch.setattr(network, "CONNECT_SECONDS", 0.3)
    with Camera(JPEGS, script=[("refuse", 0), ("stall", 0)]) as camera:
        for _ in range(2):
            with pytest.raises(VideoError, match=f"^{camera.url}: [^\n]+$"):
                next(watch(camera.url, SquareFinder()))


@pytest.fixture
def site(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_finite_video_at_a_url_plays_once_at_its_own_speed(tmp_path, site):
    write_clip(tmp_path / "a.mp4", map(scene, range(15)), container={"movflags": "+faststart"})
    with live(f"{site}/a.mp4") as results:
        last = list(results)[-1]
    assert last.frame == 14 and last.time > 0.3


def test_a_photo_is_not_a_stream(tmp_path, site):
    (tmp_path / "a.jpg").write_bytes(JPEGS[0])
    with pytest.raises(VideoError, match="a photo, not a stream"):
        next(watch(f"{site}/a.jpg", SquareFinder()))


def test_a_web_page_is_not_a_stream(site):
    with pytest.raises(VideoError, match="not a video stream"):
        next(watch(site, SquareFinder()))


class FakeCapture:
    """The one thing that cannot be real here: OpenCV's handle on a camera."""

    def __init__(self, opens, frames):
        self.opens, self.frames, self.released = opens, iter(range(frames)), False

    def isOpened(self):
        return self.opens

    def set(self, *_):
        return True

    def read(self):
        time.sleep(0.01)
        index = next(self.frames, None)
        return (False, None) if index is None else (True, scene(index))

    def release(self):
        self.released = True


@pytest.mark.parametrize(("opens", "cause"), [(False, "no such camera|cannot open"), (True, "another program")])
def test_a_missing_or_busy_camera_gets_one_line(monkeypatch, opens, cause):
    capture = FakeCapture(opens, frames=0)
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: capture)
    with pytest.raises(VideoError, match=f"^webcam:7: .*({cause})"):
        next(watch(7, SquareFinder()))
    assert capture.released


def test_an_unplugged_camera_is_opened_again(monkeypatch):
    captures = [FakeCapture(True, 5), FakeCapture(False, 0), FakeCapture(True, 10_000)]
    turns = iter(captures)
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: next(turns))
    monkeypatch.setattr(feed, "FIRST_RETRY", 0.01)
    with live("webcam", notify=lambda line: None) as results:
        assert next(result for result in results if result.frame > 8).width == 160
    until(lambda: all(capture.released for capture in captures))


@pytest.mark.parametrize("source", ["webcam:front", "webcam:", "webcam:-1", "webcam:200"])
def test_a_camera_needs_a_number(source):
    with pytest.raises(UsageError, match="numbered"):
        next(watch(source, SquareFinder()))


def test_nothing_is_recorded_unless_asked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with Camera(JPEGS) as camera, pytest.raises(KeyboardInterrupt):
        run_live(camera.url, SquareFinder(), window=False, on_result=stop_after(10)[1])
    *lines, summary = capsys.readouterr().out.splitlines()
    assert lines[-1].endswith("1 square") and "10 frames" in summary and summary.endswith("1 track")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("output", ["take.mp4", "takes"])
def test_a_recording_keeps_the_time_of_each_frame(tmp_path, output):
    seen, on_result = stop_after(10)
    with Camera(JPEGS) as camera, pytest.raises(KeyboardInterrupt):
        run_live(camera.url, SquareFinder(), output=tmp_path / output, window=False, on_result=on_result)
    [recording] = tmp_path.rglob("*.mp4")
    assert tmp_path / output in (recording, recording.parent) and "partial" not in recording.name
    times, pictures = read_clip(recording)
    assert times == pytest.approx([result.time for result in seen], abs=2e-3)
    assert np.abs(pictures[-1].astype(int) - seen[-1].picture()).mean() < 5


@pytest.mark.parametrize("name", ["take.avi", "take.jpg"])
def test_a_recording_is_an_mp4(tmp_path, name):
    with Camera(JPEGS) as camera, pytest.raises(UsageError, match="recordings are MP4"):
        run_live(camera.url, SquareFinder(), output=tmp_path / name, window=False, on_result=stop_after(1)[1])


def test_a_recording_replaces_no_file(tmp_path):
    (take := tmp_path / "take.mp4").write_text("yesterday's")
    with Camera(JPEGS) as camera, pytest.raises(OutputError, match="exists already"):
        run_live(camera.url, SquareFinder(), output=take, window=False)
    assert take.read_text() == "yesterday's"


@contextmanager
def command(folder, environment, *arguments):
    line = [sys.executable, "-c", "from detector.cli.main import main; main()", *arguments]
    with subprocess.Popen(line, cwd=folder, env=environment, stdout=-1, stderr=-1, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def portrait(samples):
    return cv2.resize(cv2.imread(str(samples / "astronaut.jpg")), (384, 384), interpolation=cv2.INTER_AREA)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_with_no_display_the_command_says_so_and_streams_results(tmp_path, portrait, stop):
    with Camera([cv2.imencode(".jpg", portrait)[1].tobytes()], login="me:hunter2") as camera:
        url = camera.url.replace("//", "//me:hunter2@")
        with command(tmp_path, HEADLESS, url, "--json", "--output", "take.mp4", "--results", "r.csv") as process:
            records = [json.loads(process.stdout.readline()) for _ in range(10)]
            process.send_signal(signal.Signals[stop])
            out, err = process.communicate(timeout=60)
    assert process.returncode == 130 and "no display" in err and "error" not in err and "Traceback" not in err
    assert records[-1]["detections"][0]["name"] == "face" and records[-1]["detections"][0]["track_id"] >= 1
    assert len(read_clip(tmp_path / "take.mp4")[0]) >= 10 and "face" in (tmp_path / "r.csv").read_text()
    saved = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "hunter2" not in f"{records}{out}{err}" and b"hunter2" not in saved


@pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool")
@pytest.mark.parametrize(("key", "script"), [("q", ()), ("Escape", [("drop", 60), *[("refuse", 0)] * 99])])
def test_the_window_shows_boxes_and_obeys_keys_even_with_no_signal(tmp_path, portrait, key, script):
    with (
        virtual_screen(640, 480) as display,
        Camera([cv2.imencode(".jpg", portrait)[1].tobytes()], 30, script) as camera,
    ):
        environment = HEADLESS | {"DISPLAY": display}

        def xdotool(*arguments):
            return subprocess.run(["xdotool", *arguments], env=environment, capture_output=True, text=True).stdout

        def drawn():
            """Where the screen shows the portrait, but for something painted over it."""
            place = dict(line.split("=") for line in xdotool("getwindowgeometry", "--shell", window).split())
            x, y = int(place["X"]), int(place["Y"])
            shot = np.array(ImageGrab.grab((x, y, x + 384, y + 384), xdisplay=display))[..., 2::-1]
            changed = np.abs(shot.astype(int) - portrait).max(axis=2) > 60
            return changed.mean() < 0.2 and changed[:200].sum() > 200 and changed[-16:].sum() > 200

        with command(tmp_path, environment, camera.url) as process:
            window = until(lambda: xdotool("search", "--onlyvisible", "--class", ".")).split()[0]
            assert camera.url in xdotool("getwindowname", window)
            until(drawn)  # the face's box above, the frame rate below
            until(lambda: not script or len(camera.connections) > 1)
            xdotool("windowfocus", "--sync", window, "key", "s")
            [snapshot] = until(lambda: list(Path(tmp_path, "detections").glob("*.jpg")))
            xdotool("key", key)
            out, err = process.communicate(timeout=60)
    assert process.returncode == 0 and "track" in out and snapshot.name in err
    assert cv2.imread(str(snapshot)).shape == portrait.shape and not list(tmp_path.rglob("*.mp4"))
