"""Finding the user's files from what a spec writes."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchlib.core.settings import Settings, environment
from benchlib.store.files import OUTPUT_MARKER

# A larger file behind an @ is data to send, not a list of arguments.
_LARGEST_LIST_BYTES = 1 << 16


def walk(folder: Path) -> Iterator[Path]:
    """The files under a folder, in a fixed order, without hidden ones, caches and benchlib's own output."""
    return (Path(entry.path) for entry in entries(folder) if is_file(entry))


def entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    """As `walk`, and also what is neither file nor folder, such as a link that leads nowhere."""
    yield from _entries(folder, {folder.resolve()})


def is_file(entry: os.DirEntry[str]) -> bool:
    # An entry's own test raises for a link that leads in a circle.
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()


def _entries(folder: Path, ancestors: set[Path]) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if is_file(entry) or not os.path.isdir(entry):
            yield entry
        elif not _is_generated(path := Path(entry.path)) and path.resolve() not in ancestors:
            yield from _entries(path, ancestors | {path.resolve()})


def _is_generated(folder: Path) -> bool:
    return folder.name in ("__pycache__", "__MACOSX") or os.path.exists(folder / OUTPUT_MARKER)


def locate(path: str, folder: Path) -> Path:
    """A path as a spec writes it: relative to the spec's folder, or to the home folder with `~`."""
    return folder / os.path.expanduser(path)


def expand(pattern: str, folder: Path) -> dict[str, Path]:
    """The files that a file name, a folder or a glob stands for, by names that hold no location."""
    named = locate(pattern, folder)
    if os.path.exists(named):
        matches = [named]
    else:
        globbed = map(Path, sorted(glob.iglob(os.path.expanduser(pattern), root_dir=folder, recursive=True)))
        matches = [
            folder / match
            for match in globbed
            if not any(_is_generated(folder / part) for part in [match, *match.parents[:-1]])
        ]
    matches = [match for match in matches if match.is_file() or (match.is_dir() and any(walk(match)))]
    found = {}
    for number, match in enumerate(matches):
        for path in walk(match) if match.is_dir() else [match]:
            name = path.relative_to(match) if match.is_dir() else path.name
            found[f"{name}" if len(matches) == 1 else f"{name} (match {number + 1})"] = path
    return found


def named_files(text: str, folder: Path, deep: bool) -> dict[str, Path]:
    """The file that an argument or option names, if any; with `deep`, also those of a folder or a glob."""
    named = locate(text, folder)
    if os.path.isfile(named):
        return {named.name: named}
    # A folder that holds the spec is left alone, or an edit to a comment would count.
    holds_spec = os.path.isdir(named) and folder.is_relative_to(named.resolve())
    return expand(text, folder) if deep and not holds_spec else {}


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
    values = environment(settings).values()
    words = (word for value in values for word in (value, *re.split(r"[\s:,]+", value)))
    return possible_files(words, folder)


def _behind(name: str, folder: Path) -> Iterator[str]:
    yield name
    if os.path.isfile(file := locate(name, folder)) and file.stat().st_size <= _LARGEST_LIST_BYTES:
        for line in file.read_text("utf-8-sig", errors="replace").replace("\0", "").splitlines():
            yield from (word.strip("'\"") for word in (line, *line.split()))
