"""Encoding pictures. Only pixels and their colour profile are written: no EXIF, XMP, comment or thumbnail."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

_JPEG = ("JPEG", {"quality": 92})
_TIFF = ("TIFF", {"compression": "tiff_adobe_deflate"})
_ENCODERS: dict[str, tuple[str, dict[str, Any]]] = {
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".jpe": _JPEG,
    ".jfif": _JPEG,
    ".png": ("PNG", {"compress_level": 2}),  # the default takes several times as long, to save a tenth
    ".webp": ("WEBP", {"quality": 90, "method": 2}),
    ".avif": ("AVIF", {"quality": 80, "speed": 9, "max_threads": 1}),
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".gif": ("GIF", {}),
    ".bmp": ("BMP", {}),
    ".ppm": ("PPM", {}),
}
_WITH_ALPHA = ("PNG", "WEBP", "AVIF", "TIFF", "GIF")
WRITABLE_SUFFIXES = frozenset(_ENCODERS)


def save_picture(path: Path, pixels: np.ndarray, suffix: str, profile: bytes | None = None) -> None:
    """Write (height, width, 3 or 4) uint8 BGR or BGRA `pixels` to `path`, in the format that `suffix` names."""
    name, options = _ENCODERS[suffix.lower()]
    height, width, channels = pixels.shape
    mode, layout = ("RGB", "BGR") if channels == 3 else ("RGBA", "BGRA")
    image = Image.frombuffer(mode, (width, height), np.ascontiguousarray(pixels), "raw", layout, 0, 1)  # type: ignore[arg-type]
    if channels == 4 and name not in _WITH_ALPHA:  # on white, as a viewer shows it; what was invisible stays so
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    try:
        image.save(path, name, icc_profile=profile, **options)
    except (ValueError, RuntimeError) as error:  # such as a side too long for the format
        raise OSError(error) from error
