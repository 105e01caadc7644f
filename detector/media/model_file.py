"""Save a model so that the file is whole or absent."""

from pathlib import Path

from detector.media.atomic import atomic_path
from detector.model import Model, write_model


def save_model(model: Model, path: Path) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        write_model(model, file)
