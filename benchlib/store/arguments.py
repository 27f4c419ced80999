"""The texts in a command's arguments and in its variables that may name a file."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchlib.core import placeholders
from benchlib.core.settings import Settings
from benchlib.store.inputs import locate

# A larger file behind an @ is data to send, not a list of arguments.
_LARGEST_LIST_BYTES = 1 << 16


def possible_files(words: Iterable[str], folder: Path) -> list[str]:
    """`--config=run.toml` names a file as much as `--config run.toml` does, and so does a line of `@args.txt`."""
    found: dict[str, None] = {}
    waiting = list(words)
    for word in waiting:
        for text in (path for path in (word, word.partition("=")[2]) if path and path not in found):
            found[text] = None
            waiting += _behind(text[1:], folder) if text.startswith("@") else []
    return list(found)


def named_in_variables(settings: Settings, folder: Path) -> list[str]:
    """A variable may hold a path, several, or options."""
    values = placeholders.environment(settings).values()
    words = (word for value in values for word in (value, *re.split(r"[\s:,]+", value)))
    return possible_files(words, folder)


def _behind(name: str, folder: Path) -> Iterator[str]:
    yield name
    if os.path.isfile(file := locate(name, folder)) and file.stat().st_size <= _LARGEST_LIST_BYTES:
        for line in file.read_text("utf-8-sig", errors="replace").replace("\0", "").splitlines():
            yield from (word.strip("'\"") for word in (line, *line.split()))
