"""What is finished, so that `--resume` need not do it again."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from detector.errors import UsageError
from detector.jobs.plan import Item
from detector.media.database import Database
from detector.media.records import Record

Written = list[tuple[str, str, str]]  # the kind, name and digest of each output

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS done (key BLOB PRIMARY KEY, settings TEXT, stamp TEXT) WITHOUT ROWID",
    """CREATE TABLE IF NOT EXISTS records (key BLOB, frame INT, record TEXT, written TEXT, PRIMARY KEY (key, frame))
        WITHOUT ROWID""",
)
_SAVE_EVERY = 0.2  # seconds: the most work that a `kill -9` wastes


class Journal:
    """Inputs are known by a hash of their path, so a folder that is passed on does not tell where they were."""

    def __init__(self, path: Path, job: str, settings: str) -> None:
        """Jobs with different names share the file and nothing else."""
        self._tables = Database(path, *_SCHEMA)
        self._job, self._settings = job, hashlib.sha256(os.fsencode(settings)).hexdigest()[:16]
        self._unsaved: list[tuple] = []
        self._saved_at = 0.0

    def check_settings(self, items: Iterable[Item]) -> None:
        for item in items:
            if self._tables.row("SELECT 1 FROM done WHERE key = ? AND settings != ?", self._key(item), self._settings):
                raise UsageError(
                    f"cannot resume: {item.source} was done with another model, other settings or other outputs; "
                    "repeat the first command, or leave out --resume to start again"
                )

    def forget(self, items: Iterable[Item]) -> None:
        with self._tables.transaction():
            for key in map(self._key, items):
                self._tables.run("DELETE FROM done WHERE key = ?", key)
                self._tables.run("DELETE FROM records WHERE key = ?", key)

    def add(self, item: Item, record: Record, written: Written) -> None:
        texts = json.dumps(record | {"source": None}), json.dumps(written)
        self._unsaved.append(("REPLACE INTO records VALUES (?,?,?,?)", self._key(item), record.get("frame", 0), *texts))
        if "frame" in record:
            self._save_if_due()

    def finish(self, item: Item) -> None:
        self._unsaved.append(("REPLACE INTO done VALUES (?,?,?)", self._key(item), self._settings, _stamp(item)))
        self._save_if_due()

    def is_finished(self, item: Item) -> bool:
        return self._tables.row("SELECT stamp FROM done WHERE key = ?", self._key(item)) == (_stamp(item),)

    def entries(self, item: Item) -> Iterator[tuple[Record, Written]]:
        """Read a page at a time: an open query would lock out other runs while a long video is replayed."""
        query = "SELECT frame, record, written FROM records WHERE key = ? AND frame > ? ORDER BY frame LIMIT 256"
        frame = -1
        while page := list(self._tables.rows(query, self._key(item), frame)):
            for _, record, written in page:
                yield json.loads(record) | {"source": item.source}, json.loads(written)
            frame = page[-1][0]

    def close(self) -> None:
        try:
            self._save()
        finally:
            self._tables.close()

    def _save_if_due(self) -> None:
        if time.monotonic() - self._saved_at > _SAVE_EVERY:
            self._save()

    def _save(self) -> None:
        statements, self._unsaved, self._saved_at = self._unsaved, [], time.monotonic()
        if statements:
            with self._tables.transaction():
                for statement in statements:
                    self._tables.run(*statement)

    def _key(self, item: Item) -> bytes:
        return hashlib.sha256(os.fsencode(f"{self._job}\0{item.path}")).digest()[:16]


def _stamp(item: Item) -> str:
    return ascii((item.stamp, item.stem, item.picture))
