"""The files that differ between rival revisions. Trials note whether they read their own copy or the working tree's."""

import os
from dataclasses import replace
from pathlib import Path

from benchlib.core.settings import digest, texts_in
from benchlib.plan.changed_files import NEVER_MEASURED, Side
from benchlib.plan.dependencies import LIBRARY_BUILD
from benchlib.plan.identity import Identity
from benchlib.store.checkouts import Sharing, is_binary
from benchlib.store.git import COMPILED, INTERPRETED

_MOST_NAMED = 3


def tell_revisions_apart(rivals: list[Identity], most: int | None = None) -> list[Identity]:
    """With `most`, only so many files are watched, code first."""
    receipts = {rival.key: receipt for rival in rivals if rival.checkout and (receipt := rival.checkout.receipt())}
    listings = [built.files for built in receipts.values()]
    names = {name for listing in listings for name in listing}
    differing = [name for name in names if len({listing.get(name) for listing in listings}) > 1]
    differing = sorted(differing, key=lambda name: (_suffix(name) not in INTERPRETED, name))[:most]
    repository = next(rival.checkout.revision.repository for rival in rivals if rival.checkout)
    in_working_tree = repository.contents(differing)
    has_one_install = len({digest(_installs(rival)) for rival in rivals if rival.checkout}) == 1

    def side_of(rival: Identity) -> Side:
        assert rival.checkout
        own = {name: receipts[rival.key].files[name] for name in differing if name in receipts[rival.key].files}
        places = ((repository.root, in_working_tree), (rival.checkout.root, own))
        copies = {
            name: {str(root / name): files[name] for root, files in places if name in files} for name in differing
        }
        # Unless a trial reads them, these show that all sides ran one binary, or one installed copy of the package.
        compiled = () if rival.checkout.build else COMPILED
        packages = rival.installed if has_one_install else set()
        expected = [
            name
            for name in own
            if _suffix(name) in compiled or (name.endswith(".py") and packages & set(Path(name[:-3]).parts[:2]))
        ]
        return Side(own, copies, [name for name in expected if not NEVER_MEASURED.fullmatch(name)])

    sources = [name for name in differing if _suffix(name) in COMPILED and not NEVER_MEASURED.fullmatch(name)]
    return [
        _unless_stale(rival.seeing(side_of(rival)), sources) if rival.key in receipts else rival for rival in rivals
    ]


def _unless_stale(rival: Identity, sources: list[str]) -> Identity:
    """All revisions share what git does not track, and so a binary that the user has built."""
    checkout = rival.checkout
    assert checkout
    sharing = Sharing.of(checkout.root)
    if not sources or (checkout.build and checkout.build.settings["command"] == ["true"]):
        return rival
    for path in map(Path, rival.task.pinned):
        name = os.path.relpath(path, checkout.root)
        if sharing and sharing.holds(name) and is_binary(path):
            return rival.broken_by(
                f"{name} is your own untracked program, the same for revisions that differ in {sources[0]}; "
                'let `build` make it, or write `build: ["true"]` if it does not come from that code'
            )
    return replace(rival, task=replace(rival.task, compiled_change=sources[0] if checkout.build else None))


def with_untracked_noted(rival: Identity) -> Identity:
    """A new file that git was not told of goes to the baseline too."""
    named = {os.path.basename(word.partition(":")[0]) for word in texts_in(rival.task.settings)}
    untracked = rival.checkout.revision.repository.loose_code if rival.checkout else {}
    if not (loose := sorted(name for name in untracked if os.path.basename(name) not in named)):
        return rival
    shown = ", ".join(loose[:_MOST_NAMED]) + (" and others" if loose[_MOST_NAMED:] else "")
    warning = f"all revisions got the untracked {shown}; use `git add` on what belongs to your change"
    return replace(rival, task=replace(rival.task, warnings=[*rival.task.warnings, warning]))


def _installs(rival: Identity) -> dict[str, str]:
    return {name: content for name, content in rival.parts["files"].items() if name.startswith(LIBRARY_BUILD)}


def _suffix(name: str) -> str:
    return Path(name).suffix[1:]
