"""Video files: each kind that people bring, in and out."""

import errno
import gc
import os
import struct
import subprocess
import sys
import weakref
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
from clips import SquareFinder, beep_time, read_clip, scene, square_at, write_clip

from detector.errors import OutputError, UsageError, VideoError
from detector.jobs.video import process_video
from detector.jobs.watch import watch
from detector.media import decoding

FASTSTART = {"movflags": "+faststart"}


def scenes(count, **size):
    return [scene(index, **size) for index in range(count)]


def annotate(source, **settings):
    output = source.with_name("out.mp4")
    return list(process_video(source, SquareFinder(), output=output, **settings)), output


def annotate_damaged(source, message):
    results, output = [], source.with_name("out.mp4")
    with pytest.raises(VideoError, match=message) as error:
        results.extend(process_video(source, SquareFinder(), output=output))
    assert source.name in str(error.value) and f"{len(results)} frames" in str(error.value)
    assert len(read_clip(output)[0]) == len(results)
    return results


def assert_follows_the_square(results, count):
    assert [result.frame for result in results] == list(range(count))
    for result in results:
        assert result.detections.track_id.tolist() == [1]
        assert result.detections.xyxy[0] == pytest.approx(square_at(result.frame), abs=1.6)


def duration(path):
    with av.open(path) as container:
        stream = container.streams.video[0]
        return stream.duration * stream.time_base


def test_the_output_plays_in_a_browser_and_shows_the_boxes(tmp_path):
    results, output = annotate(write_clip(tmp_path / "a.mp4", scenes(40)))
    assert_follows_the_square(results, 40)
    assert results[0].total == 40
    with av.open(output) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        assert not any("location" in key for key in container.metadata)
    content = output.read_bytes()
    assert content[4:8] == b"ftyp" and content.index(b"moov") < content.index(b"mdat")
    for result, picture in zip(results, read_clip(output)[1], strict=True):
        assert np.abs(result.pixels.astype(int) - scene(result.frame)).mean() < 3  # the caller's copy is clean
        written = picture.astype(int)
        assert np.abs(written - result.picture()).mean() < np.abs(written - result.pixels).mean()
        assert picture[-5, -5] == pytest.approx(result.pixels[-5, -5], abs=4)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mp4", "out.mp4"]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_rotation_tag_gives_upright_frames(tmp_path, turns, mirrored):
    # The tag tells players to turn counter-clockwise and then mirror; the stored pictures have that undone.
    stored = [np.ascontiguousarray(np.rot90(p[:, ::-1] if mirrored else p, -turns)) for p in scenes(6)]
    source = write_clip(tmp_path / "a.mov", stored, prepare=lambda s: s.set_display_rotation(90 * turns, mirrored))
    results, output = annotate(source)
    assert_follows_the_square(results, 6)
    with av.open(output) as container:
        frame = next(container.decode(video=0))
        assert (frame.width, frame.height, frame.rotation) == (160, 96, 0)


@pytest.mark.parametrize(
    "timing",
    [
        {"rate": Fraction(30000, 1001)},
        {"rate": 30, "tick": Fraction(1, 600), "stamps": [0, 20, 41, 60, 200, 210, 215, 900, 920, 940]},
        {"rate": 30, "tick": Fraction(1, 90000), "stamps": [3001 * n + 7 * n * n for n in range(10)]},
        {"rate": Fraction(1, 2)},
    ],
)
def test_timestamps_and_duration_are_kept(tmp_path, timing):
    source = write_clip(tmp_path / "a.mp4", scenes(10), options={"bf": "0"}, **timing)
    results, output = annotate(source)
    assert [result.time for result in results] == pytest.approx(read_clip(source)[0], abs=1e-9)
    assert read_clip(output)[0] == pytest.approx(read_clip(source)[0], abs=1e-9)
    assert duration(output) == duration(source)


