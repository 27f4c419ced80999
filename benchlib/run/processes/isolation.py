"""The view of the user's files that a task in a checkout gets. Any other task sees them as they are."""

import os
import re
import shutil
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain, islice, zip_longest
from pathlib import Path

from benchlib.components.command_line import cwd_of
from benchlib.core.contracts import Failure
from benchlib.core.settings import METHOD_VARIABLE, UNSHARED, WRITABLE, environment
from benchlib.core.tasks import Task
from benchlib.run.private_writes import COPY, LANDLOCK, OVERLAY, View, best_method, private_view, upper
from benchlib.store.checkouts import NEVER_SHARED, Sharing
from benchlib.store.files import OUTPUT_MARKER, remove_tree
from benchlib.store.git import is_environment
from benchlib.store.ownership import written_by_benchlib
from benchlib.store.paths import Store

# The look at what can be reached from a checkout is bounded, since a dataset may have millions of files.
_MOST_IN_FOLDER, _MOST_ENTRIES, _MOST_SAMPLED = 2_000, 50_000, 500
_DENIED = re.compile(r"Permission denied|Read-only file system|Value too large for defined|Invalid cross-device link")
_SYSTEM_FOLDER = re.compile(r"proc|sys|dev|run|boot|etc|usr|var|s?bin|lib(32|64|x32)?|snap|nix|lost\+found|\..*")
_KERNEL_FOLDER = re.compile(r"proc|sys|dev")
_COMPILER_CACHE = "TORCHINDUCTOR_CACHE_DIR"
_NO_OWN_VIEW = "only an overlay can give each fork a view of its own"
_WORK_IN_A_COPY = "work in a copy of your folder, have the script write only there, and set `private_writes` to false"


@contextmanager
def isolated(task: Task, scratch: Path, is_for_forks: bool = False) -> Iterator[View]:
    """Raises Failure."""
    if task.private_writes and not (task.broken or task.unsupported):
        if best_method() == OVERLAY or not task.checkout:
            with _wholly_private(task, scratch.resolve(), is_for_forks) as view:
                yield view
            return
        if is_for_forks:
            raise Failure(_NO_OWN_VIEW)
    if task.hidden and not task.checkout:  # a probe for caches, which is run only where there are overlays
        root = root_of(task)
        hidden = [(root / name).resolve() for name in task.hidden]
        with private_view([root, *_link_targets(root)], [], scratch.resolve(), hidden) as view:
            yield view
        return
    if not task.checkout or task.broken or task.unsupported:
        yield View()
        return
    root, scratch, sharing = Path(task.checkout), scratch.resolve(), sharing_of(task)
    if sharing.links and best_method() == COPY:
        fix = f"set {METHOD_VARIABLE}={COPY} where you start benchlib"
        raise Failure(f"this machine allows neither an overlay nor Landlock to guard {sharing.links[0]}; {fix}")
    own = [root, *((Path(sharing.repository) / name).resolve() for name in sharing.writable)]
    if task.hidden and best_method() == OVERLAY:  # it must leave no trace; without an overlay, `root` is a copy
        own = []
    protected = [path for path in (root, *_link_targets(root)) if not any(map(path.is_relative_to, own))]
    protected.append(Path(sharing.repository))
    if is_for_forks and best_method() == LANDLOCK and any(scratch.parent in path.parents for path in protected):
        raise Failure("Landlock would keep its forks out of their temporary folders, which lie beside your files")
    writable = [*own, *harness_folders(task), *([scratch.parent] if is_for_forks else [])]
    writable += [Path(task.kept).parent] if task.kept else []
    hidden = [Path(os.path.realpath(root / name)) for name in task.hidden]
    if task.settings.get("cache") == "cold":
        os.sync()  # through an overlay, a trial cannot flush a file that was just written, and so cannot evict it
    _restore_bytecode(root, scratch)
    with private_view(protected, writable, scratch, hidden) as view:
        try:
            yield view
        finally:
            _keep_bytecode(root, scratch)


@contextmanager
def _wholly_private(task: Task, scratch: Path, is_for_forks: bool) -> Iterator[View]:
    """A training script's checkpoints may go anywhere, and no trial must resume from those of another."""
    if is_for_forks and best_method() != OVERLAY:
        raise Failure(_NO_OWN_VIEW)
    if is_for_forks:
        yield View()
        return
    if best_method() == COPY:
        raise Failure(f"this machine allows neither an overlay nor Landlock to guard your files; {_WORK_IN_A_COPY}")
    root, sharing = root_of(task), sharing_of(task)
    places = {root, (task.folder / cwd_of(task.settings)).resolve(), Path.home().resolve(), *_link_targets(root)}
    places |= {(task.folder / name).resolve().parent for name in task.pinned}
    # The system's folders are too full of mounts for an overlay, so the seal makes them read-only.
    is_overlay = best_method() == OVERLAY
    left_out = _SYSTEM_FOLDER if is_overlay else _KERNEL_FOLDER
    tops = [Path("/var/tmp"), *(path for path in Path("/").iterdir() if not left_out.fullmatch(path.name))]
    folders = {path for path in (*tops, *places) if os.path.isdir(path) and not path.is_symlink() and path.name}
    protected = [part for folder in folders for part in (_parts_to_cover(folder, places) if is_overlay else [folder])]
    protected += [Path("/dev/shm").resolve()] * (is_overlay and os.path.isdir("/dev/shm"))
    writable = [(Path(sharing.repository) / name).resolve() for name in sharing.writable]
    # A compiler's cache that the spec names is meant to last.
    writable += [Path(cache).resolve() for cache in [environment(task.settings).get(_COMPILER_CACHE)] if cache]
    hidden = [Path(os.path.realpath(root / name)) for name in task.hidden]
    with private_view(protected, [] if hidden else writable, scratch, hidden, is_sealed=True) as view:
        yield view


