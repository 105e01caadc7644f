"""The `detect` command. Its first word picks a sub-command; anything else is a source."""

import functools
import io
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import typer

from detector.cli.console import say
from detector.errors import DetectError, UsageError

# Each is a function in the file of the same name, imported only when it is called.
_COMMANDS = {"train": "train", "eval": "evaluate", "info": "info"}
_OTHER_COMMANDS = """\b
Other commands, each with its own --help:
  detect train DATA --output FILE.npz   Teach it your own object.
  detect eval DATA --model MODEL        Measure a model on labelled photos.
  detect info MODEL                     Describe a model.
"""


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    command = words.pop(0) if words[0] in _COMMANDS else None
    name = _COMMANDS[command] if command else "run"
    function = getattr(import_module(f"detector.cli.{name}"), name)
    # Plain help: Rich's takes longer to import than all the rest, and would read brackets in a name as markup.
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
    app.command(epilog=None if command else _OTHER_COMMANDS, context_settings=settings)(_with_exit_status(function))
    app(words, prog_name=f"detect {command}" if command else "detect")


def _with_exit_status(function: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(function)
    def guarded(**options: Any) -> None:
        try:
            function(**options)
        except DetectError as error:
            say(f"detect: {error}")
            sys.exit(2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:  # as in `detect … | head`
            sys.exit(141)

    return guarded
