"""The one image reader: any ordinary photo, array or Pillow image in, upright 8-bit BGR pixels out."""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from detector.errors import ImageError

PHOTO_SUFFIXES = frozenset({
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo",
    ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
})  # fmt: skip
MAX_PIXELS = 300_000_000  # well above a 200-megapixel phone

# Pillow's own limit refuses real photos. It is raised, never lowered: the program around us may have set it.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_STRIP_PIXELS = 1 << 18  # converted at a time: it fits the cache, and a huge photo is never copied whole
_SUBFILE_TAG, _BITS_TAG, _ORIENTATION_TAG = 0x00FE, 0x0102, 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels; shrink it or cut it into parts"


@dataclass(frozen=True, eq=False)
class Decoded:
    """A photo's pixels, and what a faithful copy of it needs."""

    pixels: np.ndarray  # (h, w, 3) uint8 BGR, upright, perhaps shrunk by a power of two
    width: int  # of the upright original
    height: int
    alpha: np.ndarray | None  # (h, w) uint8
    profile: bytes | None  # ICC, where it describes RGB values


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """(height, width, 3) uint8 BGR, upright, from the file's first picture."""
    return decode(path).pixels


def image_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The upright width and height, from the header."""
    with _opened(path) as image:
        return _upright_size(image)


def decode(path: str | os.PathLike[str], reduction: Callable[[int, int], int] | None = None) -> Decoded:
    """Read a photo. A JPEG is shrunk while decoding, by up to `reduction(width, height)`, a power of two."""
    with _opened(path) as image:
        width, height = _upright_size(image)
        if reduction and image.format in ("JPEG", "MPO") and (factor := reduction(width, height)) > 1:
            image.draft(None, (max(image.width // factor, 1), max(image.height // factor, 1)))
        upright = _upright(image)
        profile = image.info.get("icc_profile") if image.mode in ("RGB", "RGBA", "P") else None
        return Decoded(_bgr(upright), width, height, _alpha(upright), profile)


def as_bgr(image: np.ndarray | Image.Image | str | os.PathLike[str]) -> np.ndarray:
    """(height, width, 3) contiguous uint8 BGR. An array that is already so is returned as it is."""
    if isinstance(image, str | os.PathLike):
        return read_image(image)
    if isinstance(image, Image.Image):
        with _explained("the Pillow image"):
            return _from_array(_bgr(_upright(image)))
    if isinstance(image, np.ndarray):
        return _from_array(image)
    raise ImageError(f"cannot detect in a {type(image).__name__}: pass a NumPy array, a Pillow image or a path")


def _from_array(array: np.ndarray) -> np.ndarray:
    planes = array[..., None] if array.ndim == 2 else array
    is_integer = array.dtype.kind == "u" and array.itemsize <= 2
    if not (is_integer and planes.ndim == 3 and planes.shape[2] in (1, 3, 4) and array.size):
        raise ImageError(
            f"cannot detect in a {array.dtype} array of shape {array.shape}: pass uint8 or uint16, "
            "as grey (height, width), BGR (height, width, 3) or BGRA (height, width, 4)"
        )
    if array.itemsize == 2:
        planes = (planes >> 8).astype(np.uint8)
    return np.ascontiguousarray(planes.repeat(3, axis=2) if planes.shape[2] == 1 else planes[..., :3])


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises into one line."""
    try:
        yield
    except UnidentifiedImageError:
        raise ImageError(f"{name}: the file is not an image, or is truncated or damaged") from None
    except Image.DecompressionBombError:
        raise ImageError(f"{name}: {_TOO_LARGE}") from None
    except MemoryError:
        raise ImageError(f"{name}: there is not enough memory to decode it") from None
    except FileNotFoundError:
        raise ImageError(f"{name}: no such file") from None
    except ImageError as error:
        raise ImageError(f"{name}: {error}") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, IndexError, struct.error) as error:
        detail = " ".join(str(error).split())
        if isinstance(error, OSError) and error.strerror:
            cause = error.strerror.lower()
        elif "truncated" in detail.lower():
            cause = "the file is truncated"
        else:
            cause = f"the file is truncated or damaged ({detail})"
        raise ImageError(f"{name}: {cause}") from error


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    with _explained(os.fspath(path)), Path(path).open("rb") as file:
        if not file.peek(1):
            raise ImageError("the file is empty")
        with _identified(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(_TOO_LARGE)
            if image.format == "TIFF" and image.getexif().get(_SUBFILE_TAG) == 1:  # a reduced copy of another picture
                raise ImageError("only a preview can be read, as in a camera raw file; export it as JPEG or TIFF")
            yield image


def _identified(file: BinaryIO) -> Image.Image:
    """Open by content. The formats are listed because Pillow hands some others to outside programs."""
    with suppress(UnidentifiedImageError):
        return Image.open(file, formats=("JPEG", "PNG", "BMP", "GIF", "PPM"))
    _load_rarer_decoders()
    return Image.open(file, formats=("WEBP", "TIFF", "AVIF", "HEIF", "JPEG2000"))


@cache
def _load_rarer_decoders() -> None:
    import pi_heif

    Image.init()
    pi_heif.register_heif_opener()


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    try:
        return int(image.getexif().get(_ORIENTATION_TAG, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):  # a viewer shows a photo with broken EXIF as stored
        return 1


def _upright_size(image: Image.Image) -> tuple[int, int]:
    return (image.height, image.width) if _orientation(image) in (5, 6, 7, 8) else image.size


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    turn = _TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def _bgr(image: Image.Image) -> np.ndarray:
    bits = image.tag_v2[_BITS_TAG][0] if image.format == "TIFF" and image.mode.startswith("I") else 16  # type: ignore[attr-defined]
    if image.mode == "F" or bits > 16:
        raise ImageError("floating-point and 32-bit pixels have no fixed range; convert them to 8 or 16 bits")
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    rows = max(_STRIP_PIXELS // max(image.width, 1), 1)
    for top in range(0, image.height, rows):
        target = pixels[top : top + rows]
        strip = image if rows >= image.height else image.crop((0, top, image.width, top + len(target)))
        if strip.mode.startswith("I"):  # 12- or 16-bit grey, which Pillow's `convert` would clip
            target[:] = (np.asarray(strip).clip(0, 65535) >> (bits - 8))[..., None]
            continue
        if strip.mode != "RGB":
            strip = strip.convert("RGBA" if strip.has_transparency_data else "RGB")
        target[:] = np.frombuffer(strip.tobytes("raw", "BGR"), np.uint8).reshape(target.shape)
    return pixels


def _alpha(image: Image.Image) -> np.ndarray | None:
    if not image.has_transparency_data:
        return None
    return np.asarray((image if "A" in image.getbands() else image.convert("RGBA")).getchannel("A"))
