"""A folder that receives outputs: each appears whole, and none replaces a file that we did not write."""

import errno
import os
import shutil
import sqlite3
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Self

from detector.errors import OutputError
from detector.media.atomic import unfinished, writing
from detector.media.ledger import STATE, Ledger, digest_of

_FAULTS_OF_A_NAME = (
    errno.ENAMETOOLONG,
    errno.ENOTDIR,
    errno.EEXIST,
    errno.EINVAL,
    errno.EILSEQ,
    errno.EACCES,
    errno.EXDEV,
)


class TakenError(OutputError):
    """An output's name belongs to a file that we must keep, or cannot be used. Other outputs can still be written."""


class OutputFolder:
    """Files are written in `staging`, by any thread or machine, and then published by the thread that holds this."""

    def __init__(self, root: Path, is_input: Callable[[os.stat_result], bool] = lambda status: False) -> None:
        self.root = root
        self.staging = root.absolute() / STATE / f"run-{os.urandom(6).hex()}"
        self._is_input = is_input

    def __enter__(self) -> Self:
        with ExitStack() as stack, writing(self.root):
            self.staging.parent.mkdir(parents=True, exist_ok=True)
            self.ledger = stack.enter_context(closing(Ledger(self.root)))
            with self.ledger.transaction():  # so that no run sees another's staging before it is locked
                for leftover in self.staging.parent.glob("run-*"):
                    if not _in_use(leftover):
                        shutil.rmtree(leftover, ignore_errors=True)
                self.staging.mkdir()
                stack.callback(shutil.rmtree, self.staging, ignore_errors=True)
                stack.enter_context(closing(_lock(self.staging)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def stage(self) -> Path:
        """A new name to write an unfinished file to."""
        return unfinished(self.staging)

    def check(self, path: Path, incoming: str | None = None) -> str | None:
        """Raise TakenError unless `path` may be written. Returns the digest of the file that is there now."""
        with _naming(path):
            try:
                status = path.lstat()
            except FileNotFoundError:
                return None
            if self._is_input(status):
                raise TakenError(f"{path} is an input, so it is not replaced; choose another place for the output")
            if stat.S_ISREG(status.st_mode):
                present = digest_of(path)
                if present == incoming or self.ledger.owns(self._name(path), present):
                    return present
        raise TakenError(f"{path} is not a file that detect wrote, or was changed since; move it or write elsewhere")

    def publish(self, staged: Path, path: Path, exposed: bool = False) -> str:
        """Move `staged` to `path`, under the root, and return its digest. `exposed`: it shows unblurred pixels."""
        name = self._name(path)
        with _naming(path):
            try:
                digest = digest_of(staged)
                present = self.check(path, digest)
                if present == digest and not self.ledger.owns(name, digest):  # somebody else's, and it stays so
                    return digest
                self.ledger.enter(name, staged.stat().st_size, digest, present, exposed)
                if present is None and not path.parent.is_dir():
                    path.parent.mkdir(parents=True, exist_ok=True)
                staged.replace(path)
            finally:
                staged.unlink(missing_ok=True)
        if present and not exposed:
            self.ledger.cover(name)
        return digest

    @contextmanager
    def publishing(self, path: Path, exposed: bool = False) -> Iterator[Path]:
        """Yield a name to write to, which becomes `path` if the block succeeds."""
        staged = self.stage()
        with writing(path):
            yield staged
        self.publish(staged, path, exposed)

    def withdraw(self, path: Path) -> bool:
        """Delete `path` if it is an output of ours. Returns whether there was a file at all."""
        if not os.path.lexists(path):
            return False
        with suppress(TakenError), _naming(path):
            self.check(path)
            path.unlink()
        return True

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """As `writing`, but a fault of this one name does not end the run, as a full disk does."""
    try:
        with writing(path):
            yield
    except OutputError as error:
        if getattr(error.__cause__, "errno", None) in _FAULTS_OF_A_NAME:
            raise TakenError(error) from error
        raise


def _lock(staging: Path) -> sqlite3.Connection:
    """SQLite's lock works on every system, and dies with its process."""
    connection = sqlite3.connect(staging / "lock", timeout=0, isolation_level=None, check_same_thread=False)
    connection.execute("BEGIN EXCLUSIVE")
    return connection


def _in_use(staging: Path) -> bool:
    try:
        _lock(staging).close()
    except sqlite3.Error:
        return True
    return False
