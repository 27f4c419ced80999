"""Dataclasses as JSON, and back."""

import json
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from benchlib.store.files import read_json, write_json

_T = TypeVar("_T")
_hints = cache(get_type_hints)


def plain(value: object) -> Any:
    return json.loads(json.dumps(value, default=vars))


def write_typed(path: Path, value: object) -> None:
    write_json(path, plain(value))


def read_typed(path: Path, shape: type[_T]) -> _T:
    return cast(_T, typed(read_json(path), shape))


def read_if_whole(path: Path, shape: type[_T]) -> _T | None:
    with suppress(OSError, ValueError, TypeError):
        return read_typed(path, shape)
    return None


def typed(stored: Any, shape: Any) -> Any:
    """A field that the JSON lacks takes its default, and a key that the dataclass lacks is ignored."""
    if shape is Any or not isinstance(stored, list | dict):
        return stored
    if get_origin(shape) is UnionType:
        return typed(stored, get_args(shape)[0])
    if get_origin(shape) is list:
        return [typed(item, get_args(shape)[0]) for item in stored]
    if isinstance(stored, list):
        return shape(*stored)  # JSON holds a named tuple as a list.
    if isinstance(shape, type) and is_dataclass(shape):
        return shape(**{name: typed(stored[name], hint) for name, hint in _hints(shape).items() if name in stored})
    return {key: typed(item, get_args(shape)[1]) for key, item in stored.items()}
