"""Each layout is written as its tool writes it, and must give the same boxes."""

import json
import random
import re

import numpy as np
import pytest
from PIL import Image

from detector.errors import DataError, DetectError
from detector.training.labels import read_backgrounds, read_dataset

WIDTH, HEIGHT = 400, 200
BOXES = {"a": [[20, 10, 120, 60], [200.5, 100, 300, 150.25]], "b": [[40, 50, 80, 190]], "c": []}


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def picture(path, size=(WIDTH, HEIGHT), orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", size).save(path, exif=exif)


def pictures(folder, stems=BOXES):
    for stem in stems:
        picture(folder / f"{stem}.jpg")


def yolo_line(box, number=0):
    x1, y1, x2, y2 = np.divide(box, [WIDTH, HEIGHT] * 2)
    return f"{number} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}\n"


def yolo_files(folder, boxes=BOXES):
    for stem, rows in boxes.items():
        put(folder / f"{stem}.txt", "".join(map(yolo_line, rows)))


def coco_document(boxes=BOXES, prefix=""):
    rows = [(n, box) for n, stem in enumerate(boxes) for box in boxes[stem]]
    return {
        "images": [
            {"id": n, "file_name": f"{prefix}{stem}.jpg", "width": WIDTH, "height": HEIGHT}
            for n, stem in enumerate(boxes)
        ],
        "categories": [{"id": 0, "name": "vehicles"}, {"id": 1, "name": "car"}],  # Roboflow adds the unused first one
        "annotations": [
            {"id": i, "image_id": n, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for i, (n, (x1, y1, x2, y2)) in enumerate(rows)
        ],
    }


def coco_file(path, boxes=BOXES, prefix=""):
    return put(path, json.dumps(coco_document(boxes, prefix), indent=1))


def voc_files(folder, boxes=BOXES, filename="{}.jpg"):
    for stem, rows in boxes.items():
        objects = "".join(
            f"<object><name>car</name><difficult>0</difficult>\n<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox><part><name>wheel</name></part></object>\n"
            for x1, y1, x2, y2 in rows
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        put(
            folder / f"{stem}.xml",
            f"<annotation><filename>{filename.format(stem)}</filename>{size}{objects}</annotation>",
        )


def imglab_file(path, boxes=BOXES, prefix=""):
    images = "".join(
        f"<image file='{prefix}{stem}.jpg'>\n"
        + "".join(
            f"<box top='{y1}' left='{x1}' width='{x2 - x1}' height='{y2 - y1}'><label>car</label></box>\n"
            for x1, y1, x2, y2 in rows
        )
        + "</image>\n"
        for stem, rows in boxes.items()
    )
    return put(path, f"<?xml version='1.0' encoding='UTF-8'?>\n<dataset><images>\n{images}</images></dataset>")


PARTS = {"train": {"a": BOXES["a"], "c": []}, "valid": {"b": BOXES["b"]}}
LAYOUTS = {}


def layout(write):
    """Registers a function that writes BOXES below a root, and returns other paths that may be given for them."""
    LAYOUTS[write.__name__] = write
    return write


@layout
def yolo_labelimg(root, boxes=BOXES):
    pictures(root)
    yolo_files(root, boxes)
    return [put(root / "classes.txt", "car\n")]


@layout
def yolo_label_studio(root, boxes=BOXES):
    pictures(root / "images")
    yolo_files(root / "labels", boxes)
    put(root / "notes.json", '{"categories": [{"id": 0, "name": "car"}], "info": {}}')
    return [put(root / "classes.txt", "car\n"), root / "labels"]


@layout
def yolo_roboflow(root, boxes=BOXES):
    for split, part in PARTS.items():
        pictures(root / split / "images", part)
        yolo_files(root / split / "labels", {stem: boxes[stem] for stem in part})
    put(root / "README.dataset.txt", "# Cars\n")
    splits = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    return [put(root / "data.yaml", splits + "nc: 1\nnames: ['car']\n")]


@layout
def yolo_ultralytics(root, boxes=BOXES):
    for split, part in PARTS.items():
        pictures(root / "images" / split, part)
        yolo_files(root / "labels" / split, {stem: boxes[stem] for stem in part if boxes[stem]})
    picture(root / "images/test/unlabelled.jpg")
    splits = "path: /elsewhere\ntrain: images/train\nval: [images/valid]\ntest: images/test\n"
    return [put(root / "cars.yaml", splits + "names:\n  0: car\n")]


@layout
def yolo_cvat_darknet(root, boxes=BOXES):
    pictures(root / "obj_train_data")
    yolo_files(root / "obj_train_data", boxes)
    return [
        put(root / "obj.names", "car\n"),
        put(root / "obj.data", "classes = 1\nnames = data/obj.names\ntrain = data/train.txt\n"),
        put(root / "train.txt", "".join(f"data/obj_train_data/{stem}.jpg\n" for stem in boxes)),
        root / "obj_train_data",
    ]


@layout
def yolo_cvat_ultralytics(root, boxes=BOXES):
    pictures(root / "images/Train")
    yolo_files(root / "labels/Train", boxes)
    put(root / "Train.txt", "".join(f"data/images/Train/{stem}.jpg\n" for stem in boxes))
    return [put(root / "data.yaml", "Train: Train.txt\nnames:\n  0: car\npath: .\n"), root / "labels/Train"]


@layout
def coco_plain(root, boxes=BOXES):
    pictures(root / "images")
    return [coco_file(root / "annotations.json", boxes)]


@layout
def coco_cvat(root, boxes=BOXES):
    pictures(root / "images/default")
    return [coco_file(root / "annotations/instances_default.json", boxes), root / "annotations"]


@layout
def coco_roboflow(root, boxes=BOXES):
    for split, part in PARTS.items():
        pictures(root / split, part)
        coco_file(root / split / "_annotations.coco.json", {stem: boxes[stem] for stem in part})
    return []


@layout
def coco_label_studio_on_windows(root, boxes=BOXES):
    pictures(root / "images")
    return [coco_file(root / "result.json", boxes, "..\\..\\label-studio\\media\\upload\\4\\")]


@layout
def voc_devkit(root, boxes=BOXES):
    pictures(root / "JPEGImages")
    voc_files(root / "Annotations", boxes)
    put(root / "ImageSets/Main/train.txt", "a\nc\n")
    put(root / "ImageSets/Main/val.txt", "b\n")
    put(root / "ImageSets/Main/car_train.txt", "a  1\nc -1\n")
    return [root / "Annotations"]


@layout
def voc_renamed_after_labelling(root, boxes=BOXES):
    pictures(root)
    voc_files(root, boxes, filename="old-{}.jpg")
    return [root / "a.xml"]


@layout
def imglab(root, boxes=BOXES):
    pictures(root / "photos")
    return [imglab_file(root / "cars.xml", boxes, "C:\\Users\\me\\photos\\")]


def assert_holds(dataset, boxes=BOXES):
    assert sorted(photo.path.stem for photo in dataset.photos) == sorted(boxes)
    for photo in dataset.photos:
        assert (photo.width, photo.height) == (WIDTH, HEIGHT)
        np.testing.assert_allclose(photo.boxes, np.reshape(boxes[photo.path.stem], (-1, 4)), atol=1e-6)


def label_files(root):
    return sorted(path for path in root.rglob("*") if path.is_file() and path.suffix != ".jpg")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my [set] é"


@pytest.fixture(params=LAYOUTS)
def write(request):
    return LAYOUTS[request.param]


def test_every_layout_is_recognised_as_a_folder_and_by_its_label_file(write, root):
    for path in [*write(root), root]:
        dataset = read_dataset(path, split="all")
        assert (dataset.name, dataset.crops) == ("car", False)
        assert_holds(dataset)


def test_byte_order_marks_crlf_and_blank_lines_change_nothing(write, root):
    write(root)
    for path in label_files(root):
        put(path, "\ufeff" + (path.read_text() + "\n").replace("\n", " \r\n\r\n"))
    put(root / "._a.txt", "\0\5\26\7")
    dataset = read_dataset(root, split="all")
    assert dataset.name == "car"
    assert_holds(dataset)


def test_boxes_are_cut_to_the_photo_and_useless_ones_are_reported(write, root):
    write(root, BOXES | {"b": [[-20, 50, 80, 230], [410, 0, 450, 50], [5, 5, 5, 50]]})
    told = []
    assert_holds(read_dataset(root, split="all", tell=told.append), BOXES | {"b": [[0, 50, 80, 200]]})
    assert "Left out 2 boxes" in told[-1]
    assert_holds(read_dataset(root, split="all", clip=False), BOXES | {"b": [[-20, 50, 80, 230]]})


def test_a_missing_photo_is_named(write, root):
    write(root)
    next(root.rglob("a.jpg")).unlink()
    with pytest.raises(DataError, match=r"\ba\.(jpg|txt|xml).* missing"):
        read_dataset(root, split="all")


def test_labels_without_a_usable_box_are_refused(write, root):
    write(root, {"a": [[5, 5, 5, 5]], "b": [], "c": []})
    with pytest.raises(DataError, match="no usable box"):
        read_dataset(root)


def test_damaged_label_files_give_boxes_or_one_line_and_never_a_crash(write, root):
    write(root)
    rng = random.Random(0)
    for path in label_files(root):
        clean = path.read_text()
        words = list(re.finditer(r"[\w.]+|\S", clean))
        for word in rng.sample(words, min(len(words), 20)):
            junk = rng.choice(["", "null", "[]", "{}", "-1", "1e999", "nan", '"', "\0", "x" * 300])
            put(path, clean[: word.start()] + junk + clean[word.end() :])
            try:
                assert all(np.isfinite(photo.boxes).all() for photo in read_dataset(root).photos)
            except DetectError as error:
                assert "\n" not in str(error)
        put(path, clean)


def test_labels_on_a_rotated_photo_are_upright_pixels(write, root):
    write(root)
    picture(next(root.rglob("a.jpg")), (HEIGHT, WIDTH), orientation=6)
    assert_holds(read_dataset(root, split="all"))


@pytest.mark.parametrize("write", [coco_plain, voc_devkit])
@pytest.mark.parametrize(("size", "orientation", "cause"), [((400, 200), 6, "EXIF"), ((200, 100), 1, "was labelled")])
def test_a_stated_size_that_differs_names_the_photo(write, size, orientation, cause, root):
    write(root)
    picture(next(root.rglob("a.jpg")), size, orientation)
    with pytest.raises(DataError, match=rf"a\.jpg.*says 400×200.*{cause}"):
        read_dataset(root)


@pytest.mark.parametrize("write", [yolo_roboflow, yolo_ultralytics, coco_roboflow, voc_devkit])
def test_training_never_sees_the_split_that_judges(write, root):
    write(root)
    assert_holds(read_dataset(root), PARTS["train"])
    assert_holds(read_dataset(root, split="judging"), PARTS["valid"])
    with pytest.raises(DataError, match=r"no test split.*train, val, all"):
        read_dataset(root, split="test")


def test_photos_of_one_name_in_several_splits_keep_their_own_labels(root):
    for split, stem in (("train", "a"), ("val", "b"), ("test", "a")):
        picture(root / f"{split}2017/1.jpg")
        coco_file(root / f"annotations/instances_{split}2017.json", {"1": BOXES[stem]})
    read = [(photo.path.parent.name, len(photo.boxes)) for photo in read_dataset(root).photos]
    assert read == [("train2017", 2), ("val2017", 1)]
    (root / "val2017/1.jpg").unlink()
    with pytest.raises(DataError, match=r"instances_val2017.*missing"):
        read_dataset(root)


def test_several_classes_need_a_choice(root):
    yolo_labelimg(root)
    put(root / "classes.txt", "car\nBus stop\nunused\n")
    put(root / "c.txt", yolo_line([0, 0, 50, 50], 1))
    with pytest.raises(DataError, match=r"several classes.*--class: car \(3\), Bus stop \(1\)$"):
        read_dataset(root)
    with pytest.raises(DataError, match=r"no box of the class dog.*car \(3\)"):
        read_dataset(root, "dog")
    assert_holds(read_dataset(root, "car"))
    assert_holds(read_dataset(root, likely="car"))
    assert_holds(read_dataset(root, "bus stop"), {"a": [], "b": [], "c": [[0, 0, 50, 50]]})


def test_a_nameless_class_takes_the_name_asked_for(root):
    pictures(root)
    yolo_files(root)
    assert (read_dataset(root).name, read_dataset(root, "car").name) == ("object", "car")


@pytest.mark.parametrize(
    ("write", "file", "plain", "flagged"),
    [
        (voc_devkit, "Annotations/a.xml", "<difficult>0", "<difficult>1"),
        (imglab, "cars.xml", "<box ", "<box ignore='1' "),
        (coco_plain, "annotations.json", '"bbox"', '"iscrowd": 1, "bbox"'),
    ],
)
def test_flagged_boxes_become_ignored_regions(write, file, plain, flagged, root):
    write(root)
    put(root / file, (root / file).read_text().replace(plain, flagged, 1))
    photo = read_dataset(root).photos[0]
    assert (photo.ignored.tolist(), photo.boxes.tolist()) == (BOXES["a"][:1], BOXES["a"][1:])


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("0 0.15 0.6 0.1 0.7 0.93", ""),
        ("0.0\t.15\t6e-1\t0.1\t0.7", ""),
        ("0 0.1 0.25 0.2 0.5 0.15 0.95", ""),
        ("0 0.1 0.25 0.2 0.25 0.2 0.95 0.1 0.95", ""),
        ("0 0.15 0.6 0.1 0.7 0.1 0.3 2 0.2 0.4 2", "kpt_shape: [2, 3]"),
    ],
    ids=["confidence", "spelling", "polygon", "oriented box", "pose"],
)
def test_other_yolo_lines_give_their_box(line, settings, root):
    yolo_labelimg(root)
    put(root / "data.yaml", f"names: [car]\n{settings}")
    put(root / "b.txt", line)
    assert_holds(read_dataset(root))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 60 120 40 140", "not pixels"),
        ("0 0,15 0,6 0,1 0,7", "'0,15' is not a number"),
        ("0 0.15 0.6 0.1", "4 values"),
        ("3 0.15 0.6 0.1 0.7", "class 3 has no name"),
    ],
)
def test_a_wrong_yolo_line_is_named(line, cause, root):
    yolo_labelimg(root)
    put(root / "b.txt", "\n" + line)
    with pytest.raises(DataError, match=rf"b\.txt, line 2.*{cause}"):
        read_dataset(root)


