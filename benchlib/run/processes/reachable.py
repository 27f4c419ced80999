"""A bounded look at what can be reached from a checkout: where its links lead, and a sample of the user's data."""

import os
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice, zip_longest
from pathlib import Path

from benchlib.store.checkouts import NEVER_SHARED, Sharing
from benchlib.store.files import OUTPUT_MARKER
from benchlib.store.git import is_environment

# A dataset may have millions of files.
_MOST_IN_FOLDER, _MOST_ENTRIES, _MOST_SAMPLED = 2_000, 50_000, 500


@cache
def link_targets(root: Path) -> set[Path]:
    """The folders that its links lead to or into, or just the file where that folder holds far more."""
    found = set()
    for target in (Path(os.path.realpath(entry)) for _, entry in _entries(root, [""]) if entry.is_symlink()):
        if not target.is_relative_to(root):
            places = [target] if os.path.isdir(target) else [target.parent, target]
            found |= set(islice((place for place in places if _can_be_covered(place, root)), 1))
    return found


def sample_of_shared(root: Path, sharing: Sharing) -> list[str]:
    """Names of untracked files, of every sort. A cache is younger than what it was made from, so those come first."""
    shared, sorts = [*sharing.links, *sharing.copies, *sharing.writable], defaultdict(list)
    inner = (name for name, _ in _entries(root, [name for name in shared if os.path.isdir(root / name)]))
    for name in chain(shared, inner):
        if os.path.isfile(root / name) and os.access(root / name, os.R_OK):
            sorts[sort_of(name)].append(((root / name).stat().st_mtime_ns, name))
    ranked = sorted((sorted(files, reverse=True) for files in sorts.values()), reverse=True)
    return [name for _, name in islice(filter(None, chain(*zip_longest(*ranked))), _MOST_SAMPLED)]


def sort_of(name: str) -> tuple[str, str]:
    """Files that are likely to have one origin: their folder, two levels deep at most, and their suffix."""
    return "/".join(Path(name).parts[:-1][:2]), Path(name).suffix if "/" in name else name


def _entries(root: Path, folders: list[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The shallowest first, through links, and without installed libraries."""
    pending, seen, left = deque(folders), set(), _MOST_ENTRIES
    while pending and left > 0:
        real = Path(os.path.realpath(root / (folder := pending.popleft())))
        is_skipped = (
            real.name in (*NEVER_SHARED, "node_modules") or is_environment(real) or os.path.exists(real / OUTPUT_MARKER)
        )
        if real in seen or (folder and (is_skipped or not _can_be_covered(real, root))):
            continue
        seen.add(real)
        with suppress(OSError), os.scandir(real) as entries:
            for entry in islice(entries, _MOST_IN_FOLDER if folder else None):
                left, name = left - 1, os.path.join(folder, entry.name)
                pending += [name] if (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()) else []
                yield name, entry


def _can_be_covered(path: Path, root: Path) -> bool:
    """Not a device, and no folder that all programs use."""
    common = (root, Path(tempfile.gettempdir()).resolve(), Path(os.path.expanduser("~")).resolve(), Path("/dev/shm"))
    is_plain = (os.path.isdir(path) or os.path.isfile(path)) and path.parts[1:2] not in (("proc",), ("sys",))
    return is_plain and not any(folder.is_relative_to(path) for folder in common)
