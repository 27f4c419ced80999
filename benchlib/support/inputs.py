"""Finding the user's files from what a spec writes."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from benchlib.support.files import OUTPUT_MARKER


def walk(folder: Path) -> Iterator[Path]:
    """The files under a folder, in a fixed order, without hidden ones, caches and benchlib's own output."""
    yield from _walk(folder, {folder.resolve()})


def _walk(folder: Path, ancestors: set[Path]) -> Iterator[Path]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = Path(entry.path)
        if entry.name.startswith("."):
            continue
        if entry.is_file():
            yield path
        elif entry.is_dir() and not _is_generated(path) and path.resolve() not in ancestors:
            yield from _walk(path, ancestors | {path.resolve()})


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