def test_a_coco_outline_stands_in_for_its_box(root):
    pictures(root)
    document = coco_document()
    document["annotations"][2] |= {"bbox": [], "segmentation": [[40, 50, 80, 100, 60, 190]]}
    assert_holds(read_dataset(put(root / "set.json", json.dumps(document))))


def test_photos_not_labelled_yet_are_left_out_and_reported(root):
    yolo_labelimg(root)
    picture(root / "later.jpg")
    told = []
    assert_holds(read_dataset(root, tell=told.append))
    assert any("later.jpg" in line for line in told)


def test_a_label_file_that_fits_two_photos_is_refused_unless_it_names_one(root):
    yolo_labelimg(root)
    picture(root / "a.png")
    with pytest.raises(DataError, match=r"a\.txt.*a\.jpg or .*a\.png"):
        read_dataset(root)
    (root / "a.txt").rename(root / "a.png.txt")
    assert read_dataset(root).photos[0].path.name == "a.png"


def test_label_files_that_disagree_are_refused(root):
    coco_plain(root)
    coco_file(root / "copy.json")
    assert_holds(read_dataset(root))
    coco_file(root / "copy.json", BOXES | {"b": []})
    with pytest.raises(DataError, match=r"b\.jpg.*twice.*annotations\.json.*copy\.json"):
        read_dataset(root)
    assert_holds(read_dataset(root / "annotations.json"))