def _parts_to_cover(folder: Path, places: set[Path]) -> Iterator[Path]:
    """Without root, an overlay allows no write below another user's folder, so it starts further down."""
    leads_on = {place.parts[len(folder.parts)] for place in places if folder in place.parents}
    if folder in places or not leads_on or os.geteuid() in (0, folder.stat().st_uid):
        yield folder
        return
    for entry in (folder / name for name in leads_on):
        yield from _parts_to_cover(entry, places) if os.path.isdir(entry) else ()
    with suppress(OSError), os.scandir(folder) as entries:
        for found in islice(entries, _MOST_IN_FOLDER):
            with suppress(OSError):
                is_own = found.is_dir(follow_symlinks=False) and found.stat().st_uid == os.geteuid()
                # Scratch folders come and go.
                yield from [Path(found)] if is_own and not found.name.startswith("benchlib") else ()


def root_of(task: Task) -> Path:
    return Path(task.checkout) if task.checkout else task.folder.resolve()


def sharing_of(task: Task) -> Sharing:
    """Rivals without checkouts share all of the spec's folder."""
    if not task.checkout:
        return Sharing(task.spec_folder, [], os.listdir(task.folder))
    if not (sharing := Sharing.of(Path(task.checkout))):
        raise Failure(f"the checkout {task.checkout} was removed or damaged during the run; run again")
    return sharing


def harness_folders(task: Task) -> list[Path]:
    """benchlib's own folders that a task writes to, or whose reading is measured."""
    if not task.checkout:
        return []
    results = Path(task.checkout).parents[1]
    store = Store(results.parent, results.name)
    data = {Path(path) for path in (task.data, task.held_out, task.spool) if path}
    # All converted data, so that one fork server can serve every format.
    others = filter(written_by_benchlib, store.data.resolve().glob("*/")) if data else ()
    return sorted({store.state.resolve(), *data, *others})


def remove(path: Path) -> None:
    """A link goes, and what it leads to stays."""
    remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def with_fix(reason: str, task: Task) -> str:
    """For a task that failed."""
    if task.private_writes and not task.checkout and _DENIED.search(reason):
        return f"{reason} (if benchlib has denied that write, {_WORK_IN_A_COPY})"
    if not (task.checkout and _DENIED.search(reason)) or best_method() == COPY:
        return reason
    return f"{reason} (if that is a write to your own files, list them under `{UNSHARED}` or `{WRITABLE}`)"


def _bytecode(root: Path) -> Path:
    """Without it, each trial would compile again the libraries that an environment has not compiled yet."""
    return root / ".git" / "bytecode"


def _restore_bytecode(root: Path, scratch: Path) -> None:
    if best_method() == OVERLAY:
        with suppress(OSError):  # there is none yet
            shutil.copytree(_bytecode(root), upper(scratch), dirs_exist_ok=True)


def _keep_bytecode(root: Path, scratch: Path) -> None:
    for folder, _, names in os.walk(upper(scratch)):
        place = Path(folder).relative_to(upper(scratch))
        for name in names if place.name == "__pycache__" and "site-packages" in place.parts else ():
            made, kept = Path(folder, name), _bytecode(root) / place / name
            with suppress(OSError):
                if made.is_file() and not (kept.exists() and kept.stat().st_mtime_ns == made.stat().st_mtime_ns):
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(made, draft := kept.with_suffix(f".{os.getpid()}"))
                    draft.replace(kept)


@cache
def _link_targets(root: Path) -> set[Path]:
    """The folders that its links lead to or into, or just the file where that folder holds far more."""
    found = set()
    for target in (Path(os.path.realpath(entry)) for _, entry in _entries(root, [""]) if entry.is_symlink()):
        if not target.is_relative_to(root):
            places = [target] if os.path.isdir(target) else [target.parent, target]
            found |= set(islice((place for place in places if _can_be_covered(place, root)), 1))
    return found


def sample_of_shared(root: Path, sharing: Sharing, is_wanted: Callable[[str], bool]) -> list[str]:
    """Names of untracked files, of every sort. A cache is younger than what it was made from, so those come first."""
    shared, sorts = [*sharing.links, *sharing.copies, *sharing.writable], defaultdict(list)
    inner = (name for name, _ in _entries(root, [name for name in shared if os.path.isdir(root / name)]))
    for name in filter(is_wanted, chain(shared, inner)):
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
