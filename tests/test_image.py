"""The image reader, and the painting of boxes. No model is needed."""

import io
import os
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from photos import STORED, portrait, save, save_turned
from PIL import Image

from detector.errors import ImageError
from detector.image import MAX_PIXELS, as_bgr, decode, image_size, read_image
from detector.media.drawing import blur, draw
from detector.vision.detections import Detections

RGB = np.asarray(portrait())
BGR = RGB[..., ::-1]
GREY = np.asarray(portrait().convert("L"))


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
def test_every_orientation_comes_upright(tmp_path, suffix, orientation):
    options = {} if suffix == ".tif" else {"quality": 95, "speed": 10}
    path = save_turned(tmp_path / f"a{suffix}", portrait(), orientation, **options)
    assert image_size(path) == portrait().size
    assert difference(read_image(path), BGR) < 3
    with Image.open(path) as opened:
        assert np.array_equal(as_bgr(opened), read_image(path))


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_heic_comes_upright(tmp_path, orientation):
    stored, exif = Image.fromarray(STORED[orientation](RGB)), Image.Exif()
    exif[0x0112] = orientation
    pillow_heif.encode("RGB", stored.size, stored.tobytes(), tmp_path / "a.heic", quality=90, exif=exif.tobytes())
    assert image_size(tmp_path / "a.heic") == portrait().size
    assert difference(read_image(tmp_path / "a.heic"), BGR) < 4


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, suffix) for mode in ("RGB", "RGBA", "L", "LA", "P", "1") for suffix in (".png", ".tif")),
        *[("CMYK", ".tif"), ("RGB", ".bmp"), ("P", ".gif"), ("L", ".pgm"), ("RGB", ".ppm"), ("RGB", ".jp2")],
    ],
)
def test_lossless_files_give_the_pixels_of_their_colour_version(tmp_path, mode, suffix):
    image = portrait().convert(mode)
    assert np.array_equal(read_image(save(tmp_path / f"a{suffix}", image)), np.asarray(image.convert("RGB"))[..., ::-1])


def test_cmyk_jpeg_keeps_its_colours(tmp_path):
    assert difference(read_image(save(tmp_path / "a.jpg", portrait().convert("CMYK"), quality=95)), BGR) < 3


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("pixels", [GREY, BGR], ids=["grey", "colour"])
def test_16_bits_are_scaled_and_not_clipped(tmp_path, suffix, pixels):
    cv2.imwrite(str(tmp_path / f"a{suffix}"), pixels.astype(np.uint16) * 257)
    assert np.array_equal(read_image(tmp_path / f"a{suffix}"), as_bgr(pixels))


@pytest.mark.parametrize("suffix", [".gif", ".tif", ".png", ".webp", ".mpo"])
def test_the_first_of_several_pictures_is_read(tmp_path, suffix):
    path = save(tmp_path / f"a{suffix}", save_all=True, append_images=[Image.new("RGB", portrait().size, "blue")])
    assert difference(read_image(path), BGR) < 6


