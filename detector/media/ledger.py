"""The list of files that we wrote into a folder, by which we tell them from everybody else's."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from detector.media.database import Database

STATE = ".detect"  # the hidden sub-folder for the ledger, the journal and unfinished files
_FILE = "ledger.sqlite"
_SCHEMA = """CREATE TABLE IF NOT EXISTS written (
    name BLOB PRIMARY KEY, size INT, digest TEXT, replaced TEXT, exposed INT) WITHOUT ROWID"""


class Ledger(Database):
    """Files are named by their path under the folder, and recognised by their content."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / STATE / _FILE, _SCHEMA)
        self._folder = folder

    @staticmethod
    def exists_in(folder: Path) -> bool:
        return os.access(folder / STATE / _FILE, os.R_OK)

    def enter(self, name: str, size: int, digest: str, replaced: str | None, exposed: bool) -> None:
        """Call before the file moves into place. Until it has, the content that it replaces is still ours."""
        upsert = """INSERT INTO written VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (name)
            DO UPDATE SET size = ?2, digest = ?3, replaced = ?4, exposed = ?5 OR (exposed AND ?4 IS NOT NULL)"""
        self.run(upsert, os.fsencode(name), size, digest, replaced, exposed)

    def cover(self, name: str) -> None:
        """Call once a blurred file has replaced one that may not have been."""
        self.run("UPDATE written SET exposed = 0 WHERE name = ? AND exposed", os.fsencode(name))

    def owns(self, name: str, digest: str) -> bool:
        return digest in (self.row("SELECT digest, replaced FROM written WHERE name = ?", os.fsencode(name)) or ())

    def digest(self, name: str) -> str | None:
        """Of what we last wrote under `name`."""
        row = self.row("SELECT digest FROM written WHERE name = ?", os.fsencode(name))
        return row[0] if row else None

    def lists(self, name: str) -> bool:
        """Whether the file is ours; quicker than `owns`, and sure enough for anything but replacing it."""
        row = self.row("SELECT size FROM written WHERE name = ?", os.fsencode(name))
        path = self._folder / name
        return bool(row and path.is_file() and (path.stat().st_size == row[0] or self.owns(name, digest_of(path))))

    def exposed(self) -> Iterator[str]:
        """Our pictures, crops and videos in which nothing is blurred."""
        names = (os.fsdecode(name) for (name,) in self.rows("SELECT name FROM written WHERE exposed"))
        return filter(self.lists, names)


def digest_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 17):
            digest.update(block)
    return digest.hexdigest()[:32]
