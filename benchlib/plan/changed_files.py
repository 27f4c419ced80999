"""The files that differ between rivals' checkouts. Trials note which copies they read, and a gate asks about that."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchlib.store.files import Hashes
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
    tracked = [dict(_tracked_in(checkout)) for checkout in trees]
    files = [dict(_files_in(checkout)) | known for checkout, known in zip(trees, tracked, strict=True)]
    shared = set.intersection(*map(set, files))
    one_sided = {*_code_beside(shared, files), *(name for paths in tracked for name in paths)} - shared
    one_sided -= {name for paths in files for name, path in paths.items() if path in scripts}
    differing = [
        name
        for name in sorted(shared | one_sided)
        if not any(paths.get(name) == spec for paths in files)
        and (name in one_sided or _differ(hashes, [paths[name] for paths in files]))
    ]
    places = [*files, {name: spec.parent / name for name in differing if (spec.parent / name).is_file()}]
    copies = {
        name: {str(paths[name]): hashes.of(paths[name]) for paths in places if name in paths} for name in differing
    }
    # A script that misses a file reads nothing, so only its text shows that it wants one.
    text = b"".join(script.read_bytes() for script in scripts if _CODE.fullmatch(script.name))
    expected = [
        name
        for name in differing
        if (_CODE.fullmatch(name) and not NEVER_MEASURED.fullmatch(name))
        or (name in one_sided and os.fsencode(os.path.basename(name)) in text)
    ]
    owns = ({name: copies[name][str(paths[name])] for name in differing if name in paths} for paths in files)
    return [Side(own, copies, [name for name in expected if name in own]) for own in owns]


def _differ(hashes: Hashes, copies: Sequence[Path]) -> bool:
    is_one_file = all(copy.samefile(copies[0]) for copy in copies)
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
            paths = (root / entry for entry in os.fsdecode(listing).split("\0"))
            yield from ((os.path.normpath(name / path.relative_to(root)), path) for path in paths if path.is_file())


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
