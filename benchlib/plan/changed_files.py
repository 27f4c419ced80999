"""The files that differ between rivals' checkouts. Trials note which copies they read, and a gate asks about that."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchlib.store.hashes import Hashes
from benchlib.store.inputs import walk

_CODE = re.compile(r".*\.(py|pyx|so|sh|c|cc|cpp|cu|cuh|h|hpp|rs|go|java|js|ts|jl|lua|pl|r|rb)", re.IGNORECASE)
NEVER_MEASURED = re.compile(r"(.*/)?((docs?|tests?|\.\w+)/.*|test_[^/]*|conftest\.py)")

# Folders or files, each with the name that it goes by within a checkout.
Trees = tuple[tuple[str, Path], ...]


@dataclass
class Side:
    """One rival's view of the files that differ, by their names within a checkout."""

    # The content of its own copy, where it has one.
    own: dict[str, str]
    # All copies that it might read, with their content by path.
    copies: dict[str, dict[str, str]]
    # Those of its own that a trial is expected to read.
    expected: list[str]


def sides_of(hashes: Hashes, trees: tuple[Trees, ...], spec: Path, scripts: frozenset[Path]) -> list[Side]:
    """`scripts` are the files that the commands name. One that only one side has is meant for both."""
    tracked = [dict(_tracked_in(each)) for each in trees]
    files = [dict(_files_in(each)) | known for each, known in zip(trees, tracked, strict=True)]
    shared = set.intersection(*map(set, files))
    one_sided = {*_code_beside(shared, files), *(name for each in tracked for name in each)} - shared
    one_sided -= {name for each in files for name, path in each.items() if path in scripts}
    differing = [
        name
        for name in sorted(shared | one_sided)
        if not any(each.get(name) == spec for each in files)
        and (name in one_sided or _differ(hashes, [each[name] for each in files]))
    ]
    places = [*files, {name: spec.parent / name for name in differing if (spec.parent / name).is_file()}]
    copies = {name: {str(each[name]): hashes.of(each[name]) for each in places if name in each} for name in differing}
    # A script that misses a file reads nothing, so only its text shows that it wants one.
    text = b"".join(each.read_bytes() for each in scripts if _CODE.fullmatch(each.name))
    expected = [
        name
        for name in differing
        if (_CODE.fullmatch(name) and not NEVER_MEASURED.fullmatch(name))
        or (name in one_sided and os.fsencode(os.path.basename(name)) in text)
    ]
    owns = ({name: copies[name][str(each[name])] for name in differing if name in each} for each in files)
    return [Side(own, copies, [name for name in expected if name in own]) for own in owns]


def _differ(hashes: Hashes, copies: Sequence[Path]) -> bool:
    is_one_file = all(each.samefile(copies[0]) for each in copies)
    return not is_one_file and len(set(map(hashes.of, copies))) > 1


def _files_in(trees: Trees) -> Iterator[tuple[str, Path]]:
    for name, root in trees:
        for path in walk(root) if root.is_dir() else [root]:
            yield os.path.normpath(name / path.relative_to(root)), path


def _tracked_in(trees: Trees) -> Iterator[tuple[str, Path]]:
    """Git knows which hidden or one-sided files belong to a change, and which are data that both sides share."""
    for name, root in trees:
        with suppress(OSError):  # there is no git, or this is no folder
            listing = subprocess.run(["git", "ls-files", "-z"], cwd=root, capture_output=True).stdout
            paths = (root / each for each in os.fsdecode(listing).split("\0"))
            yield from ((os.path.normpath(name / each.relative_to(root)), each) for each in paths if each.is_file())


def _code_beside(shared: set[str], files: list[dict[str, Path]]) -> Iterator[str]:
    """Code in a folder that all sides have, or in a package there. Elsewhere it is a build or an environment."""
    folders = set(map(os.path.dirname, shared))
    for names in files:
        for name in filter(_CODE.fullmatch, names):
            folder = os.path.dirname(name)
            while folder and folder not in folders and f"{folder}/__init__.py" in names:
                folder = os.path.dirname(folder)
            if folder in folders or not shared:
                yield name
