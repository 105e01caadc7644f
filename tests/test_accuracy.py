"""The bundled models keep the accuracy that the docs report, less a margin for other processors."""

import numpy as np
import pytest

from detector import Detector
from detector.training.evaluation import DOUBTFUL, judge, search
from detector.training.labels import read_dataset
from models.building import backgrounds


def verdicts(name, folder):
    photos = read_dataset(folder, clip=False).photos
    return judge(photos, list(search(Detector(name, threshold=DOUBTFUL), photos, 2)), True, name == "person")


def test_faces(data):
    found = verdicts("face", data / "face/fddb-dev")
    default = found.at(Detector("face").thresholds[0])
    assert found.ap >= 0.93 and found.recall_at(0.1) >= 0.9
    assert default.recall >= 0.84 and default.false_per_photo <= 0.1


def test_people(data):
    found = verdicts("person", data / "person/inria-test")
    assert found.ap >= 0.9 and found.miss_rate <= 0.22


@pytest.mark.parametrize(("name", "share"), [("face", 1 / 40), ("person", 1 / 20)])
def test_empty_scenes_seldom_get_a_box(data, name, share):
    assert np.mean([len(boxes) > 0 for boxes, _ in search(Detector(name), backgrounds(data).held_back, 2)]) <= share
