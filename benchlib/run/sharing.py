"""Giving a checkout the user's untracked files, in a form in which its writes cannot reach them."""

import os
import shutil
from pathlib import Path

from benchlib.core.contracts import Failure
from benchlib.core.revisions import UNSHARED, WRITABLE
from benchlib.run.private_writes import COPY, OVERLAY, best_method
from benchlib.store.checkouts import MOST_COPIED_FILES, Checkout, Sharing, has_room_for, holds_output, stamps
from benchlib.store.files import remove_tree
from benchlib.store.git import is_environment

_MOST_COPIED_BYTES = 100 << 20


def prepare_listed(checkout: Checkout) -> None:
    """Before the build. The folders above a listed path are the checkout's own, so that it can differ from the rest."""
    for name in (*checkout.unshared, *checkout.writable):
        if has_room_for(checkout.root, name):
            (checkout.root / name).parent.mkdir(parents=True, exist_ok=True)
    _link_writable(checkout)
    Sharing(str(checkout.revision.repository.root), checkout.writable).save(checkout.root)


def share(checkout: Checkout, folders: set[str]) -> None:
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


def remove(path: Path) -> None:
    """A link goes, and what it leads to stays."""
    remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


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
