"""Printing. A user's text stays text: it never acts as markup or as an escape code."""

import os
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from detector.errors import OutputError

# Line breaks, escape codes, undecodable bytes, and the marks that reverse the direction of text.
_UNSAFE_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
_DIRECTION_MARKS = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"

_bars: list[Any] = []  # the Rich progress displays now on the screen


def printable(text: object) -> str:
    """`text` on one line, with whatever a terminal would act on spelled out."""
    line = str(text)
    return line if line.isprintable() else "".join(map(_spelled, line))


def out(line: object = "") -> None:
    """One line of results, on standard output."""
    if _bars and sys.stdout.isatty():
        say(line)
        return
    try:
        print(printable(line), flush=True)
    except OSError as error:
        silence(sys.stdout.fileno())  # or Python's last flush complains
        if isinstance(error, BrokenPipeError):
            raise
        raise OutputError(f"standard output: cannot write it: {str(error.strerror).lower()}") from error


def silence(descriptor: int) -> None:
    """Discard whatever is written from now on to an output that is gone or full."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def say(line: object = "") -> None:
    """One line of news or trouble, on standard error."""
    if _bars:
        _bars[-1].console.out(printable(line), highlight=False)
    else:
        print(printable(line), file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    """Such as "1 face", "1,200 faces" and "2 people"."""
    if number != 1:
        noun = "people" if noun == "person" else noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")
    return f"{number:,} {noun}"


@contextmanager
def progress(label: str, total: float | None, unit: str = "photos") -> Iterator[Callable[..., None]]:
    """A bar with rate and time left, on a terminal only. Yields `advance(steps=1)`. Bars may nest."""
    if not sys.stderr.isatty():
        yield lambda steps=1: None
        return
    outermost = not _bars
    if outermost:
        _bars.append(_display())
    display = _bars[-1]
    task = display.add_task(printable(label), total=total, unit=unit)
    try:
        display.start()
        yield lambda steps=1: display.advance(task, steps)
    finally:
        display.remove_task(task)
        if outermost:
            _bars.pop().stop()


def announce_compilation() -> None:
    """Say so, once, if Numba finds no cached kernel and starts to compile."""
    from numba.core import event

    class Announcer(event.Listener):
        announced = False

        def on_start(self, _: event.Event) -> None:
            if not self.announced:
                self.announced = True
                say("Compiling for this processor. It takes some seconds, the first time that a feature is used.")

        def on_end(self, _: event.Event) -> None:
            pass

    event.register("numba:compile", Announcer())


def _spelled(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # how Python holds a byte of a name that is not UTF-8
        return f"\\x{ord(character) - 0xDC00:02x}"
    if unicodedata.category(character) in _UNSAFE_CATEGORIES or character in _DIRECTION_MARKS:
        return character.encode("unicode_escape").decode()
    return character


def _display() -> Any:
    from rich import progress as bars
    from rich.console import Console
    from rich.text import Text

    class RateColumn(bars.ProgressColumn):
        def render(self, task: bars.Task) -> Text:
            return Text(f"{task.speed or 0:,.1f} {task.fields['unit']}/s")

    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        RateColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
