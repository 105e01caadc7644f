"""Runs that are stopped, killed or short of disk, in real processes; and a real Dask cluster on loopback."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from clips import read_clip, write_clip
from photos import COMMAND, command_runner, lines_of, portrait, save, tree

from detector import Detector
from detector.image import read_image
from detector.jobs.outputs import Outputs
from detector.jobs.photo import PhotoJob
from detector.jobs.plan import Plan
from detector.jobs.workers import processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and pipe sizes")
detect = pytest.fixture(command_runner, name="detect")
PHOTOS = 120
OPTIONS = ["in", "--labels", "labels", "--results", "r.jsonl", "--json", "--workers", "2"]
NAMES = [f"{index:03}.jpg" for index in range(PHOTOS)]


@pytest.fixture
def folder(detect):
    save(f"in/{NAMES[0]}")
    for name in NAMES[1:]:
        shutil.copy(f"in/{NAMES[0]}", f"in/{name}")


@contextmanager
def midway(*arguments, lines=10):
    """The command, once it has printed so many lines. Its pipe is so small that it cannot finish unread."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pipesize": 4096, "bufsize": 0}
    # A shell's background job, which the tests may be, ignores Ctrl-C and hands that on.
    restore = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*COMMAND, *arguments], **pipes, **restore, process_group=0) as process:
        try:
            for _ in range(lines):
                assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


def leftovers():
    return [*Path().rglob("*.part"), *Path().rglob("run-*")]


def assert_finished():
    records = lines_of("r.jsonl")
    assert [record["source"] for record in records] == [f"in/{name}" for name in NAMES]
    assert all(record["detections"] == records[0]["detections"] != [] for record in records)
    assert tree("detections") == NAMES and len(lines_of("labels/photos.jsonl")) == PHOTOS
    assert len({Path("detections", name).read_bytes() for name in NAMES}) == 1
    assert not leftovers()


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (9, -9)])
def test_a_stopped_run_resumes(folder, detect, stop, status):
    with midway(*OPTIONS) as process:
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)  # a terminal tells the whole group
        complaint = process.communicate(timeout=60)[1].decode()  # the pipes close once the workers are gone too
    assert process.returncode == status and "Traceback" not in complaint
    assert bool(leftovers()) == (stop == 9) and ("--resume" in complaint) == (stop != 9)
    assert 10 <= len(tree("detections")) < PHOTOS and not Path("r.jsonl").exists()
    assert all(read_image(f"detections/{name}").size for name in tree("detections"))

    for other in (["--threshold", "0.11"], ["--model", "person"], ["--blur"], ["--output", "elsewhere"]):
        refused = detect(*OPTIONS, "--resume", *other)
        assert refused.status == 2 and "cannot resume" in refused.err
    run = detect(*OPTIONS, "--resume", "--workers", "1")
    assert run.status == 0 and "An earlier run had finished" in run.err and run.records == lines_of("r.jsonl")
    assert_finished()


def children(process):
    return list(map(int, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()))


def test_a_dead_worker_ends_the_run_with_one_line_and_it_resumes(folder, detect):
    with midway(*OPTIONS, lines=1) as process:
        os.kill(children(process)[0], signal.SIGKILL)
        complaint = process.communicate()[1].decode()
    assert process.returncode == 1 and "a worker died" in complaint and "Traceback" not in complaint
    assert detect(*OPTIONS, "--resume").status == 0
    assert_finished()


def test_spawned_processes_give_what_threads_give(detect):
    for index in range(11):  # more than one bundle, and a part of one
        save(f"in/{index}.jpg", portrait().rotate(index))
    items, job = list(Plan(["in"], Outputs())), PhotoJob(Detector(workers=1), {}, blur=False)
    with processes(job, 1, "spawn") as workers:
        outcomes = [wait() for wait in list(map(workers.start, items))]
    assert outcomes == list(map(job, items))


def test_resume_redoes_only_what_has_changed(detect):
    for name in "abcde":
        save(f"in/{name}.jpg")
    detect(*OPTIONS)
    save("in/a.jpg", portrait().rotate(5)), Path("detections/b.jpg").unlink(), save("in/f.jpg")
    detect("in/c.jpg", "--blur")
    Path("labels/d.txt").write_text("0 0.5 0.5 0.1 0.1\n")  # a correction, which stays
    run = detect(*OPTIONS, "--resume")
    assert run.status == 0 and "had finished 2 files" in run.err and len(lines_of("r.jsonl")) == 6
    assert len({Path(f"detections/{name}.jpg").read_bytes() for name in "bcdef"}) == 1
    assert Path("labels/d.txt").read_text() == "0 0.5 0.5 0.1 0.1\n"


