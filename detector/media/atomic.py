"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from detector.errors import OutputError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into one line."""
    try:
        yield
    except BrokenPipeError:  # the reader of our standard output left, which is no fault of this file
        raise
    except OSError as error:
        cause = "a file is in the way of its folder" if isinstance(error, FileExistsError) else error.strerror or error
        raise OutputError(f"{path}: cannot write it: {str(cause).lower()}") from error


def unfinished(folder: Path) -> Path:
    """A new hidden name in `folder`, which no program takes for a picture."""
    return folder / f".{os.urandom(8).hex()}.part"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which replaces `path` if the block succeeds. Makes missing folders."""
    temporary = unfinished(path.parent)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)
