"""`detect SOURCE...` on the photos that people bring, and what it prints."""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pillow_heif
import pytest
from photos import COMMAND, STORED, boxes_of, command_runner, lines_of, portrait, save, save_turned, tree
from PIL import Image, ImageCms

from detector import Detector
from detector.cli.console import printable
from detector.errors import VideoError
from detector.image import read_image
from detector.vision.boxes import iou

detect = pytest.fixture(command_runner, name="detect")
FACE = np.array([[78.0, 60, 172, 172]])  # in `portrait()`


def has_the_face(record, face=FACE):
    return bool(record["detections"]) and iou(boxes_of(record)[:1], face)[0, 0] > 0.5


def test_one_photo_gives_a_picture_and_a_summary(detect):
    before = save("in/a.png").read_bytes()
    run = detect("in/a.png")
    assert (run.status, run.err) == (0, "")
    assert "1 face in 1 photo" in run.out and "detections/a.png" in run.out
    assert tree(".") == ["detections/a.png", "in/a.png"] and Path("in/a.png").read_bytes() == before
    assert 0 < (read_image("detections/a.png") != read_image("in/a.png")).mean() < 0.1


def test_a_mistyped_source_keeps_earlier_results(detect):
    save("in/a.png")
    detect("in", "--results", "r.csv", "--no-draw")
    before = Path("r.csv").read_text()
    run = detect("ni", "--results", "r.csv", "--no-draw")
    assert run.status == 1 and "r.csv" not in run.out
    assert "a.png" in before and Path("r.csv").read_text() == before


