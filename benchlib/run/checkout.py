"""Making a revision's checkout and building it, all or nothing, and giving it the user's untracked files."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchlib.core.contracts import Failure
from benchlib.core.settings import UNSHARED, WORKING_TREE, WRITABLE, digest
from benchlib.core.tasks import Launcher, Outcome, Task
from benchlib.run.private_writes import COPY, OVERLAY, best_method
from benchlib.run.processes.isolation import remove
from benchlib.run.processes.launcher import execute
from benchlib.store.checkouts import MOST_COPIED_FILES, Checkout, Receipt, Sharing, has_room_for, holds_output, stamps
from benchlib.store.files import Hashes, hash_file, mark_as_output, remove_tree, write_text
from benchlib.store.git import LOCATING_VARIABLES, SUBMODULE, Repository, Revision, git, is_environment
from benchlib.store.paths import Store
from benchlib.store.records import announce
from benchlib.store.typed import read_if_whole, write_typed

_EDITED = "the working tree was edited during the run; run again to measure the new code"
_MOST_COPIED_BYTES = 100 << 20
_POINTER = re.compile(rb"version https://\S+/spec/v1\n(ext-.+\n)*oid sha256:([0-9a-f]{64})\nsize (\d+)\n")
_LONGEST_POINTER = 1024
_NAMES_AT_ONCE = 500
# A filter runs where the user's own git runs it, since its program and its key may be untracked files there.
_AT_HOME = f'cd "$BENCHLIB_REPOSITORY" || exit; unset {" ".join(LOCATING_VARIABLES)}; '
# git-lfs would fetch what it lacks, so its files stay pointers here.
_WITHOUT_LFS = ("filter.lfs.process=", "filter.lfs.smudge=", "filter.lfs.clean=", "filter.lfs.required=false")


def make_ready(checkout: Checkout, store: Store) -> str | None:
    """Gives the reason if it cannot be."""
    try:
        receipt = checkout.receipt() or _make(checkout, store)
        _share(checkout, set(receipt.folders))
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
    _prepare_listed(checkout)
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
        _write_files(repository, folder)
    _fill_large_files(revision, folder, unshared)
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


def _write_files(repository: Repository, folder: Path) -> None:
    """Those of the index in `folder`, as the user's repository would: through its filters, and with no network."""
    settings = dict(entry.partition("\n")[::2] for entry in git(repository.root, "config", "--list", "-z").split("\0"))
    options = []
    for key, command in settings.items():
        if command and (found := re.fullmatch(r"(filter\..+)\.(smudge|process)", key)):
            # git would only warn of a filter that fails, and write the file as it is stored.
            options += [f"{key}={_AT_HOME}{command}", f"{found[1]}.required=true"]
    run = partial(_in_users_repository, repository, folder, [*options, *_WITHOUT_LFS])
    is_partial = any(key.endswith(".promisor") for key in settings)
    fix = "clone without --filter" if is_partial else "see that `git checkout` works in your repository"
    for chunk in _chunks(run("ls-files", "-z", "--", ":(attr:!filter)")):
        try:
            run("checkout-index", "--force", "--index", "--", *chunk)
        except Failure as failure:
            raise Failure(f"{failure}; {fix}") from None
    for chunk in _chunks(run("ls-files", "-z", "--", ":(exclude,attr:!filter)")):
        try:
            run("checkout-index", "--force", "--", *chunk)
        except Failure:  # git's words quote the filter's command, which may hold a password
            lost = next((name for name in chunk if not os.path.lexists(folder / name)), chunk[0])
            raise Failure(f"git could not write {lost} through its filter; {fix}") from None
        # The checkout's own git lacks the filter, and would take them for edited.
        git(folder, "update-index", "--assume-unchanged", "--", *chunk)


def _fill_large_files(revision: Revision, folder: Path, unshared: Sequence[Path]) -> None:
    """Replaces the pointers of Git LFS. The working tree may have some too, after a clone that skipped them."""
    repository = revision.repository
    names = _in_users_repository(repository, folder, [], "ls-files", "-z", "--", ":(attr:filter=lfs)").split("\0")[:-1]
    storage = git(repository.root, "config", "--default=lfs", "lfs.storage")
    objects = repository.own_file("objects").resolve().parent / storage / "objects"
    for path in (folder / name for name in names):
        is_small = path.is_file() and not path.is_symlink() and path.stat().st_size < _LONGEST_POINTER
        if any(map(path.is_relative_to, unshared)):
            path.unlink(missing_ok=True)
        elif pointer := is_small and _POINTER.fullmatch(path.read_bytes()):
            extension, name = pointer[1], pointer[2].decode()
            stored = objects / name[:2] / name[2:4] / name
            if extension:
                raise Failure(f"{path.relative_to(folder)} needs an extension of Git LFS; list it under `{UNSHARED}`")
            if not (stored.is_file() and stored.stat().st_size == int(pointer[3])):
                raise Failure(
                    f"Git LFS has not fetched {path.relative_to(folder)} as it is in {revision.commit[:7]}; run "
                    f"`git lfs fetch origin {revision.commit}` in {repository.root}, or list it under `{UNSHARED}`"
                )
            shutil.copyfile(stored, path)


