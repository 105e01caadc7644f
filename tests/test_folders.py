"""Folders: where outputs go, what they may replace, and the result files that other tools read."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from clips import read_clip, write_clip
from photos import boxes_of, command_runner, lines_of, portrait, save, tree
from PIL import Image

from detector.image import read_image
from detector.jobs.outputs import Outputs
from detector.jobs.plan import Plan
from detector.media.folder import OutputFolder
from detector.training.labels import read_dataset

detect = pytest.fixture(command_runner, name="detect")
EVERYTHING = ["--labels", "labels", "--crops", "crops", "--results", "r.jsonl"]
FLAT = Image.new("RGB", (64, 48), "grey")


def contents(folder="."):
    return {name: Path(folder, name).read_bytes() for name in tree(folder)}


def sources(run):
    return [record["source"] for record in run.records]


def test_outputs_mirror_the_tree_and_none_replaces_another(detect):
    for name in ("one/a.jpg", "one/a.png", "one/a.pgm", "one/sub/b.jpg", "one/classes.jpg", "two/a.jpg"):
        save(name, portrait().convert("L"))
    assert detect("one", "two", *EVERYTHING).status == 0
    stems = ["one/a.jpg", "one/a.pgm", "one/a.png", "one/classes", "one/sub/b", "two/a"]
    assert tree("detections") == [
        "one/a.jpg",
        "one/a.pgm.jpg",
        "one/a.png",
        "one/classes.jpg",
        "one/sub/b.jpg",
        "two/a.jpg",
    ]
    assert tree("labels") == [
        "classes.txt",
        "data.yaml",
        *(f"{stem}.txt" for stem in stems[:5]),
        "photos.jsonl",
        "two/a.txt",
    ]
    assert tree("crops") == [f"face/{stem}-1.jpg" for stem in stems]
    detect("one", "--no-draw", "--labels", "flat")
    assert Path("flat/classes.txt").read_text() == "face\n" and Path("flat/classes.jpg.txt").exists()


def test_sources_of_one_name_are_told_apart_by_their_folders(detect):
    save("x/pics/a.jpg"), save("y/pics/a.jpg"), save("y/b.jpg")
    for index, arguments in enumerate([("x/pics", "y/pics"), ("x/pics/a.jpg", "y/pics/a.jpg")]):
        detect(*arguments, "--output", index)
        assert tree(str(index)) == ["x/pics/a.jpg", "y/pics/a.jpg"]
    detect("x/pics/a.jpg", "y/b.jpg", "y/../y/b.jpg")
    assert tree("detections") == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize("seed", range(10))
def test_names_are_unique_whatever_the_inputs_are_called(tmp_path, seed):
    random, pieces = np.random.default_rng(seed), [".jpg", ".JPG", ".png", ".heic", ".mp4", ".mov", "~2", ".detected"]
    for _ in range(60):
        name = random.choice(["a", "A", "classes"]) + "".join(random.choice(pieces, random.integers(1, 4)))
        (tmp_path / name).touch()
    items = list(Plan([str(tmp_path)], Outputs(pictures=tmp_path if seed % 2 else tmp_path / "out", labels=tmp_path)))
    assert len({item.picture.lower() for item in items}) == len(items) > 10
    assert len({item.stem.lower() for item in items} - {"classes"}) == len(items)


def test_outputs_inside_the_source_are_not_read_again(detect):
    save("a.jpg"), save("sub/b.jpg")
    for options in (EVERYTHING, EVERYTHING, ["--no-draw"], ["--output", "other"]):
        assert sources(detect(".", "--json", *options)) == ["a.jpg", "sub/b.jpg"]
    assert sources(detect("**/*.jpg", "--json")) == ["a.jpg", "sub/b.jpg"]
    assert sources(detect("other", "--json", "--no-draw")) == ["other/a.jpg", "other/sub/b.jpg"]  # asked for by name


def test_the_source_may_be_the_output_folder(detect):
    save("in/a.jpg"), save("in/sub/b.png"), Path("link").symlink_to("in")
    before = contents("in")
    for options in (["--output", "in"], ["--output", "link"], ["--no-draw"]):
        run = detect("in", "--json", *options)
        assert run.status == 0 and sources(run) == ["in/a.jpg", "in/sub/b.png"]
    assert tree("in") == ["a.detected.jpg", "a.jpg", "sub/b.detected.png", "sub/b.png"]
    assert before.items() < contents("in").items()


def test_an_earlier_output_that_is_now_an_input_is_not_replaced(detect):
    save("in/a.jpg")
    detect("in")
    before = Path("detections/a.jpg").read_bytes()
    Path("z.jpg").symlink_to("detections/a.jpg")
    run = detect("in/a.jpg", "z.jpg", "--blur")
    assert run.status == 1 and "is an input" in run.err and Path("detections/a.jpg").read_bytes() == before


def test_other_files_are_skipped_quietly(detect):
    save("in/a.jpg"), save("in/.thumbs/b.jpg"), save("elsewhere/c.jpg"), save("beside.jpg")
    Path("in/._a.jpg").write_bytes(b"\0\5"), Path("in/notes.txt").write_text("hello"), os.mkfifo("in/pipe.jpg")
    links = {
        "in/self": ".",
        "in/up": "..",
        "in/loop.jpg": "loop.jpg",
        "in/far": "../elsewhere",
        "elsewhere/back": "../in",
    }
    for link, target in links.items():
        Path(link).symlink_to(target)
    run = detect("in", "--json")
    assert run.status == 0 and sources(run) == ["in/a.jpg", "in/far/c.jpg"]


def test_a_folder_with_no_photos_is_named(detect):
    Path("in").mkdir()
    run = detect("in")
    assert run.status == 1 and run.err.startswith("in: the folder holds no photos")


def test_a_rerun_replaces_our_outputs_and_drops_stale_crops(detect):
    save("in/a.jpg")
    detect("in", *EVERYTHING)
    before = contents()
    assert detect("in", *EVERYTHING, "--threshold", 1).status == 0
    changed = {name for name in before if before[name] != contents().get(name)}
    assert changed == {"detections/a.jpg", "labels/a.txt", "crops/face/a-1.jpg", "r.jsonl"} and tree("crops") == []


@pytest.mark.parametrize("ours_first", [False, True], ids=["foreign", "edited"])
@pytest.mark.parametrize(
    ("name", "status"),
    [("detections/a.jpg", 1), ("labels/a.txt", 1), ("crops/face/a-1.jpg", 1), ("r.jsonl", 2), ("labels/data.yaml", 2)],
)
def test_a_file_that_is_not_ours_is_never_replaced(detect, name, status, ours_first):
    save("in/a.jpg"), save("in/b.jpg")
    path, mine = Path(name), b"my work"
    if ours_first:  # an edit that keeps the size and the date
        detect("in", *EVERYTHING)
        mine, was = b"#" + path.read_bytes()[1:], path.stat()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(mine)
    if ours_first:
        os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
    run = detect("in", *EVERYTHING)
    assert run.status == status and path.read_bytes() == mine
    assert name in run.err and len(run.err.splitlines()) == 1
    assert status == 2 or Path("detections/b.jpg").exists()


def test_a_link_or_a_copy_of_our_output_stays_the_users(detect):
    save("in/a.jpg"), save("in/b.jpg")
    detect("in", "--output", "first")
    Path("detections").mkdir(), shutil.copy("first/a.jpg", "detections"), Path("detections/b.jpg").symlink_to("gone")
    assert len(detect("in").err.splitlines()) == 1  # a.jpg is already as it should be
    assert len(detect("in", "--blur").err.splitlines()) == 2
    assert Path("detections/a.jpg").read_bytes() == Path("first/a.jpg").read_bytes()
    assert Path("detections/b.jpg").is_symlink() and not Path("detections/gone").exists()


def test_a_name_that_cannot_be_written_fails_alone(detect):
    save("in/sub/a.jpg"), save(f"in/{'n' * 251}.jpg"), save("in/z.jpg"), save("crops/face/sub", format="PNG")
    run = detect("in", "--crops", "crops")
    assert run.status == 1 and len(run.err.splitlines()) == 2 and tree("crops") == ["face/sub", "face/z-1.jpg"]


def test_two_runs_share_a_folder(tmp_path):
    with OutputFolder(tmp_path) as first, first.publishing(tmp_path / "a") as unfinished:
        unfinished.write_text("a")
        with OutputFolder(tmp_path) as second, second.publishing(tmp_path / "b") as other:
            other.write_text("b")
    assert contents(tmp_path) == {"a": b"a", "b": b"b"}


def test_results_do_not_depend_on_the_workers(detect):
    for index in range(24):
        save(f"in/{index:02}.jpg", portrait().resize((700, 600)) if index % 5 == 0 else FLAT)
    one, four = (detect("in", "--json", "--no-draw", "--workers", count) for count in (1, 4))
    assert one.out == four.out and sources(one) == sorted(sources(one))


def test_a_crop_is_the_box_with_nothing_drawn(detect):
    original = read_image(save("a.png"))
    x1, y1, x2, y2 = boxes_of(detect("a.png", "--crops", "crops", "--json").records[0])[0]
    crop = read_image("crops/face/a-1.jpg")
    assert np.allclose(crop.shape[:2], [y2 - y1, x2 - x1], atol=2.1)
    corners = [(int(x1 + dx), int(y1 + dy)) for dx in (-0.06, 0.06) for dy in (-0.06, 0.06)]  # the box is rounded
    parts = [original[y:, x:][: crop.shape[0], : crop.shape[1]] for x, y in corners]
    assert min(np.abs(part.astype(int) - crop).mean() for part in parts) < 4


@pytest.fixture
def exported(detect):
    """The records of a folder that was written in every format."""
    (
        save("pics/a.jpg"),
        save("pics/b.png", portrait().transpose(Image.Transpose.FLIP_LEFT_RIGHT)),
        save("pics/c.jpg", FLAT),
    )
    Path("broken.jpg").touch()
    for name in ("out/r.json", "out/r.csv", "out/r.jsonl"):
        run = detect("pics/*", "broken.jpg", "--no-draw", "--json", "--results", name)
    detect("pics", "--no-draw", "--labels", "yolo")
    assert [len(record["detections"]) for record in run.records[:3]] == [1, 1, 0]
    return run.records


def test_json_lines_and_csv_hold_every_photo(exported):
    assert lines_of("out/r.jsonl") == exported
    with Path("out/r.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["source"] for row in rows] == [record["source"] for record in exported]
    assert [float(rows[0][corner]) for corner in ("x1", "y1", "x2", "y2")] == boxes_of(exported[0])[0].tolist()
    assert (rows[2]["width"], rows[2]["name"], rows[3]["error"]) == ("64", "", "the file is empty")
    assert Path("yolo/c.txt").read_bytes() == b""


def test_pycocotools_loads_the_coco_file(exported):
    from pycocotools.coco import COCO

    coco = COCO("out/r.json")
    assert [image["file_name"] for image in coco.imgs.values()] == ["../pics/a.jpg", "../pics/b.png", "../pics/c.jpg"]
    (annotation,) = coco.imgToAnns[2]
    x, y, width, height = annotation["bbox"]
    assert np.allclose([x, y, x + width, y + height], boxes_of(exported[1])[0])
    assert coco.cats[annotation["category_id"]]["name"] == "face"
    assert len(coco.loadRes(coco.dataset["annotations"]).anns) == 2  # and they serve as results
    assert coco.dataset["errors"] == [{"file_name": "../broken.jpg", "error": "the file is empty"}]


def test_supervision_loads_coco_and_yolo(exported, detect):
    import supervision

    from detector import Detector

    detect("pics", "--no-draw", "--results", "pics/coco.json")
    datasets = supervision.DetectionDataset
    for dataset in datasets.from_coco("pics", "pics/coco.json"), datasets.from_yolo("pics", "yolo", "yolo/data.yaml"):
        assert dataset.classes == ["face"] and len(dataset) == 3
        for (_, _, loaded), record in zip(sorted(dataset, key=lambda entry: entry[0]), exported, strict=False):
            assert np.allclose(loaded.xyxy, boxes_of(record), atol=0.11)
    converted = Detector().detect("pics/a.jpg").to_supervision()
    assert np.allclose(converted.xyxy, boxes_of(exported[0]), atol=0.051) and converted["class_name"][0] == "face"


@pytest.mark.parametrize("export", ["out/r.json", "yolo"])
def test_training_reads_our_own_export(exported, export):
    dataset = read_dataset(Path(export))
    assert dataset.name == "face" and len(dataset.photos) == 3
    for photo, record in zip(dataset.photos, exported, strict=False):
        assert photo.path.samefile(record["source"]) and np.allclose(photo.boxes, boxes_of(record), atol=0.11)


def test_labels_of_several_runs_share_a_folder_only_with_the_same_classes(detect):
    for name in ("a.jpg", "b.jpg", "a.jpg"):
        detect(save(name), "--no-draw", "--labels", "labels")
    assert sorted(entry["photo"] for entry in lines_of("labels/photos.jsonl")) == ["../a.jpg", "../b.jpg"]
    assert detect("a.jpg", "--no-draw", "--labels", "labels", "--model", "person").status == 2
    assert detect("a.jpg", "b.jpg", "--no-draw", "--labels", "labels", "--model", "person").status == 0


def face_clip(path, frames=6):
    return write_clip(path, [np.asarray(portrait())[..., ::-1].copy()] * frames, options={"preset": "ultrafast"})


def test_videos_in_a_folder_are_treated_as_photos_are(detect):
    save("in/a.jpg"), face_clip("in/a.mov"), save("in/z.jpg"), Path("in/bad.mp4").write_text("no video")
    run = detect("in", "--json", *EVERYTHING)
    assert run.status == 1 and sources(run) == ["in/a.jpg", *["in/a.mov"] * 6, "in/bad.mp4", "in/z.jpg"]
    frames = run.records[1:7]
    assert [(frame["frame"], frame["time"]) for frame in frames] == [(index, index / 25) for index in range(6)]
    assert {found["track_id"] for frame in frames for found in frame["detections"]} == {1}
    assert "3 faces in 2 photos and 1 video of 6 frames" in run.err and "1 distinct track" in run.err
    assert tree("detections") == ["a.jpg", "a.mp4", "z.jpg"] and len(read_clip("detections/a.mp4")[0]) == 6
    assert lines_of("r.jsonl") == run.records
    assert Path("labels/a.mov-000005.txt").exists() and Path("crops/face/a.mov-000005-1.jpg").exists()
    again = detect("in", "--json", *EVERYTHING, "--resume")
    assert again.records == run.records and "had finished 3 files" in again.err


def test_blur_says_when_a_video_had_nothing_to_hide(detect):
    write_clip(Path("flat.mp4"), [np.full((96, 160, 3), 128, np.uint8)] * 4)
    assert "NOTHING is blurred" in detect("flat.mp4", "--blur").out
    face_clip("a.mp4")
    Path("bad.jpg").write_text("not a photo")
    out = detect("a.mp4", "bad.jpg", "--blur").out
    assert "may NOT be blurred" in out and "blurred in the other files. No detector" in out


def test_a_video_is_blurred_or_left_untracked_and_replaces_nothing_foreign(detect):
    face_clip("a.mp4")
    assert "track_id" not in detect("a.mp4", "--json", "--no-track", "--results", "r.json").out
    assert [image["frame"] for image in json.loads(Path("r.json").read_text())["images"]] == list(range(6))
    assert detect("a.mp4", "--blur").status == 0
    for picture in read_clip("detections/a.mp4")[1]:
        assert np.abs(np.diff(picture[60:172, 78:172].astype(int), axis=1)).max() < 30
    Path("detections/a.mp4").write_text("mine")
    assert detect("a.mp4").status == 1 and Path("detections/a.mp4").read_text() == "mine"