def test_a_listed_url_does_not_show_its_password(tmp_path):
    listed = "rtsp://admin:hunter2@127.0.0.1:9/live\n"
    run = subprocess.run([*COMMAND, "-", "--json"], input=listed, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1 and "***" in run.stdout and "hunter2" not in run.stdout + run.stderr


def test_json_has_a_line_for_found_empty_and_failed_photos(detect):
    save("a.png"), save("flat.png", Image.new("RGB", (64, 48))), Path("b.jpg").touch()
    run = detect("a.png", "b.jpg", "flat.png", "gone.jpg", "--json", "--no-draw")
    found, empty, flat, gone = run.records
    assert list(found) == ["source", "width", "height", "detections"] and has_the_face(found)
    assert list(found["detections"][0]) == ["name", "confidence", "box"]
    assert np.allclose(boxes_of(found), Detector().detect("a.png").xyxy, atol=0.051)
    assert empty == {"source": "b.jpg", "error": "the file is empty"}
    assert flat == {"source": "flat.png", "width": 64, "height": 48, "detections": []}
    assert gone == {"source": "gone.jpg", "error": "no such file or folder"}
    assert run.status == 1 and sorted(path.name for path in Path().iterdir()) == ["a.png", "b.jpg", "flat.png"]


def test_each_bad_file_gets_one_line_and_the_run_goes_on(detect):
    content = save("in/z.jpg").read_bytes()
    Path("in/cut.jpg").write_bytes(content[:3000]), Path("in/empty.png").touch(), Path("in/text.gif").write_text("hi")
    run = detect("in")
    assert run.status == 1 and tree("detections") == ["z.jpg"] and "3 files failed" in run.out
    assert run.err.splitlines() == [
        "in/cut.jpg: the file is truncated",
        "in/empty.png: the file is empty",
        "in/text.gif: the file is not an image, or is truncated or damaged",
    ]


def test_a_missing_photo_or_model_gets_one_line_and_leaves_nothing(detect):
    for run in detect("gone.jpg"), detect("gone.jpg", "--model", "gone.npz"):
        assert (run.status, run.out, len(run.err.splitlines())) == (1, "", 1) and "gone." in run.err
    assert not any(Path().iterdir())


def test_every_orientation_gives_the_same_boxes_and_an_upright_picture(detect):
    for orientation in STORED:
        save_turned(f"in/{orientation}.png", portrait(), orientation)
    records = detect("in", "--json").records
    assert len(records) == 8 and has_the_face(records[0])
    for orientation, record in zip(STORED, records, strict=True):
        assert record | {"source": ""} == records[0] | {"source": ""}
        with Image.open(f"detections/{orientation}.png") as picture:
            assert not picture.getexif()
            assert np.array_equal(np.asarray(picture)[..., ::-1], read_image("detections/1.png"))


def test_every_format_gives_the_face_and_a_picture(detect):
    for name in ("a.webp", "b.avif", "c.bmp", "d.gif", "e.tif", "f.JPG"):
        save(f"in/{name}")
    save("in/g.pgm", portrait().convert("L")), save("in/h.jpg", portrait().convert("CMYK"))
    save("in/i.jpg", format="PNG"), save("in/j.png", portrait().convert("P"))
    cv2.imwrite("in/k.png", np.asarray(portrait().convert("L")).astype(np.uint16) * 257)
    pillow_heif.encode("RGB", portrait().size, portrait().tobytes(), "in/l.heic", quality=90)
    run = detect("in", "--json")
    assert run.status == 0 and len(run.records) == 12 and all(map(has_the_face, run.records))
    assert " ".join(tree("detections")) == "a.webp b.avif c.bmp d.gif e.tif f.JPG g.jpg h.jpg i.jpg j.png k.png l.jpg"
    for name in tree("detections"):
        with Image.open(f"detections/{name}") as picture:
            assert picture.size == portrait().size
            assert picture.format == Image.registered_extensions()[Path(name).suffix.lower()]


def test_transparency_and_colour_profile_survive_but_no_metadata(detect):
    image, exif = portrait(), Image.Exif()
    exif[0x010F] = "SECRET"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    save("a.jpg", image, exif=exif, comment="SECRET", xmp=b"<x>SECRET</x>", icc_profile=profile)
    alpha = np.full((image.height, image.width), 255, np.uint8)
    alpha[:, :20] = np.arange(20)
    image.putalpha(Image.fromarray(alpha))
    save("b.png", image, exif=exif)
    detect("a.jpg", "b.png", "--crops", "crops")
    assert [name for name in tree(".") if b"SECRET" in Path(name).read_bytes()] == ["a.jpg", "b.png"]
    with Image.open("detections/a.jpg") as jpeg, Image.open("detections/b.png") as png:
        assert jpeg.info["icc_profile"] == profile and np.array_equal(png.getchannel("A"), alpha)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse some of these names")
def test_any_name_works_and_stays_text(detect):
    names = ["=1+1.jpg", "[red]a[b].jpg", "a b é 写真.JPG", "e\x1b[31m\n.jpg", os.fsdecode(b"x\xff.jpg"), "z*.jpg"]
    for name in [*names, "zebra.jpg"]:
        save(name, format="JPEG")
    run = detect(*names, "--results", "r.csv")
    assert run.status == 0 and tree("detections") == names
    assert all(text in run.out for text in ("[red]a[b].jpg", "写真", r"e\x1b[31m\n.jpg", r"x\xff.jpg"))
    with Path("r.csv").open(encoding="utf-8", newline="") as file:
        assert [row["source"] for row in csv.DictReader(file)][:4] == ["./=1+1.jpg", *names[1:4]]
    assert [record["source"] for record in detect(*names, "--json").records] == names


def test_nothing_that_a_terminal_acts_on_is_printed():
    text = "".join(map(chr, range(0x2100))) + "\udcff"
    assert not set(printable(text)) & set("\0\a\b\n\r\x1b\x7f\x9b\u2028\u202e\udcff")


def test_tiny_flat_and_noisy_photos_give_nothing(detect):
    noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    for index, size in enumerate([(1, 1), (1, 300), (300, 2), (12, 12)]):
        save(f"in/{index}.png", Image.fromarray(noise[: size[1], : size[0]]))
    save("in/flat.jpg", Image.new("RGB", (320, 240), "tan")), save("in/noise.png", Image.fromarray(noise))
    run = detect("in", "--json")
    assert run.status == 0 and [record["detections"] for record in run.records] == [[]] * 6


def test_a_close_up_and_a_cut_face_are_found_and_clipped(detect):
    save("close.png", portrait().crop((72, 50, 178, 180)).resize((424, 520)))
    save("cut.png", portrait().crop((90, 0, 256, 224)))
    close, cut = detect("close.png", "cut.png", "--json").records
    assert has_the_face(close, (FACE - [72, 50, 72, 50]) * 4)
    assert has_the_face(cut, (FACE - [90, 0, 90, 0]).clip(0))
    for record in close, cut:
        assert (boxes_of(record) >= 0).all() and (boxes_of(record) <= [record["width"], record["height"]] * 2).all()


@pytest.mark.parametrize("size", [(4000, 3000), (16_000, 1200)], ids=["12 megapixels", "panorama"])
def test_a_large_photo_has_a_larger_minimum_and_the_same_face_with_reduced_decoding(detect, size):
    canvas = Image.new("RGB", size, "grey")
    canvas.paste(portrait().resize((1024, 896)), (2900, 300))
    save_turned("a.jpg", canvas, 6)
    for options in ([], ["--no-draw"]):
        run = detect("a.jpg", "--json", *options)
        assert (run.records[0]["width"], run.records[0]["height"]) == size
        assert has_the_face(run.records[0], FACE * 4 + [2900, 300] * 2)
        assert f"{Detector().min_sizes(*size)[0]:.0f} px for face" in run.err


def test_settings_reach_the_detector(detect):
    save("a.png")
    settings = {"threshold": 0.001, "min_size": 20, "max_size": 60, "iou": 0.6}
    options = [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", value)]
    (record,) = detect("a.png", "--json", "--model", "face", "--model", "person.npz", *options).records
    expected = Detector("face", "person", **settings).detect("a.png")
    assert np.allclose(boxes_of(record), expected.xyxy, atol=0.051) and not has_the_face(record)


@pytest.mark.parametrize(
    "options",
    [
        "--threshold 2", "--threshold nan", "--iou -1", "--min-size 90 --max-size 40", "--workers 0", "--nonsense",
        "--results r.xlsx", "--output b.heic", "--output b.mp4", "b.jpg --output c.jpg", "--output a.jpg", "webcam",
        "--blur --no-draw", "--blur --crops c", "--no-draw --output o", "--no-draw --resume", "--output b.jpg",
        "--output r.csv",
    ],
)  # fmt: skip
def test_wrong_usage_exits_2_and_writes_nothing(detect, options):
    before = [save(name).read_bytes() for name in ("a.jpg", "b.jpg")]
    run = detect("a.jpg", *options.split())
    assert (run.status, run.out) == (2, "") and run.err
    assert [Path(name).read_bytes() for name in tree(".")] == before


def test_output_may_be_an_exact_file(detect):
    save("a.jpg")
    for _ in range(2):
        assert detect("a.jpg", "--output", "new/b.png").status == 0
    with Image.open("new/b.png") as picture:
        assert picture.format == "PNG" and tree(".") == ["a.jpg", "new/b.png"]


def test_a_folder_named_like_a_command_is_written_with_a_dot(detect):
    save("eval/a.jpg")
    assert detect("./eval").status == 0 and tree("detections") == ["a.jpg"]
    assert "Usage: detect eval" in detect("eval", "--help").out


def test_patterns_and_a_list_on_standard_input(detect, monkeypatch):
    for name in ("p/b.jpg", "p/a.jpg", "p/c.png", "p/sub/a.jpg", "p/.hidden.jpg"):
        save(name)
    assert [record["source"] for record in detect("p/*.jpg", "--json", "--no-draw").records] == ["p/a.jpg", "p/b.jpg"]
    assert detect("p/**/*.jpg").status == 0 and tree("detections") == ["a.jpg", "b.jpg", "sub/a.jpg"]
    assert detect("p/*.gif").status == 1
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"p/c.png\r\n\np/sub/a.jpg\np/a.jpg\np/c.png")))
    detect("-", "--results", "r.jsonl", "--output", "o")
    assert [record["source"] for record in lines_of("r.jsonl")] == ["p/c.png", "p/sub/a.jpg", "p/a.jpg"]
    assert tree("o") == ["a.jpg", "c.png", "sub/a.jpg"]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("**/*.jpg", ["a.jpg", "sub/b.jpg", "sub/deep/c.jpg"]),
        ("**", ["a.jpg", "sub/b.jpg", "sub/deep/c.jpg"]),
        ("**/sub/**/c.*", ["sub/deep/c.jpg"]),
        ("sub/*/", ["sub/deep/c.jpg"]),
    ],
)
def test_a_pattern_works_in_a_folder_with_brackets_and_a_link_loop(detect, tmp_path, pattern, names):
    top = tmp_path / "trip [2020]"
    for name in ("a.jpg", "sub/b.jpg", "sub/deep/c.jpg", ".thumbs/d.jpg"):
        save(top / name)
    (top / "loop").symlink_to("."), (top / "up").symlink_to("..")
    run = detect(f"{top}/{pattern}", "--json", "--no-draw")
    assert [record["source"] for record in run.records] == [str(top / name) for name in names]


