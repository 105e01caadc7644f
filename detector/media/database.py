"""Tables on disk, for the lists that must outlive a run or outgrow its memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detector.errors import OutputError


class Database:
    """An SQLite file that survives `kill -9`, may be shared by runs, and fails with one line."""

    def __init__(self, path: Path | None, *schema: str) -> None:
        """With no `path` it is private and temporary, and spills to disk as it grows."""
        self._name = path or "the temporary folder"
        with self._explained():
            self._connection = sqlite3.connect(path or "", timeout=60, isolation_level=None, check_same_thread=False)
        # A small cache keeps memory flat. The write-ahead log is avoided: network drives cannot hold one.
        for statement in ("PRAGMA synchronous=OFF", "PRAGMA journal_mode=PERSIST", "PRAGMA cache_size=-512", *schema):
            self.run(statement)

    def run(self, statement: str, *values: object) -> int:
        """Returns how many rows it changed."""
        with self._explained():
            return self._connection.execute(statement, values).rowcount

    def rows(self, query: str, *values: object) -> Iterator[tuple]:
        with self._explained():
            cursor = self._connection.execute(query, values)
            while batch := cursor.fetchmany(64):
                yield from batch

    def row(self, query: str, *values: object) -> tuple | None:
        with self._explained():
            return self._connection.execute(query, values).fetchone()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, while other runs wait."""
        with self._explained(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            damaged = getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB")
            raise OutputError(f"{self._name}: {error}{'; delete it' if damaged else ''}") from error
