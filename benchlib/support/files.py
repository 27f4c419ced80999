"""Reading, hashing and atomically writing files."""

import glob
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Marks folders that benchlib fills, so that they never count as anybody's input.
OUTPUT_MARKER = ".benchlib-output"


def write_text(path: Path, text: str) -> None:
    """Readers see the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    draft.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_cache(path: Path) -> Any:
    """JSON that can be made again: None where it is absent or damaged."""
    try:
        return read_json(path)
    except (OSError, ValueError):
        return None


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def mark_as_output(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OUTPUT_MARKER).touch()


def walk(folder: Path) -> Iterator[Path]:
    """The files under a folder, in a fixed order, without hidden ones, caches and benchlib's own output."""
    yield from _walk(folder, {folder.resolve()})


def _walk(folder: Path, ancestors: set[Path]) -> Iterator[Path]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = Path(entry.path)
        if entry.name.startswith(".") or entry.name in ("__pycache__", "__MACOSX"):
            continue
        if entry.is_file():
            yield path
        elif entry.is_dir() and not (path / OUTPUT_MARKER).exists() and path.resolve() not in ancestors:
            yield from _walk(path, ancestors | {path.resolve()})


def locate(path: str, folder: Path) -> Path:
    """A path as a spec writes it: relative to the spec's folder, or to the home folder with `~`."""
    return folder / os.path.expanduser(path)


def expand(pattern: str, folder: Path) -> dict[str, Path]:
    """The files that a file name, a folder or a glob stands for, by names that hold no location."""
    named = locate(pattern, folder)
    globbed = glob.iglob(os.path.expanduser(pattern), root_dir=folder, recursive=True)
    matches = [named] if named.exists() else [folder / match for match in sorted(globbed)]
    found = {}
    for number, match in enumerate(matches):
        for path in walk(match) if match.is_dir() else [match]:
            name = path.relative_to(match) if match.is_dir() else path.name
            found[f"{name}" if len(matches) == 1 else f"{name} (match {number + 1})"] = path
    return found