def test_blur_hides_the_face_and_draws_nothing(detect):
    original = read_image(save("a.png"))
    (record,) = detect("a.png", "--blur", "--json").records
    picture = read_image("detections/a.png")
    assert has_the_face(record) and not has_the_face(detect("detections/a.png", "--json", "--no-draw").records[0])
    detail = [cv2.Laplacian(pixels[60:172, 78:172], cv2.CV_32F).std() for pixels in (original, picture)]
    assert detail[1] < detail[0] / 10
    assert np.abs(np.diff(picture[55:177, 73:177].astype(int), axis=1)).max() < 30  # no box


def test_blur_looks_for_doubtful_and_small_faces_even_in_a_large_photo(detect):
    canvas, face = Image.new("RGB", (4400, 3000), "grey"), Detector().models[0]
    shrink = 1.25 * face.size / 112
    canvas.paste(portrait().resize((round(256 * shrink), round(224 * shrink)), Image.Resampling.LANCZOS))
    save("a.bmp", canvas)
    assert not has_the_face(detect("a.bmp", "--json", "--no-draw").records[0], FACE * shrink)
    for options in ([], ["--min-size", 300]):
        (record,) = detect("a.bmp", "--blur", "--json", *options).records
        assert has_the_face(record, FACE * shrink)
        assert np.allclose(
            boxes_of(record), Detector(threshold=0.3 * face.threshold, min_size=0).detect("a.bmp").xyxy, atol=0.051
        )


