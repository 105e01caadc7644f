"""Every input of a run, in a stable order, with names for its outputs that no other input has.

The list is made before anything is written, so that no output can land on an input, and is kept on disk.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path, PurePosixPath

from detector.errors import UsageError
from detector.jobs.outputs import Outputs
from detector.jobs.sources import BESIDE_INPUT, Finder, Found, is_pattern, located
from detector.media.database import Database
from detector.media.pictures import WRITABLE_SUFFIXES
from detector.media.video import VIDEO_SUFFIXES
from detector.media.yolo import CLASSES_STEM

_SCHEMA = (
    """CREATE TABLE inputs (rank INT, source BLOB, path BLOB UNIQUE, top BLOB, below BLOB, error TEXT, inode TEXT,
        stamp TEXT)""",
    "CREATE INDEX inodes ON inputs (inode)",
    "CREATE TABLE tops (name BLOB, path BLOB, PRIMARY KEY (name, path)) WITHOUT ROWID",
    "CREATE TABLE stems (stem BLOB PRIMARY KEY, uses INT) WITHOUT ROWID",
    "CREATE TABLE claimed (name BLOB PRIMARY KEY) WITHOUT ROWID",
    "CREATE TABLE items (source BLOB, path BLOB, stem BLOB, picture BLOB, stamp TEXT, error TEXT)",
    "BEGIN",  # never committed, so nothing touches the disk until the cache is full
)


@dataclass(frozen=True)
class Item:
    source: str  # as it is shown
    path: Path  # absolute
    stem: str  # of its label and crop files, under their folders
    picture: str  # the name of its picture or video, under the pictures' folder
    stamp: str  # changes when the file does
    error: str | None  # why it cannot even be tried

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


class Plan:
    def __init__(self, sources: Sequence[str], outputs: Outputs, listed: Iterable[str] = ()) -> None:
        """`sources` are files, folders and patterns; "-" stands for the paths in `listed`."""
        self._tables = Database(None, *_SCHEMA)
        self._outputs = outputs
        self._pictures = outputs.pictures and outputs.pictures.resolve()
        self._common: tuple[str, ...] | None = None  # the deepest folder above all that was asked for
        self.total = self.readable = 0
        finder, ranks = Finder(outputs.folders().values()), count()
        for source in sources:
            rank = next(ranks)
            for top in listed if source == "-" else finder.expand(source):
                self._add(next(ranks) if source == "-" else rank, top, finder.files(top))
        is_list = any(source == "-" or is_pattern(source) for source in sources)
        self._name_all(lone=len(sources) == 1 and not is_list, mirrored=is_list or self._tops_share_a_name())
        if outputs.picture_name:
            self._check_exact_name(outputs.picture_name)

    def __iter__(self) -> Iterator[Item]:
        for *names, stamp, error in self._tables.rows("SELECT * FROM items ORDER BY rowid"):
            source, path, stem, picture = map(os.fsdecode, names)
            yield Item(source, Path(path), stem, picture, stamp, error)

    def is_input(self, status: os.stat_result) -> bool:
        return bool(self._tables.row("SELECT 1 FROM inputs WHERE inode = ?", _inode(status)))

    def is_planned(self, name: str) -> bool:
        """Whether this run writes a picture or label file of that name."""
        return bool(self._tables.row("SELECT 1 FROM claimed WHERE name = ?", _folded(name)))

    def close(self) -> None:
        self._tables.close()

    def _add(self, rank: int, source: str, files: Iterable[Found]) -> None:
        top, readable = located(source), self.readable
        for found in files:
            inode, stamp, error = "", "", found.error
            try:
                status = Path(found.source).stat()
                inode, stamp = _inode(status), f"{status.st_size} {status.st_mtime_ns}"
            except OSError as fault:
                error = (
                    "no such file or folder" if isinstance(fault, FileNotFoundError) else str(fault.strerror).lower()
                )
            names = map(os.fsencode, (found.source, str(found.path), str(top), found.below))
            insert = "INSERT OR IGNORE INTO inputs VALUES (?,?,?,?,?,?,?,?)"  # a file named twice counts once
            if self._tables.run(insert, rank, *names, error, inode, stamp):
                self.total += 1
                self.readable += error is None
        if self.readable > readable:
            self._tables.run("INSERT OR IGNORE INTO tops VALUES (?, ?)", _folded(top.name), os.fsencode(top))
            above = top.parent.parts
            self._common = above if self._common is None else self._common
            while above[: len(self._common)] != self._common:
                self._common = self._common[:-1]

    def _tops_share_a_name(self) -> bool:
        return bool(self._tables.row("SELECT 1 FROM tops GROUP BY name HAVING count(*) > 1"))

    def _named(self, lone: bool, mirrored: bool) -> Iterator[tuple[bytes, Path, PurePosixPath, str, str | None]]:
        """Each input with its place in the output tree."""
        query = "SELECT source, path, top, below, stamp, error FROM inputs ORDER BY rank, source"
        for source, path, top, below, stamp, error in self._tables.rows(query):
            parts = Path(os.fsdecode(top)).parts
            lead = () if lone and below else parts[len(self._common or ()) :] if mirrored else parts[-1:]
            name = PurePosixPath(*(part.removesuffix(":\\").strip("/") for part in lead), os.fsdecode(below))
            yield source, Path(os.fsdecode(path)), name, stamp, error

    def _name_all(self, lone: bool, mirrored: bool) -> None:
        use = "INSERT INTO stems VALUES (?, 1) ON CONFLICT (stem) DO UPDATE SET uses = uses + 1"
        if self._outputs.labels:
            self._tables.run(use, _family(PurePosixPath(CLASSES_STEM)))
        for _, _, name, _, error in self._named(lone, mirrored):
            if error is None:
                self._tables.run(use, _family(name))
        for source, path, name, stamp, error in self._named(lone, mirrored):
            names = map(os.fsencode, (str(path), *(("", "") if error else self._output_names(path, name))))
            self._tables.run("INSERT INTO items VALUES (?,?,?,?,?,?)", source, *names, stamp, error)

    def _output_names(self, path: Path, name: PurePosixPath) -> tuple[str, str]:
        """Where a.jpg lies beside a.png, the stem of each is its whole name."""
        shared = self._tables.row("SELECT 1 FROM stems WHERE stem = ? AND uses > 1", _family(name))
        bare = str(name).removesuffix(name.suffix)
        stem = str(name) if shared else bare
        is_video = name.suffix.lower() in VIDEO_SUFFIXES
        if name.suffix.lower() in ({".mp4"} if is_video else WRITABLE_SUFFIXES):
            picture, suffix = bare, name.suffix
        else:
            picture, suffix = stem, ".mp4" if is_video else ".jpg"
        if self._pictures and (self._pictures / name).parent == path.parent:
            picture += BESIDE_INPUT
        picture = self._outputs.picture_name or self._claim(picture, suffix) + suffix
        return self._claim(str(name) if is_video else stem, ".txt"), picture

    def _claim(self, stem: str, suffix: str) -> str:
        """`stem`, numbered if need be. Case is ignored, as many disks ignore it."""
        choices = chain([stem], (f"{stem}~{number}" for number in count(2)))
        claim = "INSERT OR IGNORE INTO claimed VALUES (?)"
        return next(choice for choice in choices if self._tables.run(claim, _folded(choice + suffix)))

    def _check_exact_name(self, name: str) -> None:
        if self.total > 1:
            raise UsageError(f"--output {name} is one file, but there are {self.total:,} inputs; give a folder")
        for item in self:
            suffixes = {".mp4"} if item.is_video else WRITABLE_SUFFIXES
            if not item.error and Path(name).suffix.lower() not in suffixes:
                raise UsageError(f"--output {name}: for {item.source} it must end in {', '.join(sorted(suffixes))}")


def _inode(status: os.stat_result) -> str:
    return f"{status.st_dev} {status.st_ino}"


def _folded(name: str) -> bytes:
    return os.fsencode(name.casefold())


def _family(name: PurePosixPath) -> bytes:
    """Equal for the inputs whose outputs would have one name. A photo and its video clip do not clash."""
    return _folded(f"{name.suffix.lower() in VIDEO_SUFFIXES} {str(name).removesuffix(name.suffix)}")
