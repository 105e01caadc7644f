"""`detect eval`, and the way back from our own exports to labels."""

import json
from pathlib import Path

import numpy as np
import pytest
from photos import boxes_of, command_runner, portrait, save, save_turned
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detector import Detector
from detector.training.labels import read_dataset

detect = pytest.fixture(command_runner)


@pytest.fixture
def labelled(detect, samples):
    """A COCO set in `set/`: two faces labelled where the model sees them, and one label on a cup."""
    Path("set").mkdir()
    images, annotations = [], []
    for n, name in enumerate(("astronaut.jpg", "hopper.jpg", "coffee.jpg")):
        Path("set", name).write_bytes((samples / name).read_bytes())
        x1, y1, x2, y2 = (20, 20, 90, 90) if n == 2 else Detector("face").detect(samples / name).xyxy[0].tolist()
        images.append({"id": n, "file_name": name})
        box = {"bbox": [x1 + 2, y1, x2 - x1, y2 - y1], "area": 5000, "iscrowd": 0}
        annotations.append({"id": n + 1, "image_id": n, "category_id": 1} | box)
    categories = [{"id": 1, "name": "face"}]
    path = Path("set/labels.json")
    path.write_text(json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories}))
    return path


def test_figures_agree_with_pycocotools_on_the_detectors_boxes(detect, labelled):
    (figures,) = detect("eval", "set", "--model", "face", "--json", "--no-draw").records
    assert (figures["photos"], figures["labels"], figures["recall"]) == (3, 3, 0.6667)
    assert not Path("evaluation").exists()

    truth, results = COCO(labelled), []
    for image in truth.dataset["images"]:
        found = Detector("face", threshold=0.01).detect(labelled.with_name(image["file_name"]))
        for (x1, y1, x2, y2), score in zip(found.xyxy.tolist(), found.confidence.tolist(), strict=True):
            box = [x1, y1, x2 - x1, y2 - y1]
            results.append({"image_id": image["id"], "category_id": 1, "bbox": box, "score": score})
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    assert figures["ap50"] == pytest.approx(evaluation.eval["precision"][0, :, 0, 0, -1].mean(), abs=1e-4)


def test_pictures_are_written_and_only_our_own_are_replaced(detect, labelled):
    for _ in range(2):
        run = detect("eval", labelled, "--fit")
        assert run.status == 0
        assert "AP at IoU 0.5" in run.out
    for name in ("precision-recall.png", "worst-mistakes.png"):
        with Image.open(Path("evaluation", name)) as picture:
            assert np.asarray(picture).std() > 10
    theirs = save("set/worst-mistakes.png")
    before = theirs.read_bytes()
    run = detect("eval", labelled, "--output", "set")
    assert (run.status, theirs.read_bytes()) == (1, before)
    assert "worst-mistakes.png" in run.err.splitlines()[-1]


def test_misses_below_the_minimum_size_are_explained(detect, labelled):
    assert "--min-size" not in detect("eval", "set", "--no-draw").err  # the 70 px label is missed for another reason
    assert "Missed 3 labels below the minimum size (up to 400 px)" in detect("eval", "set", "--min-size", "400").err


def test_a_model_for_another_object_is_pointed_out(detect, labelled):
    assert "is --model right" in detect("eval", labelled, "-m", "person", "--no-draw").err
    assert "is --model right" not in detect("eval", labelled, "--no-draw").err


def test_a_folder_that_cannot_be_made_is_refused_before_the_figures(detect, labelled):
    run = detect("eval", "set", "--output", labelled / "deeper")
    assert (run.status, run.out) == (1, "")
    assert "cannot write it" in run.err


@pytest.mark.parametrize("val", ["a", "b"])
def test_judging_on_training_photos_is_pointed_out(detect, val):
    for folder in "ab":
        save(f"set/{folder}/1.jpg").with_suffix(".txt").write_text("0 0.5 0.5 0.2 0.2")
    Path("set/data.yaml").write_text(f"train: a\nval: {val}\nnames: [face]")
    assert ("The train split lists 1 of these photos too" in detect("eval", "set", "--no-draw").err) == (val == "a")


def test_the_models_class_is_chosen_among_several(detect, labelled):
    document = json.loads(labelled.read_text())
    document["categories"].append({"id": 2, "name": "cup\x1b[31m"})
    document["annotations"][2]["category_id"] = 2
    labelled.write_text(json.dumps(document))
    (figures,) = detect("eval", "set", "--json", "--no-draw").records
    assert (figures["class"], figures["labels"], figures["recall"]) == ("face", 2, 1)
    run = detect("eval", "set", "--class", "dog")
    assert run.status == 1
    assert run.err.endswith("face (2), cup\\x1b[31m (1)\n")


@pytest.mark.parametrize("export", ["out/labels", "out/labels/data.yaml", "out/found.json", "out"])
def test_our_exports_read_back_as_labels(detect, export):
    save("one/a.jpg")
    save("one/a.png", portrait().crop((20, 0, 256, 224)))
    save("one/classes.jpg")
    save_turned("two/deep/a.jpg", portrait(), 6)
    save("two/empty.jpg", Image.new("RGB", (90, 90)))
    records = detect("one", "two", "--json", "--labels", "out/labels", "--results", "out/found.json").records
    dataset = read_dataset(export)
    read = {photo.path.resolve(): photo.boxes for photo in dataset.photos}
    assert (dataset.name, len(read)) == ("face", 5)
    for record in records:
        np.testing.assert_allclose(read[Path(record["source"]).resolve()], boxes_of(record), atol=0.2)


def test_exported_crops_read_back(detect):
    assert detect(save("a.jpg"), "--crops", "crops", "--no-draw").status == 0
    dataset = read_dataset("crops")
    assert (dataset.name, dataset.crops, len(dataset.photos)) == ("face", True, 1)