def test_a_folder_in_two_formats_is_refused_if_they_disagree(root):
    yolo_labelimg(root)
    voc_files(root)
    assert_holds(read_dataset(root))
    yolo_files(root, {"b": [[0, 0, 50, 50]]})
    with pytest.raises(DataError, match=r"b\.jpg.*Pascal VOC and YOLO"):
        read_dataset(root)
    assert_holds(read_dataset(root / "classes.txt"), BOXES | {"b": [[0, 0, 50, 50]]})


def test_crops_are_one_box_each_and_sub_folders_are_classes(root):
    for name in ("cat/1.png", "cat/more/2.jpg", "dog/1.png"):
        picture(root / name, (100, 40))
    put(root / "README.txt", "Pets")
    (root / "cat/loop").symlink_to(root)
    for dataset in (read_dataset(root, "cat"), read_dataset(root / "cat")):
        assert (dataset.name, dataset.crops) == ("cat", True)
        assert [photo.boxes.tolist() for photo in dataset.photos] == [[[0, 0, 100, 40]]] * 2
    with pytest.raises(DataError, match=r"cat \(2\), dog \(1\)"):
        read_dataset(root)


def test_whole_photos_are_crops_only_in_a_folder_that_says_so(root):
    pictures(root / "holiday")
    with pytest.raises(DataError, match=r"whole photos.*named crops"):
        read_dataset(root / "holiday")
    assert read_dataset((root / "holiday").rename(root / "crops")).crops


