"""Plots and sheets, saved as PNG files that say we made them. Only such a file is ever replaced."""

from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from detector.errors import OutputError, UsageError
from detector.media.atomic import atomic_path

SIGNATURE = "detect"


def check_replaceable(target: Path) -> None:
    if target.suffix.lower() != ".png":
        raise UsageError(f"{target}: this picture's name must end in .png")
    if target.exists() and not _is_ours(target):
        raise OutputError(f"{target}: it exists and we did not write it; choose another place with --output")


def save_signed(picture: Image.Image, target: Path) -> None:
    check_replaceable(target)
    metadata = PngInfo()
    metadata.add_text("Software", SIGNATURE)
    with atomic_path(target) as temporary:
        picture.save(temporary, "PNG", pnginfo=metadata, compress_level=3)


def _is_ours(path: Path) -> bool:
    try:
        with Image.open(path, formats=("PNG",)) as picture:
            return picture.info.get("Software") == SIGNATURE
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