@pytest.mark.parametrize(("width", "height"), [(161, 96), (160, 97), (161, 97)])
def test_an_odd_side_gains_a_pixel_at_the_right_or_bottom(tmp_path, width, height):
    results, output = annotate(write_clip(tmp_path / "a.mp4", scenes(5, width=width, height=height), pixels="yuv444p"))
    assert (results[0].width, results[0].height) == (width, height)
    assert_follows_the_square(results, 5)
    picture = read_clip(output)[1][0]
    assert picture.shape[:2] == (height + height % 2, width + width % 2)
    assert np.abs(picture[:height, :width].astype(int) - results[0].picture()).mean() < 5


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.mp4", "libx264", "yuv420p10le"),
        ("a.mov", "prores", "yuv422p10le"),
        ("a.webm", "libvpx", "yuv420p"),
        ("a.avi", "libx264", "yuv420p"),  # B-frames, and no presentation times
        ("a.avi", "mjpeg", "yuvj420p"),  # full range
        ("a.avi", "rawvideo", "bgr24"),
        ("a.mkv", "ffv1", "gray"),
        ("a.h264", "libx264", "yuv420p"),  # no container at all
        ("a.ts", "mpeg2video", "yuv420p"),
        ("a.flv", "libx264", "yuv420p"),
        ("a.wmv", "wmv2", "yuv420p"),
    ],
)
def test_formats(tmp_path, name, codec, pixels):
    results, output = annotate(write_clip(tmp_path / name, scenes(20), codec=codec, pixels=pixels))
    assert_follows_the_square(results, 20)
    times = read_clip(output)[0]
    assert np.diff(times) == pytest.approx([0.04] * 19, abs=1e-3) and times[0] < 0.1
    if pixels != "gray":
        assert read_clip(output)[1][0][-5, -5] == pytest.approx(scene(0)[-5, -5], abs=7)


def test_wide_pixels_and_hdr_tags_reach_the_player(tmp_path):
    def prepare(stream):
        codec = stream.codec_context
        codec.sample_aspect_ratio, codec.color_primaries, codec.color_trc, codec.colorspace = Fraction(4, 3), 9, 18, 9

    _, output = annotate(write_clip(tmp_path / "a.mp4", scenes(4), pixels="yuv420p10le", prepare=prepare))
    with av.open(output) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        assert stream.sample_aspect_ratio == Fraction(4, 3)
        assert (codec.color_primaries, codec.color_trc, codec.colorspace) == (9, 18, 9)


def test_joined_recordings_with_new_clocks_and_sizes(tmp_path):
    first = write_clip(tmp_path / "1.ts", scenes(50), sound="aac", start=5)
    second = write_clip(tmp_path / "2.ts", scenes(50, width=320, height=192), sound="aac")
    (source := tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    results, output = [], tmp_path / "out.mp4"
    results.extend(process_video(source, SquareFinder(), output=output))
    assert [result.width for result in results] == [160] * 50 + [320] * 50
    assert np.diff(read_clip(output)[0]) == pytest.approx([0.04] * 99, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "codec", "sound", "start"),
    [
        ("a.mp4", "libx264", "aac", 0),
        ("a.mkv", "libx264", "libmp3lame", 0),
        ("a.mkv", "libx264", "flac", 0),
        ("a.mov", "libx264", "pcm_s16le", 0),
        ("a.webm", "libvpx", "libopus", 0),
        ("a.avi", "mpeg4", "pcm_s16le", 0),
        ("a.avi", "mpeg4", "libmp3lame", 0),
        ("a.ts", "libx264", "aac", 100),
        ("a.ts", "libx264", "ac3", 100),
    ],
)
def test_sound_is_kept_and_in_step(tmp_path, name, codec, sound, start):
    source = write_clip(tmp_path / name, scenes(50), codec=codec, sound=sound, beep=1.7, start=start)
    results, output = annotate(source)
    assert len(results) == 50 and results[0].time < 0.1
    # AVI cannot state the encoder's delay, so its beep is already some 25 ms late.
    assert beep_time(output) == pytest.approx(1.7, abs=0.03 if name == "a.avi" else 0.005)
    with av.open(output) as container:
        assert container.streams.audio[0].codec_context.codec.canonical_name in ("aac", "mp3")
        assert container.duration / av.time_base == pytest.approx(2, abs=0.1)


def test_mp3_at_a_rate_that_mp4_cannot_hold_is_converted(tmp_path):
    _, output = annotate(write_clip(tmp_path / "a.mkv", scenes(25), sound="libmp3lame", sound_rate=11025))
    assert beep_time(output) == pytest.approx(0.5, abs=0.005)


