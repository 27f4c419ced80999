"""Making a revision's checkout and building it, all or nothing."""

import os
import shutil
from pathlib import Path

from benchlib.core.contracts import Failure
from benchlib.core.revisions import WORKING_TREE
from benchlib.core.settings import digest
from benchlib.core.tasks import Launcher, Outcome, Task
from benchlib.run.filters import fill_large_files, write_files
from benchlib.run.processes.launcher import execute
from benchlib.run.progress import announce
from benchlib.run.sharing import prepare_listed, share
from benchlib.store.checkouts import Checkout, Receipt, has_room_for
from benchlib.store.files import hash_file, mark_as_output, remove_tree, write_text
from benchlib.store.git import SUBMODULE, Repository, Revision, git
from benchlib.store.hashes import Hashes
from benchlib.store.paths import Store
from benchlib.store.typed import read_if_whole, write_typed

_EDITED = "the working tree was edited during the run; run again to measure the new code"


def make_ready(checkout: Checkout, store: Store) -> str | None:
    """Gives the reason if it cannot be."""
    try:
        receipt = checkout.receipt() or _make(checkout, store)
        share(checkout, set(receipt.folders))
    except Failure as failure:
        return str(failure)
    return None


def remove_outdated(wanted: list[Checkout], prefix: str, store: Store) -> None:
    """Or each edit would leave one more copy of the repository. `wanted` are this run's, of those with the prefix."""
    trees, loose_code = (
        {checkout.revision.tree for checkout in wanted},
        digest(wanted[0].revision.repository.loose_code),
    )
    knows_working_tree = any(checkout.revision.is_working_tree for checkout in wanted)
    for file in store.checkouts.glob(f"{prefix}*.json"):
        if receipt := read_if_whole(file, Receipt):
            is_edited = knows_working_tree and receipt.uncommitted and receipt.uncommitted not in trees
            if is_edited or receipt.loose_code != loose_code:
                file.unlink()
                file.with_suffix(".log").unlink(missing_ok=True)
                remove_tree(file.with_suffix(""))


def _make(checkout: Checkout, store: Store) -> Receipt:
    revision, root = checkout.revision, checkout.root
    mark_as_output(store.checkouts)
    write_text(store.checkouts / ".gitignore", "*\n")
    checkout.receipt_file.unlink(missing_ok=True)
    # The git of a killed run may still be writing to its draft.
    for leftover in [root, *store.checkouts.glob("*.draft-*")]:
        remove_tree(leftover)
    announce(store, {"doing": f"checking out {revision.title}"})
    draft = root.with_suffix(f".draft-{os.getpid()}")
    files = _check_out(revision, draft, [draft / name for name in checkout.unshared])
    _copy_loose_code(revision.repository, draft)
    draft.rename(root)
    checkout.folder.mkdir(parents=True, exist_ok=True)
    prepare_listed(checkout)
    uncommitted = revision.tree if revision.has_changes else None
    receipt = Receipt(
        files, _folders_under(root), digest(revision.repository.loose_code), uncommitted, checkout.toolchain
    )
    if checkout.build:  # in its final place, since builds remember their paths
        announce(store, {"doing": f"building {revision.title}"})
        built = execute(checkout.build, checkout.log, Hashes(store.hashes), _build)
        if built.status != "ok":
            raise Failure(f"the build failed: {built.reason} (see {checkout.log})")
    write_typed(checkout.receipt_file, receipt)
    return receipt


def _build(task: Task, launch: Launcher) -> Outcome:
    ended = launch.program(task.settings["command"], task.settings["timeout"])
    return Outcome(ended.status, ended.reason)


def _check_out(revision: Revision, folder: Path, unshared: list[Path]) -> dict[str, str]:
    """With its submodules. Gives the content of each file."""
    repository = revision.repository
    _borrow(repository, folder, is_sha1=len(revision.commit) == 40)
    git(folder, "update-ref", "--no-deref", "HEAD", revision.commit)
    git(folder, "read-tree", "HEAD")
    if revision.is_working_tree:
        listing = repository.on_disk()
        for name in (name for name, item in listing.items() if item.mode != SUBMODULE):
            _copy(repository.root / name, folder / name)
        if repository.revision(WORKING_TREE).tree != revision.tree:
            raise Failure(_EDITED)
    else:
        listing = repository.listing(revision.commit)
        write_files(repository, folder)
    fill_large_files(revision, folder, unshared)
    files = {name: item.content for name, item in listing.items() if item.mode != SUBMODULE}
    for name in listing.keys() - files.keys():
        inner = _submodule(repository, name, WORKING_TREE if revision.is_working_tree else listing[name].content)
        within = _check_out(inner, folder / name, unshared)
        files |= {f"{name}/{path}": content for path, content in within.items()}
    return files


def _submodule(repository: Repository, name: str, commit: str) -> Revision:
    inner = repository.submodule(name)
    try:
        return inner.revision(commit)
    except Failure:
        fix = f"run `git -C {name} fetch origin {commit}`"
        raise Failure(f"the submodule {name} lacks the commit that this revision needs; {fix}") from None


def _borrow(repository: Repository, folder: Path, is_sha1: bool) -> None:
    """A repository of its own that reads the user's objects, so that git in a build sees this revision and no more."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--template=", f"--object-format={'sha1' if is_sha1 else 'sha256'}")
    objects, own = repository.own_file("objects").resolve(), folder / ".git"
    (own / "objects" / "info" / "alternates").write_bytes(bytes(objects) + b"\n")
    tags = git(repository.root, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (own / "packed-refs").write_bytes(os.fsencode(f"{tags}\n" if tags else ""))
    if (shallow := objects.with_name("shallow")).exists():
        shutil.copy(shallow, own)
    if (large_files := objects.with_name("lfs")).exists():
        git(folder, "config", "lfs.storage", str(large_files))


def _copy_loose_code(repository: Repository, folder: Path) -> None:
    """Python would follow a link to a script, and import what lies beside the original."""
    for name, content in repository.loose_code.items():
        if os.path.lexists(folder / name) or not has_room_for(folder, name):
            continue
        if not os.path.isfile(repository.root / name) or hash_file(repository.root / name) != content:
            raise Failure(_EDITED)
        _copy(repository.root / name, folder / name)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target, follow_symlinks=False)


def _folders_under(root: Path) -> list[str]:
    found = []
    for folder, inner, _ in os.walk(root):
        inner[:] = (name for name in inner if name != ".git")
        found.append(os.path.relpath(folder, root))
    return found