def test_a_kill_between_the_ledger_and_the_move_leaves_the_old_output_ours(detect, monkeypatch):
    save("a.jpg")
    detect("a.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda *_: signal.default_int_handler(0, None))
        assert detect("a.jpg", "--blur").status == 130
    assert "NOT blurred" in detect(save("b.jpg"), "--blur").err
    assert detect("a.jpg", "--threshold", 1).status == 0


def test_a_full_disk_ends_the_run_with_one_line(folder, detect, monkeypatch):
    from detector.jobs import photo

    room, save_picture = iter(range(30)), photo.save_picture

    def save_until_full(path, *arguments):
        save_picture(path, *arguments)
        if next(room, None) is None:
            os.truncate(path, 1000)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(photo, "save_picture", save_until_full)
        run = detect(*OPTIONS)
    assert run.status == 1 and "no space left" in run.err and len(run.err.splitlines()) == 1
    assert all(read_image(f"detections/{name}").size for name in tree("detections"))
    assert detect(*OPTIONS, "--resume").status == 0
    assert_finished()


def test_ctrl_c_inside_a_finaliser_is_not_lost():
    script = """
import signal, time
from detector.cli.startup import starting
class Doomed:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
with starting():
    try:
        Doomed()
        for _ in range(1000):
            time.sleep(0.01)
    except KeyboardInterrupt:
        print("stopped")
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"stopped\n"


def test_a_closed_pipe_stops_it_quietly(folder):
    with midway(*OPTIONS, lines=1) as process:
        process.stdout.close()
        complaints = [line for line in process.stderr if not line.startswith(b"Compiling")]
        assert (complaints, process.wait()) == ([], 141)
    assert not leftovers()


def test_a_full_disk_under_standard_output_gets_one_line(detect):
    Detector().detect(save("a.jpg"))  # compiles, if need be
    with Path("/dev/full").open("w") as full:
        run = subprocess.run([*COMMAND, "a.jpg", "--json", "--results", "r.csv"], stdout=full, stderr=subprocess.PIPE)
    assert (run.returncode, run.stderr) == (1, b"detect: standard output: cannot write it: no space left on device\n")


def test_an_interrupted_video_leaves_a_playable_part_until_it_is_finished(detect):
    write_clip("a.mp4", [np.asarray(portrait())] * 90, options={"preset": "ultrafast"})
    with midway("a.mp4", "--json") as process:
        process.send_signal(signal.SIGINT)
        assert b"a.partial.mp4" in process.communicate()[1]
    assert process.returncode == 130 and tree("detections") == ["a.partial.mp4"]
    assert 10 <= len(read_clip("detections/a.partial.mp4")[0]) < 90
    assert len(detect("a.mp4", "--json", "--resume").records) == 90 and tree("detections") == ["a.mp4"]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_cluster_that_loses_a_worker_loses_and_doubles_nothing(folder, tmp_path_factory):
    distributed, elsewhere = pytest.importorskip("distributed"), tmp_path_factory.mktemp("workers")
    nowhere = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", protocol="tcp", **nowhere) as cluster:
        address, scheduler = cluster.scheduler_address, cluster.scheduler
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1", "--no-nanny"]
        command += ["--nthreads", "1", "--no-dashboard", "--name"]
        workers = {name: subprocess.Popen([*command, name], cwd=elsewhere) for name in ("left", "right")}
        try:
            wait_until(lambda: len(scheduler.workers) == 2)
            with midway(*OPTIONS, "--cluster", address, lines=1) as process:
                busiest = max(scheduler.workers.values(), key=lambda worker: len(worker.has_what))
                assert len(busiest.has_what)  # results that only it holds, and that must be made again
                workers[busiest.name].kill()
                printed, complaint = process.communicate()
            assert process.returncode == 0, complaint
            assert len(scheduler.workers) == 1
        finally:
            for worker in workers.values():
                worker.kill(), worker.wait()
    assert [json.loads(line) for line in printed.splitlines()] == lines_of("r.jsonl")[1:]
    assert_finished()
