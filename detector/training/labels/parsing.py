"""Label files as text, JSON, YAML or XML, with one clear line when they are none."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree

import yaml

from detector.errors import DataError

MAX_BYTES = 1 << 30  # twice the labels of all of COCO

T = TypeVar("T")


def read_lines(path: Path) -> list[str]:
    return _parsed(path, "UTF-8 text", lambda content: content.decode("utf-8-sig")).splitlines()


def read_json(path: Path) -> Any:
    return _parsed(path, "JSON", json.loads)


def read_yaml(path: Path) -> Any:
    # The base loader keeps every value as text, so that a class called `no` or `007` keeps its name.
    return _parsed(path, "YAML", lambda content: yaml.load(content, yaml.BaseLoader))


def read_xml(path: Path) -> ElementTree.Element:
    return _parsed(path, "XML", ElementTree.fromstring)


def _parsed(path: Path, kind: str, parse: Callable[[bytes], T]) -> T:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path}: label files are limited to 1 GiB; split it into several")
        return parse(path.read_bytes())
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error
    except (ValueError, LookupError, RecursionError, yaml.YAMLError, ElementTree.ParseError) as error:
        cause = " ".join(str(error).split())[:160]
        raise DataError(f"{path}: not valid {kind} ({cause}); save it again as {kind}") from error