@pytest.mark.parametrize(
    ("folder", "stray"), [("set", "_annotations.csv"), ("set", "a.json"), ("images", None), ("crop disease", "x.csv")]
)
def test_small_photos_whose_labels_were_not_found_are_not_crops(folder, stray, root):
    picture(root / folder / "a.jpg", (100, 100))
    if stray:
        put(root / folder / stray, '{"shapes": []}')
    with pytest.raises(DataError, match=stray or "no labels"):
        read_dataset(root / folder)


def test_labels_in_a_side_branch_are_not_taken_for_the_whole_folder(root):
    coco_plain(root / "test")
    pictures(root / "positive", "1234")
    with pytest.raises(DataError, match="only 3 of its 7 photos"):
        read_dataset(root)


def test_paths_that_hold_no_labels(root):
    root.mkdir()
    for read in (read_dataset, read_backgrounds):
        with pytest.raises(DataError, match="no such file"):
            read(root / "typo")
        with pytest.raises(DataError, match="no photos"):
            read(root)
    with pytest.raises(DataError, match="unpack"):
        read_dataset(put(root / "export.zip", "PK"))


def test_in_backgrounds_every_labelled_box_is_ignored(write, root):
    write(root)
    picture(root / "extra.jpg")
    photos = {photo.path.stem: photo for photo in read_backgrounds(root)}
    assert not any(len(photo.boxes) for photo in photos.values())
    for stem, boxes in (BOXES | {"extra": []}).items():
        np.testing.assert_allclose(photos[stem].ignored, np.reshape(boxes, (-1, 4)))