@pytest.mark.parametrize("change", [{"sound_rate": 48000}, {"layout": "stereo"}])
def test_sound_goes_on_when_a_broadcast_changes_its_format(tmp_path, change):
    first = write_clip(tmp_path / "1.ts", scenes(25), sound="ac3", beep=9, start=1)
    second = write_clip(tmp_path / "2.ts", scenes(25), sound="ac3", start=2, **change)
    (source := tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    assert beep_time(annotate(source)[1]) == pytest.approx(1.5, abs=0.03)


def test_an_unsupported_colour_space_gets_one_line(tmp_path):
    source = write_clip(tmp_path / "a.mp4", scenes(3), prepare=lambda s: setattr(s.codec_context, "colorspace", 8))
    with pytest.raises(VideoError, match=r"a\.mp4: its colour space"):  # YCgCo
        annotate(source)


def test_aac_is_copied_bit_for_bit(tmp_path):
    source = write_clip(tmp_path / "a.mp4", scenes(25), sound="aac")
    _, output = annotate(source)
    with av.open(source) as before, av.open(output) as after:
        assert [bytes(p) for p in before.demux(audio=0)] == [bytes(p) for p in after.demux(audio=0)]


def noisy_scenes(count):
    """Noise makes all frames about as large, so that a cut at 60% of the bytes is a cut at 60% of the time."""
    noise = np.random.default_rng(0).integers(0, 40, (count, 96, 160, 1), np.uint8)
    return np.maximum(scenes(count), noise + 60)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("a.mp4", {"container": FASTSTART, "sound": "aac"}), ("a.mkv", {}), ("a.avi", {"codec": "ffv1"}), ("a.ts", {})],
)
def test_a_truncated_file_keeps_what_decodes_and_reports_the_loss(tmp_path, name, settings):
    source = write_clip(tmp_path / name, noisy_scenes(60), **settings)
    os.truncate(source, source.stat().st_size * 6 // 10)
    assert 10 < len(annotate_damaged(source, "truncated|cut off")) < 60


def test_damage_in_the_middle_is_skipped_and_reported(tmp_path):
    source = write_clip(tmp_path / "a.mp4", noisy_scenes(60), options={"g": "10"})
    content = bytearray(source.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 5000] = bytes(5000)
    source.write_bytes(content)
    results = annotate_damaged(source, "damaged")
    assert len(results) > 45 and results[-1].time == pytest.approx(59 / 25)


def with_stated_count(tmp_path, count):
    source = write_clip(tmp_path / "a.avi", scenes(30), codec="mpeg4")
    content = bytearray(source.read_bytes())
    struct.pack_into("<I", content, content.index(b"avih") + 24, count)
    struct.pack_into("<I", content, content.index(b"strh") + 40, count)
    source.write_bytes(content)
    return source


def test_a_header_that_promises_too_many_frames(tmp_path):
    assert len(annotate_damaged(with_stated_count(tmp_path, 90), "promises 90 frames")) == 30


@pytest.mark.parametrize("count", [0, 10])
def test_a_header_that_promises_too_few_frames(tmp_path, count):
    assert_follows_the_square(annotate(with_stated_count(tmp_path, count))[0], 30)


def test_a_clip_trimmed_without_re_encoding_is_not_damaged(tmp_path):
    # Phones trim by an edit list: the header still counts the frames that players skip.
    source = write_clip(tmp_path / "a.mp4", scenes(50), start=-1, options={"g": "10"})
    results, output = annotate(source)
    assert len(results) == 25 and read_clip(output)[0] == pytest.approx(read_clip(source)[0])


@pytest.mark.parametrize("kind", ["missing", "empty", "text", "no index", "sound only"])
def test_what_is_no_video_gets_one_line_and_leaves_nothing(tmp_path, kind):
    source = tmp_path / "a.mp4"
    if kind == "no index":
        os.truncate(write_clip(source, scenes(20)), 1000)
    elif kind == "sound only":
        with av.open(source, "w") as output:
            stream = output.add_stream("aac", 48000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 4800), np.float32), "fltp", "mono")
            silence.sample_rate = 48000
            output.mux([*stream.encode(silence), *stream.encode(None)])
    elif kind != "missing":
        source.write_text("" if kind == "empty" else "Dear diary,\n" * 100)
    with pytest.raises(VideoError, match=r"^.*a\.mp4: [^\n]+$"):
        annotate(source)
    assert set(tmp_path.iterdir()) <= {source}


def test_frames_over_the_limit_are_refused_from_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_SIDE", 100)
    with pytest.raises(VideoError, match="160×96 is over the limit"):
        decoding.VideoReader(write_clip(tmp_path / "a.mp4", scenes(1)))


