"""Writing a commit's files as the user's own repository would, through its filters, and with no network."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchlib.core.contracts import Failure
from benchlib.core.revisions import UNSHARED
from benchlib.store.git import LOCATING_VARIABLES, Repository, Revision, git

_POINTER = re.compile(rb"version https://\S+/spec/v1\n(ext-.+\n)*oid sha256:([0-9a-f]{64})\nsize (\d+)\n")
_LONGEST_POINTER = 1024
_NAMES_AT_ONCE = 500
# A filter runs where the user's own git runs it, since its program and its key may be untracked files there.
_AT_HOME = f'cd "$BENCHLIB_REPOSITORY" || exit; unset {" ".join(LOCATING_VARIABLES)}; '
# git-lfs would fetch what it lacks, so its files stay pointers here.
_WITHOUT_LFS = ("filter.lfs.process=", "filter.lfs.smudge=", "filter.lfs.clean=", "filter.lfs.required=false")


def write_files(repository: Repository, folder: Path) -> None:
    """Those of the index in `folder`."""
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


def fill_large_files(revision: Revision, folder: Path, unshared: Sequence[Path]) -> None:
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
