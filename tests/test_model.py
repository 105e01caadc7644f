"""Model files: saved whole, and refused by name when they are anything else."""

import json
from pathlib import Path

import numpy as np
import pytest

from detector import Detector
from detector.errors import ModelError
from detector.media.model_file import save_model
from detector.model import VERSION, flattened, load_model, locate


def rewritten(path, edit):
    arrays = flattened(load_model("face"))
    header = json.loads(arrays["header"].tobytes())
    edit(header, arrays)
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return path


def test_a_saved_model_is_the_same_model_in_the_same_bytes(tmp_path):
    for name in ("a.npz", "b.npz"):
        save_model(load_model("person"), tmp_path / name)
    assert Detector(tmp_path / "a.npz").fingerprint == Detector("person").fingerprint
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()


@pytest.mark.parametrize("name", ["face", "person"])
def test_bundled_models_are_small(name):
    assert locate(name).stat().st_size < 2_000_000


def test_a_local_file_comes_before_the_bundled_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_model("face.npz").name == "face"
    save_model(load_model("person"), Path("face.npz"))
    assert (load_model("face.npz").name, load_model("face").name) == ("person", "face")


def test_missing_foreign_and_newer_files_are_refused_by_name(tmp_path):
    (tmp_path / "text.npz").write_text("hello")
    (tmp_path / "cut.npz").write_bytes(locate("face").read_bytes()[:5000])
    np.savez(tmp_path / "other.npz", x=np.ones(3))
    np.savez(tmp_path / "pickle.npz", header=np.array([print], object))
    rewritten(tmp_path / "newer.npz", lambda header, _: header.update(version=VERSION + 1))
    causes = {"none": "no such", "text": "not a model", "cut": "cut short", "other": "not a model", "pickle": "damaged"}
    for name, cause in (causes | {"newer": "upgrade"}).items():
        with pytest.raises(ModelError, match=rf"{name}\.npz: .*{cause}"):
            load_model(tmp_path / f"{name}.npz")


@pytest.mark.parametrize("spoil", [lambda a: a[..., :-1], lambda a: a.astype(float), lambda a: a[None]])
def test_any_array_of_the_wrong_form_is_refused(tmp_path, spoil):
    for key in set(flattened(load_model("face"))) - {"header"}:
        path = rewritten(tmp_path / "bad.npz", lambda _, arrays, key=key: arrays.update({key: spoil(arrays[key])}))
        with pytest.raises(ModelError, match=r"bad\.npz: the model is damaged"):
            load_model(path)


def test_a_flipped_bit_is_refused_or_harmless(tmp_path):
    original, path, refused = locate("face").read_bytes(), tmp_path / "flipped.npz", 0
    rng = np.random.default_rng(0)
    for place in [*rng.integers(len(original), size=20), *-rng.integers(1, 1500, 40)]:  # the index is at the end
        content = bytearray(original)
        content[place] ^= 1 << rng.integers(8)
        path.write_bytes(content)
        try:
            assert Detector(path).fingerprint == Detector("face").fingerprint
        except ModelError:
            refused += 1
    assert refused >= 15