def _in_users_repository(repository: Repository, folder: Path, options: list[str], *words: str) -> str:
    """With the checkout's index and files, so that nothing of the user's is written."""
    own = git(repository.root, "rev-parse", "--absolute-git-dir")
    places = {"GIT_DIR": own, "GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": str(folder / ".git" / "index")}
    places["BENCHLIB_REPOSITORY"] = str(repository.root)
    return git(folder, *words, options=[*options, "core.splitIndex=false", "core.sparseCheckout=false"], places=places)


def _chunks(listing: str) -> Iterator[list[str]]:
    names = listing.split("\0")[:-1]
    return (names[start : start + _NAMES_AT_ONCE] for start in range(0, len(names), _NAMES_AT_ONCE))


def _prepare_listed(checkout: Checkout) -> None:
    """Before the build. The folders above a listed path are the checkout's own, so that it can differ from the rest."""
    for name in (*checkout.unshared, *checkout.writable):
        if has_room_for(checkout.root, name):
            (checkout.root / name).parent.mkdir(parents=True, exist_ok=True)
    _link_writable(checkout)
    Sharing(str(checkout.revision.repository.root), checkout.writable).save(checkout.root)


def _share(checkout: Checkout, folders: set[str]) -> None:
    """After the build, which would take the user's own binaries to be up to date. Raises Failure."""
    repository, root = checkout.revision.repository, checkout.root
    sharing = Sharing.of(root) or Sharing(str(repository.root), checkout.writable)
    _link_writable(checkout)
    for name in (outdated := sharing.outdated(root)):
        if has_room_for(root, name):
            remove(root / name)
    missing = list(checkout.missing(untracked := list(repository.untracked()), folders))
    copies = [] if best_method() == OVERLAY else _small(missing, repository.root)
    links = [name for name in missing if name not in copies]
    if links and best_method() == COPY:
        raise Failure(
            f"this system allows neither an overlay nor Landlock to guard {', '.join(links)}, which cannot be copied; "
            f"list what the benchmark needs under `{WRITABLE}`, where its writes reach your files, and the rest "
            f"under `{UNSHARED}`"
        )
    # First, so that a copy which a kill has cut short counts as outdated.
    sharing.links = [name for name in sharing.links if name not in outdated] + links
    sharing.copies = [name for name in sharing.copies if name not in outdated] + copies
    sharing.save(root)
    for name in untracked:  # a program may count on the folder `results`, whatever it holds
        if holds_output(repository.root / name) and has_room_for(root, name) and not os.path.lexists(root / name):
            (root / name).mkdir(parents=True)
    for name in missing:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name in links:
        (root / name).symlink_to(repository.root / name)
    for name in copies:
        for inner, stamp in (stamps(repository.root / name) or {}).items():
            source, target = repository.root / name / inner, root / name / inner
            shutil.copy2(source, target) if stamp else target.mkdir()


def _link_writable(checkout: Checkout) -> None:
    for name in checkout.unlinked_writable():
        theirs, ours = checkout.revision.repository.root / name, checkout.root / name
        if not theirs.exists():
            theirs.resolve().mkdir(parents=True)
        if has_room_for(checkout.root, name):
            remove(ours)
            ours.parent.mkdir(parents=True, exist_ok=True)
            ours.symlink_to(theirs)


def _small(names: list[str], folder: Path) -> list[str]:
    """As many as fit, the smallest first. An environment's programs would still lead to the original."""
    found = {name: stamps(folder / name) for name in names if not is_environment(folder / name)}
    whole = {name: files for name, files in found.items() if files is not None}
    sizes = {name: sum(stamp[0] for stamp in files.values() if stamp) for name, files in whole.items()}
    chosen, size, count = [], 0, 0
    for name in sorted(sizes, key=sizes.__getitem__):
        if size + sizes[name] <= _MOST_COPIED_BYTES and count + len(whole[name]) <= MOST_COPIED_FILES:
            chosen.append(name)
            size, count = size + sizes[name], count + len(whole[name])
    return chosen
