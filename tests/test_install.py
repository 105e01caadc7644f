"""The README's first command, and installs outside the checkout. These need a package index.

The README's other command is the one that runs this suite.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

ROOT = Path(__file__).resolve().parent.parent
pytestmark = pytest.mark.skipif(os.name != "posix", reason="the README's commands are for a POSIX shell")


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("detector", "models", "samples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def test_the_readmes_first_command_installs_and_draws_boxes(checkout, tmp_path):
    folder = shutil.copytree(checkout, tmp_path / "clone")
    command = next(line for line in (folder / "README.md").read_text().splitlines() if line.startswith("python3 "))
    assert "1 face" in run("bash", "-c", command, cwd=folder)
    before, after = (cv2.imread(str(folder / place / "astronaut.jpg")) for place in ("samples", "detections"))
    changed = cv2.absdiff(before, after).max(axis=2) > 80
    assert changed[30:200, 160:300].sum() > 400 and not changed[250:].any()


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_elsewhere_finds_its_models(checkout, tmp_path, route):
    pip = sys.executable, "-m", "pip"
    if route == "wheel":
        run(*pip, "wheel", "--no-deps", "-w", tmp_path, checkout)
        (source,) = tmp_path.glob("*.whl")
    elif shutil.which("git"):
        clone = shutil.copytree(checkout, tmp_path / "clone")
        run(
            "bash",
            "-c",
            "git init && git add . && git -c user.name=t -c user.email=t@example.com commit -m t",
            cwd=clone,
        )
        source = f"git+{clone.as_uri()}"
    else:
        pytest.skip("needs git")
    site = tmp_path / "site"
    run(*pip, "install", "--no-deps", "--target", site, source)
    settings = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    for name in ("face", "person"):
        code = f"from detector.model import *; load_model('{name}.npz'); print(locate('{name}.npz'))"
        assert run(sys.executable, "-c", code, **settings).startswith(str(site))
    if route == "wheel":  # with no folder for Numba's cache, as in a read-only install with no home
        for package in site.rglob("__init__.py"):
            shutil.rmtree(package.with_name("__pycache__"), ignore_errors=True)
            package.with_name("__pycache__").touch()
        settings["env"] |= {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull, "TMPDIR": str(tmp_path)}
        line = run(
            sys.executable, site / "bin/detect", checkout / "samples/hopper.jpg", "--json", "--no-draw", **settings
        )
        assert [found["name"] for found in json.loads(line)["detections"]] == ["face"]
        assert list(tmp_path.glob("detect-kernels-*/*/*.nbi"))