@pytest.mark.parametrize("name", ["é [1] 动画.MP4", "a%03d.mp4", "12:30.mp4", "wrong.avi", os.fsdecode(b"\xff.mp4")])
def test_any_name_works(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    source = write_clip(tmp_path / "a.mp4", scenes(4), sound="aac").rename(name)
    output = "out" / source
    assert len(list(process_video(source, SquareFinder(), output=output))) == 4
    assert len(read_clip(output)[0]) == 4


def test_a_single_frame_is_a_video_too(tmp_path):
    assert_follows_the_square(annotate(write_clip(tmp_path / "a.mp4", scenes(1)))[0], 1)


@pytest.mark.parametrize("how", ["close", "interrupt"])
def test_stopping_early_leaves_a_playable_file_named_as_partial(tmp_path, how):
    source = write_clip(tmp_path / "a.mp4", scenes(100), sound="aac", beep=0.2)
    with closing(process_video(source, SquareFinder(), output=tmp_path / "out.mp4")) as results:
        for _ in range(20):
            next(results)
        if how == "interrupt":
            with pytest.raises(KeyboardInterrupt):
                results.throw(KeyboardInterrupt)
    partial = tmp_path / "out.partial.mp4"
    assert set(tmp_path.iterdir()) == {source, partial}
    assert len(read_clip(partial)[0]) == 20 and beep_time(partial) == pytest.approx(0.2, abs=0.005)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk_gets_one_line_and_leaves_nothing(tmp_path):
    import resource

    source = write_clip(tmp_path / "a.mp4", noisy_scenes(100))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OutputError, match=f"out.mp4: cannot write it: {os.strerror(errno.EFBIG).lower()}"):
            annotate(source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [source]


def test_the_input_is_never_the_output(tmp_path):
    with pytest.raises(UsageError, match="replace the input"):
        annotate(write_clip(tmp_path / "out.mp4", scenes(3)))


def test_blur_hides_what_is_seen_for_one_frame_and_what_is_missed_for_one(tmp_path):
    pictures = scenes(20)
    pictures[10][56:80, 100:124] = 255
    x1, y1, x2, y2 = square_at(5)
    pictures[5][y1:y2, x1:x2] = 170  # too dim for the detector
    results, output = annotate(write_clip(tmp_path / "a.mp4", pictures), blur=True)
    assert [(len(results[n].raw), len(results[n].detections)) for n in (5, 10)] == [(0, 1), (2, 1)]
    written = read_clip(output)[1]
    for index, row in ((5, 32), (10, 68)):
        edge = [np.abs(np.diff(picture[row, :, 1].astype(int))).max() for picture in (pictures[index], written[index])]
        assert edge[1] < edge[0] / 2


def test_without_tracking_detections_are_raw(tmp_path):
    pictures = scenes(9)
    pictures[4][56:80, 100:124] = 255
    results, _ = annotate(write_clip(tmp_path / "a.mp4", pictures), track=False)
    assert [len(result.detections) for result in results] == [1, 1, 1, 1, 2, 1, 1, 1, 1]
    assert all(result.detections.track_id is None for result in results)


def test_results_do_not_depend_on_the_number_of_workers(tmp_path):
    source = write_clip(tmp_path / "a.mp4", noisy_scenes(30))
    one, five = ([r.detections.xyxy.tolist() for r in process_video(source, SquareFinder(), workers=n)] for n in (1, 5))
    assert one == five


def test_only_a_bounded_number_of_frames_is_ever_in_memory(tmp_path):
    alive, most = [], 0

    class Spy(SquareFinder):
        def detect(self, pixels):
            alive.append(weakref.ref(pixels))
            return super().detect(pixels)

    source = write_clip(tmp_path / "a.mp4", scenes(300), options={"preset": "ultrafast"})
    gc.disable()  # frames that only the cycle collector frees would pile up by the gigabyte
    try:
        for _ in process_video(source, Spy(), output=tmp_path / "out.mp4", workers=2):
            most = max(most, sum(reference() is not None for reference in list(alive)))
    finally:
        gc.enable()
    assert len(alive) == 300 and most < 40


def test_watch_gives_each_frame_of_a_file_with_its_detections(tmp_path):
    pairs = list(watch(str(write_clip(tmp_path / "a.mp4", scenes(8))), SquareFinder()))
    assert [(frame.shape, found.track_id.tolist()) for frame, found in pairs] == [((96, 160, 3), [1])] * 8


def test_watch_refuses_a_name_in_place_of_a_detector():
    with pytest.raises(UsageError, match="Detector"):
        next(watch("a.mp4", "person"))


def test_names_of_sources_can_be_told_apart_without_heavy_imports():
    code = "import sys, detector.media.video, detector.media.address; sys.exit({'av', 'numpy'} & set(sys.modules) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)