def test_strips_join_without_a_seam(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (701, 1003, 3), np.uint8)
    assert np.array_equal(as_bgr(Image.fromarray(pixels)), pixels[..., ::-1])


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(("factor", "taken"), [(1, 1), (2, 2), (4, 4), (8, 8), (16, 8)])
def test_a_jpeg_shrinks_while_decoding(tmp_path, orientation, factor, taken):
    path = save_turned(tmp_path / "a.jpg", portrait().resize((501, 333)), orientation)
    photo = decode(path, lambda width, height: factor if (width, height) == (501, 333) else 0)
    assert (photo.width, photo.height) == (501, 333)
    assert photo.pixels.shape == (-(-333 // taken), -(-501 // taken), 3)


def test_a_12_bit_tiff_is_scaled_by_its_own_depth(tmp_path):
    pairs = GREY.astype(np.uint32).reshape(-1, 2) << 4
    packed = (pairs[:, 0] << 12 | pairs[:, 1]).astype(">u4").view(np.uint8).reshape(-1, 4)[:, 1:].tobytes()
    tags = {256: GREY.shape[1], 257: GREY.shape[0], 258: 12, 262: 1, 273: 8, 279: len(packed)}
    table = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(packed))
    (tmp_path / "a.tif").write_bytes(header + packed + struct.pack("<H", len(tags)) + table + bytes(4))
    assert np.array_equal(read_image(tmp_path / "a.tif")[..., 0], GREY)


@pytest.mark.parametrize("kind", [np.int32, np.float32])
def test_pixels_with_no_fixed_range_are_refused(tmp_path, kind):
    with pytest.raises(ImageError, match="no fixed range"):
        read_image(save(tmp_path / "a.tif", Image.fromarray(GREY.astype(kind))))


def test_the_preview_in_a_raw_file_is_not_taken_for_the_photo(tmp_path):
    with pytest.raises(ImageError, match="camera raw"):
        read_image(save(tmp_path / "a.dng", format="TIFF", tiffinfo={254: 1}))
    assert np.array_equal(read_image(save(tmp_path / "page.tif", tiffinfo={254: 2})), BGR)


def test_broken_exif_does_not_lose_the_photo(tmp_path):
    assert difference(read_image(save(tmp_path / "a.jpg", exif=b"Exif\0\0rubbish, not a table", quality=95)), BGR) < 3


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".avif", ".tif", ".bmp", ".gif", ".ppm"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_truncated_file_is_named(tmp_path, suffix):
    path = save(tmp_path / f"cut{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ImageError, match=rf"cut\{suffix}: the file .*truncated"):
        read_image(path)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP"])
def test_damage_gives_pixels_or_one_line(tmp_path, kind):
    random, clean, refused = np.random.default_rng(1), io.BytesIO(), 0
    portrait().resize((40, 32)).save(clean, kind)
    for _ in range(40):
        content = bytearray(clean.getvalue()[: random.choice([len(clean.getvalue()), random.integers(1, 400)])])
        content[random.integers(min(len(content), 200))] ^= 1 << random.integers(8)
        (tmp_path / "a").write_bytes(content)
        try:
            assert read_image(tmp_path / "a").shape[2] == 3
        except ImageError as error:
            assert str(error).startswith(f"{tmp_path / 'a'}: ") and "\n" not in str(error)
            refused += 1
    assert refused


@pytest.mark.parametrize(("width", "height"), [(20_000, MAX_PIXELS // 20_000 + 1), (100_000, 100_000)])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(tmp_path, width, height):
    content = bytearray(save(tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(ImageError, match="over the limit of 300 megapixels"):
        read_image(tmp_path / "a.png")


@pytest.mark.skipif(not os.access("/proc/self/status", os.R_OK), reason="reads Linux's account of memory")
def test_200_megapixels_are_read_in_proportionate_memory(tmp_path):
    save(tmp_path / "a.jpg", Image.new("L", (16_320, 12_240), 90))
    script = (
        "import re, sys; from detector.image import read_image; pixels = read_image(sys.argv[1]);"
        r"print(pixels.nbytes, pixels[-1, -1, 2], re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1])"
    )
    size, last, peak = map(int, subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.jpg"]).split())
    assert (size, last) == (16_320 * 12_240 * 3, 90)
    assert peak * 1024 < 1.6 * size


def test_arrays_of_every_usual_kind_are_accepted():
    read_only = BGR.copy()
    read_only.flags.writeable = False
    wide = BGR.astype(np.uint16) * 257
    for array in (BGR, read_only, np.asfortranarray(BGR), np.dstack([BGR, GREY]), wide, wide.astype(">u2")):
        assert np.array_equal(as_bgr(array), BGR) and as_bgr(array).flags.c_contiguous
    for array in (GREY, GREY[..., None]):
        assert np.array_equal(as_bgr(array), np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    "image",
    [BGR / 255, BGR.astype(int), BGR[None], BGR[..., :2], BGR[:0], BGR[0, 0], BGR.transpose(2, 0, 1), None, b"", [[0]]],
)
def test_anything_else_is_told_what_is_accepted(image):
    with pytest.raises(ImageError, match="pass "):
        as_bgr(image)


def one_box(box):
    return Detections(np.array([box], np.float32), np.array([0.9], np.float32), np.array([0]), ("face",))


@pytest.mark.parametrize("side", [400, 4000])
def test_a_box_still_shows_when_the_picture_is_fitted_to_a_screen(side):
    pixels = np.zeros((side, side, 3), np.uint8)
    draw(pixels, one_box(np.array([0.3, 0.3, 0.7, 0.7]) * side))
    screen = cv2.resize(pixels, (400, 400), interpolation=cv2.INTER_AREA)[..., 1] > 150
    assert 1 <= screen[200, :200].sum() <= 4  # the left line
    assert 10 <= screen[:118, 122].sum() <= 24  # the label above the corner
    assert not screen[130:270, 130:270].any()


def test_painting_at_any_place_stays_in_the_picture():
    random = np.random.default_rng(2)
    for _ in range(100):
        height, width = random.integers(1, 90, 2)
        pixels = np.zeros((height, width, 4), np.uint8)
        corner = random.uniform(0, [width - 1, height - 1])
        found = one_box([*corner, *random.uniform(corner + 1, [width, height])])
        blur(pixels, found.xyxy)
        assert not pixels.any()
        draw(pixels, found)
        assert pixels[..., 3].max() == 255  # visible on a transparent picture too


def test_blur_removes_detail_in_the_box_and_its_margin_and_nowhere_else():
    noise = np.random.default_rng(3).integers(0, 256, (200, 200, 4), np.uint8)
    pixels = noise.copy()
    blur(pixels, np.array([[60.0, 60, 140, 140]]))
    assert pixels[40:160, 40:160].std(axis=(0, 1)).max() < 6  # noise has 74
    pixels[40:160, 40:160] = noise[40:160, 40:160]
    assert np.array_equal(pixels, noise)
