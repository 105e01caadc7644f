"""The tracker, on detections made up so that the truth is known."""

import numpy as np
import pytest

from detector.vision.boxes import iou
from detector.vision.detections import Detections
from detector.vision.tracking import Tracker

RATE, WIDTH, HEIGHT = 25, 1280, 720
both_ways = pytest.mark.parametrize("lookahead", [0, RATE], ids=["live", "file"])


def box(x, y=100, confidence=0.9, class_id=0, size=(50, 50)):
    return [x, y, x + size[0], y + size[1], confidence, class_id]


def track(frames, lookahead, rate=RATE):
    tracker, answers = Tracker([0.6, 0.6], lookahead), []
    for index, rows in enumerate(frames):
        rows = np.array(rows, np.float32).reshape(-1, 6)
        found = Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64), ("face", "person"))
        answers.append(tracker.update(found, index / rate, WIDTH, HEIGHT))
    return [answer for answer in answers if answer is not None] + list(tracker.flush())


def ids(answers):
    return [answer.track_id.tolist() for answer in answers]


def test_a_file_shows_a_track_from_its_first_frame_to_its_last_and_no_longer():
    frames = [[box(100 + n)] * (n < 20 or 90 <= n < 100) for n in range(110)]
    assert ids(track(frames, RATE)) == [[1]] * 20 + [[]] * 70 + [[2]] * 10 + [[]] * 10


def test_live_video_shows_a_track_from_its_third_frame_and_drops_it_soon():
    shown = ids(track([[box(100)] * (n < 20) for n in range(40)], 0))
    assert shown[:23] == [[]] * 2 + [[1]] * 21 and shown[28:] == [[]] * 12


@both_ways
@pytest.mark.parametrize("length", [1, 2])
def test_a_brief_false_box_is_never_shown(lookahead, length):
    assert not any(ids(track([[box(100, confidence=0.99)] * (10 <= n < 10 + length) for n in range(30)], lookahead)))


@both_ways
def test_a_dropout_is_filled_where_the_object_really_is(lookahead):
    answers = track([[box(100 + 6 * n)] * (not 20 <= n < 25) for n in range(40)], lookahead)
    assert ids(answers)[2:] == [[1]] * 38
    assert [answer.xyxy[0, 0] for answer in answers[20:25]] == pytest.approx(100 + 6 * np.arange(20, 25), abs=2)


@both_ways
def test_a_hidden_object_comes_back_with_its_number(lookahead):
    shown = ids(track([[box(100 + 4 * n)] * (not 30 <= n < 70) for n in range(90)], lookahead))
    assert shown[29] == shown[70] == [1] and shown[50] == []


@both_ways
def test_doubtful_detections_carry_a_track_but_neither_start_one_nor_keep_it_for_ever(lookahead):
    frames = [[box(100, confidence=0.9 if n < 10 else 0.3), box(500, confidence=0.5)] for n in range(60)]
    shown = ids(track(frames, lookahead))
    assert shown[2:33] == [[1]] * 31 and shown[37:] == [[]] * 23


@both_ways
def test_smoothing_removes_jitter_without_lag(lookahead):
    truth = 100 + 8.0 * np.arange(100)
    noise = np.random.default_rng(0).normal(0, 2, 100)
    errors = np.array([a.xyxy[0, 0] for a in track([[box(x)] for x in truth + noise], lookahead)[10:]]) - truth[10:]
    assert abs(errors.mean()) < 0.8  # a lag of one frame would make it -8
    assert np.diff(errors).std() < 0.5 * np.diff(noise).std()


@both_ways
def test_a_shaking_head_stays_inside_its_box(lookahead):
    truth = 300 + 50 * np.sin(2 * np.pi * 1.5 * np.arange(75) / RATE)  # up to 19 px a frame
    answers = track([[box(x)] for x in truth], lookahead)[2:]
    assert ids(answers) == [[1]] * 73
    assert [answer.xyxy[0, 0] for answer in answers] == pytest.approx(truth[2:], abs=6.1)


@both_ways
def test_people_who_cross_keep_their_numbers(lookahead):
    frames = []
    for n in range(80):
        near, far = box(100 + 4 * n, size=(50, 130)), box(420 - 4 * n, confidence=0.8, size=(48, 125))
        frames.append([near] if abs(near[0] - far[0]) < 35 else [near, far])
    answers = track(frames, lookahead)
    assert ids(answers)[5] == ids(answers)[-1] == [1, 2] and answers[-1].xyxy[0, 0] > 400


@both_ways
def test_classes_never_share_a_track(lookahead):
    answers = track([[box(100, class_id=n >= 10)] for n in range(30)], lookahead)
    assert [(a.track_id.tolist(), a.class_id.tolist()) for a in (answers[5], answers[-1])] == [([1], [0]), ([2], [1])]


@both_ways
@pytest.mark.parametrize("rate", [0.2, 2, 10, 240])
def test_any_frame_rate(lookahead, rate):
    assert ids(track([[box(100 + 3 * n)] * (n != 12) for n in range(30)], lookahead, rate))[2:] == [[1]] * 28


@pytest.mark.parametrize("seed", range(10))
def test_any_detections_give_one_valid_answer_a_frame(seed):
    random = np.random.default_rng(seed)
    frames = [
        [
            box(*random.uniform((1100, 600), (1230, 670)), random.uniform(0.25, 1), random.integers(2))
            for _ in range(random.integers(5))
        ]
        for _ in range(80)
    ]
    answers = track(frames, int(random.integers(6)))
    numbers = sorted({number for row in ids(answers) for number in row})
    assert len(answers) == 80 and numbers == list(range(1, len(numbers) + 1))
    for answer in answers:
        assert len(set(answer.track_id)) == len(answer) and (np.diff(answer.confidence) <= 0).all()
        assert (answer.xyxy >= 0).all() and (answer.xyxy[:, 2:] <= (WIDTH, HEIGHT)).all()
        assert np.diag(iou(answer.xyxy, answer.xyxy)) == pytest.approx(1)


def test_memory_does_not_grow_with_time():
    random, tracker, held = np.random.default_rng(0), Tracker([0.6], 10), []
    for index in range(1000):
        rows = np.array([box(100), box(*random.uniform(200, 600, 2))], np.float32)
        tracker.update(Detections(rows[:, :4], rows[:, 4], np.zeros(2, np.int64), ("a",)), index / RATE, WIDTH, HEIGHT)
        held.append(sum(value.nbytes for value in vars(tracker).values() if isinstance(value, np.ndarray)))
    assert max(held[500:]) < 1.5 * max(held[:200])