def test_blur_warns_of_unblurred_pictures_in_its_folder(detect):
    save("in/a.jpg"), save("in/b.jpg")
    detect("in")
    Path("in/b.jpg").write_bytes(b"no longer a photo")
    assert "1 file from earlier runs, NOT blurred, such as b.jpg" in detect("in", "--blur").err
    save("in/b.jpg")
    assert detect("in", "--blur").err == ""


def test_blur_warns_when_its_exact_output_stays_unblurred(detect):
    detect(save("a.jpg"), "--output", "share.jpg")
    assert detect("a.jpg", "--blur", "--output", "other.jpg").err == ""
    Path("a.jpg").write_bytes(b"no longer a photo")
    assert "NOT blurred, such as share.jpg" in detect("a.jpg", "--blur", "--output", "share.jpg").err


def test_blur_says_when_it_hid_nothing(detect):
    assert "They are blurred" in detect(save("a.png"), "--blur").out
    assert "NOTHING is blurred" in detect(save("flat.png", Image.new("RGB", (64, 48))), "--blur").out


@pytest.mark.parametrize(("ending", "status"), [(KeyboardInterrupt, 130), (VideoError, 1)])
def test_a_live_run_keeps_its_results_and_one_with_no_frames_replaces_none(detect, monkeypatch, ending, status):
    frames = [SimpleNamespace(width=256, height=224, detections=Detector().detect(portrait()), frame=0, time=0.0)]

    def run_live(*_, on_result, **__):
        while frames:
            on_result(frames.pop())
        raise ending

    monkeypatch.setattr("detector.cli.live.run_live", run_live)
    for _ in range(2):
        assert detect("webcam", "--results", "r.jsonl").status == status
        (record,) = lines_of("r.jsonl")
        assert has_the_face(record)


def modules_after(*arguments):
    script = (
        "import atexit, sys; from detector.cli.main import main; atexit.register(lambda: print(*sys.modules)); main()"
    )
    return set(subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).splitlines()[-1].split())


def test_help_and_one_photo_import_only_what_they_need(tmp_path):
    assert not modules_after("--help") & {"numpy", "numba", "cv2", "PIL", "rich"}
    needless = {"av", "pygame", "matplotlib", "rich", "distributed", "pi_heif", "scipy.linalg", "detector.training"}
    Detector().detect(save(tmp_path / "a.jpg"))  # compiles, if need be
    assert not modules_after(tmp_path / "a.jpg", "--output", tmp_path / "out") & needless


def test_compiling_is_announced_once():
    script = (
        "import numba; from detector.cli.console import announce_compilation; announce_compilation();"
        "numba.njit(lambda: 1)(); numba.njit(lambda: 2)()"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout == "" and run.stderr.count("Compiling") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(tmp_path):
    save(tmp_path / "in/a.jpg")
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    subprocess.run([*COMMAND, "in", "--no-draw"], cwd=tmp_path, stderr=terminal, env=environment, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen), os.close(terminal)
    assert "Detecting" in shown and "files/s" in shown and "0/1" in shown
