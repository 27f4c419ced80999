"""The user's own files, which belong together by their names."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from benchlib.core.options import TEXT, Option, list_of
from benchlib.core.settings import Settings
from benchlib.ml.datasets._named_files import DECODING, SORTS, Mistake, NamedFiles, Row, and_more
from benchlib.ml.datasets.imagefolder import class_of
from benchlib.store.inputs import locate, walk


class Stems(NamedFiles):
    summary = "Your own images with masks, audio, video or other files. Those that share a stem are a sample."
    options: ClassVar = {
        "path": Option(TEXT, "The folder.", required=True, is_path=True),
        "files": Option(list_of(TEXT, at_least=1), "Its subfolders, or the endings of the names.", required=True),
        **DECODING,
    }

    def root(self, options: Settings, folder: Path) -> Path:
        return locate(options["path"], folder)

    def rows(self, options: Settings, folder: Path) -> list[Row]:
        columns = _columns(root := self.root(options, folder), options)[0]
        if empty := [name for name in columns if not columns[name]]:
            raise Mistake("files", f"no file in {root} lies in a subfolder `{empty[0]}` or ends so; correct `files`")
        stems = sorted(set().union(*columns.values()))
        if gaps := [(stem, name) for stem in stems for name in columns if stem not in columns[name]]:
            stem, name = gaps[0]
            lone = next(column[stem] for column in columns.values() if stem in column)
            more = and_more(len(gaps), "missing")
            fix = "add that, or remove this file"
            if all(any(stem not in column for column in columns.values()) for stem in stems):
                fix = "partners share a name and a folder, unless `files` lists their subfolders, as [images, masks]"
            raise Mistake("path", f"{root / lone} has no partner in `{name}`{more}; {fix}")
        return [Row(f"stem {stem}", [column[stem] for column in columns.values()], class_of(stem)) for stem in stems]

    def likely_mistakes(self, options: Settings, folder: Path) -> Iterator[str]:
        if others := _columns(self.root(options, folder), options)[1]:
            yield f"left out {others[0]}{and_more(len(others), 'files')}, which `files` does not ask for"


def _columns(root: Path, options: Settings) -> tuple[dict[str, dict[str, str]], list[str]]:
    """For each name in `files`, the paths by their stems; and the paths that belong to none."""
    if not root.is_dir():
        raise Mistake("path", f"there is no folder {root}; write its path relative to the spec file")
    columns, others = {name: dict[str, str]() for name in options["files"]}, []
    subfolders = {name for name in columns if (root / name).is_dir()}
    # `a_mask.png` ends in `.png` too.
    names = sorted(columns, key=len, reverse=True)
    for path in (str(file.relative_to(root)) for file in walk(root)):
        stems = (
            (name, _in_subfolder(path, name, options) if name in subfolders else _before_ending(path, name))
            for name in names
        )
        name, stem = next((pair for pair in stems if pair[1]), ("", ""))
        if not stem:
            others.append(path)
        elif (twin := columns[name].setdefault(stem, path)) != path:
            raise Mistake("path", f"{twin} and {path} in {root} have the same stem; remove or rename one")
    return columns, others


def _in_subfolder(path: str, name: str, options: Settings) -> str:
    prefix, (stem, suffix) = f"{os.path.normpath(name)}/", os.path.splitext(path)
    # Such as Thumbs.db, which only the user's own function could be meant to read.
    is_readable = options["decode"] or suffix.lower() in SORTS
    return stem.removeprefix(prefix) if path.startswith(prefix) and is_readable else ""


def _before_ending(path: str, ending: str) -> str:
    """`wav` is a suffix, and `mask.png` is the ending of `a.mask.png`, `a_mask.png` and `a-mask.png`."""
    ending = ending.lstrip("*._-")
    marks = "._-" if "." in ending else "."
    return path[: -len(ending) - 1] if path.lower().endswith(tuple(mark + ending.lower() for mark in marks)) else ""


COMPONENT = Stems()
