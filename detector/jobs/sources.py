"""From what the user typed to files: folders are walked, patterns expanded and lists read."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePath

from detector.errors import OutputError
from detector.image import PHOTO_SUFFIXES
from detector.media.address import public_name
from detector.media.ledger import Ledger
from detector.media.video import VIDEO_SUFFIXES

BESIDE_INPUT = ".detected"  # goes before the extension of a picture that is written into its photo's own folder
_SUFFIXES = PHOTO_SUFFIXES | VIDEO_SUFFIXES
_PATTERN = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Found:
    source: str  # as it is shown
    path: Path  # absolute, in a resolved folder
    below: str  # its path under the folder that was asked for; empty if it was asked for itself
    error: str | None = None


class Finder:
    """Finds photos and videos, and leaves out our own earlier outputs."""

    def __init__(self, output_folders: Iterable[Path]) -> None:
        self._outputs = {folder.resolve() for folder in output_folders}
        self._ledgers: Callable[[Path], tuple[tuple[Path, Ledger], ...]] = lru_cache(64)(self._ledgers_above)

    def expand(self, source: str) -> Iterator[str]:
        """The matches of a pattern that the shell left alone, or else `source` itself."""
        matched = False
        if is_pattern(source):
            start = next(filter(os.path.isdir, Path(source).parents), Path()).resolve()
            only_folders = ["."] if source.endswith(("/", os.sep)) else []
            for match in _matches(Path(), *Path(source).parts, *only_folders):
                path = located(match)
                is_folder = "**" not in source and os.path.isdir(path)  # noqa: PTH112
                if is_folder or (_is_candidate(path) and not self._is_ours(path, start)):
                    matched = True
                    yield match
        if not matched:
            yield source

    def files(self, source: str) -> Iterator[Found]:
        """The file `source`, or all that is worth trying in the folder `source`, in no particular order."""
        if (public := public_name(source)) != source:
            yield Found(public, located(public), "", "a stream must be the only source, given on the command line")
            return
        if not source or not os.path.isdir(source):  # noqa: PTH112 - never raises, whatever the name
            yield Found(source, located(source), "")
            return
        root, empty = Path(source).resolve(), True
        for found in self._walk(source, root):
            empty = False
            yield found
        if empty:
            yield Found(source, root, "", "the folder holds no photos or videos, apart from any that detect wrote")

    def _walk(self, source: str, root: Path) -> Iterator[Found]:
        pending, seen = [(PurePath(), root)], {root}
        while pending:
            below, folder = pending.pop()
            inner = []
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if entry.name.startswith("."):
                            continue
                        path, name = folder / entry.name, below / entry.name
                        if os.path.isdir(entry):  # noqa: PTH112
                            inner.append(entry.name)
                        elif _is_candidate(path) and not self._is_ours(path, root):
                            yield Found(str(source / name), path, name.as_posix())
            except OSError as error:
                yield Found(str(source / below), folder, below.as_posix(), f"cannot list the folder: {error.strerror}")
            for child in sorted(inner, reverse=True):
                real = (folder / child).resolve()
                # A link back into the tree, or to a folder above it, would repeat photos or never end.
                loops = real != folder / child and (real.is_relative_to(root) or folder.is_relative_to(real))
                if not loops and real not in seen and real not in root.parents:
                    seen.add(real)
                    pending.append((below / child, real))

    def _is_ours(self, path: Path, root: Path) -> bool:
        """A folder of earlier outputs that is asked for by name is read, unless this run writes to it."""
        return any(
            ledger.lists(path.relative_to(folder).as_posix())
            for folder, ledger in self._ledgers(path.parent)
            if folder in self._outputs or not root.is_relative_to(folder) or BESIDE_INPUT in path.name
        )

    def _ledgers_above(self, folder: Path) -> tuple[tuple[Path, Ledger], ...]:
        above = self._ledgers(folder.parent) if folder != folder.parent else ()
        try:
            return (*above, (folder, Ledger(folder))) if Ledger.exists_in(folder) else above
        except OutputError:  # without its ledger, a file counts as somebody else's
            return above


def is_pattern(source: str) -> bool:
    """The name of a file that exists is never one."""
    return bool(_PATTERN.search(source)) and not os.path.lexists(source)


def located(source: str) -> Path:
    """The absolute path, with links resolved in its folders but not in its own name."""
    path = Path(source)
    return Path(os.path.realpath(path) if path.name in ("", "..") else Path(os.path.realpath(path.parent), path.name))


def _matches(folder: Path, part: str, *rest: str) -> Iterator[str]:
    """As `glob`, but a folder's own name is never a pattern, and `**` follows no links, whose loops would never end."""
    if part == "**":
        for inner, children, _ in os.walk(folder):
            children[:] = [child for child in children if not child.startswith(".")]
            yield from _matches(Path(inner), *(rest or ["*"]))
        return
    is_name = rest and os.path.isdir(folder / part)  # noqa: PTH112
    for name in [part] if is_name else glob.iglob(part, root_dir=folder):  # noqa: PTH207
        yield from _matches(folder / name, *rest) if rest else [str(folder / name)]


def _is_candidate(path: Path) -> bool:
    """A link whose photo is gone is tried, and so reported. A pipe would block us, and a loop leads nowhere."""
    if path.suffix.lower() not in _SUFFIXES:
        return False
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | PermissionError)
    return path.is_file()
