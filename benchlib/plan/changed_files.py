"""Which files differ between rivals, whether they come from `source` folders or from revisions.

Their trials note which copies of these files they read, and `results/changed_files.py` judges from that whether they
met the change.
"""

import os
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from benchlib.core.settings import FORK_POINT, REVISION, WORKING_TREE, digest, texts_in
from benchlib.plan.dependencies import LIBRARY_BUILD
from benchlib.plan.identity import Identity
from benchlib.plan.model import Entry
from benchlib.spec.model import Spec
from benchlib.store.checkouts import Checkout, Sharing, is_binary
from benchlib.store.files import Hashes
from benchlib.store.git import COMPILED, INTERPRETED, git
from benchlib.store.inputs import walk

_CODE = re.compile(r".*\.(py|pyx|so|sh|c|cc|cpp|cu|cuh|h|hpp|rs|go|java|js|ts|jl|lua|pl|r|rb)", re.IGNORECASE)
_NEVER_MEASURED = re.compile(r"(.*/)?((docs?|tests?|\.\w+)/.*|test_[^/]*|conftest\.py)")
_MOST_NAMED = 3


class _Copy(NamedTuple):
    path: Path
    content: str


# By their names within a checkout.
_Files = dict[str, _Copy]
# Folders or files, each with the name that it goes by within a checkout.
_Trees = tuple[tuple[str, Path], ...]


class ChangedFiles:
    """Tells the rivals of a group which files differ between them. A plan compares each set of folders once."""

    def __init__(self, hashes: Hashes) -> None:
        self._compare = cache(partial(_compare_folders, hashes))

    def noted(self, rivals: list[Identity], spec: Spec) -> list[Identity]:
        rivals = list(map(_with_untracked_noted, rivals))
        if len({rival.checkout.revision.tree for rival in rivals if rival.checkout}) > 1:
            return tell_revisions_apart(rivals)
        trees = tuple(tuple(rival.trees.items()) for rival in rivals)
        if len(set(trees)) < 2 or not all(trees):
            return rivals
        scripts = frozenset(path for rival in rivals for path in rival.scripts)
        owns, beside_spec, expected = self._compare(trees, rivals[0].task.folder / spec.path.name, scripts)
        differing = sorted({name for own in owns for name in own})
        # No tree's hash covers these folders, so one more file that differs must be a reason to measure.
        return [
            _told(rival.with_parts(differing=differing), differing, own, [*owns, beside_spec], expected.__contains__)
            for rival, own in zip(rivals, owns, strict=True)
        ]


def _differing(listings: Sequence[Mapping[str, str]]) -> list[str]:
    """A listing holds the content of a rival's files by name. A file that only some have differs too."""
    names = {name for listing in listings for name in listing}
    return sorted(name for name in names if len({listing.get(name) for listing in listings}) > 1)


def _told(
    rival: Identity, differing: list[str], own: _Files, in_reach: list[_Files], is_expected: Callable[[str], bool]
) -> Identity:
    """`in_reach` are all the copies that its trials might read, its own among them."""
    copies = {
        name: {str(files[name].path): files[name].content for files in in_reach if name in files} for name in differing
    }
    return replace(
        rival,
        task=replace(rival.task, copies=copies),
        own={name: copy.content for name, copy in own.items()},
        expected=list(filter(is_expected, own)),
    )


def tell_revisions_apart(rivals: list[Identity], most: int | None = None) -> list[Identity]:
    """With `most`, only so many files are watched, code first."""
    listings = {rival.key: made.files for rival in rivals if rival.checkout and (made := rival.checkout.receipt())}
    differing = sorted(_differing(list(listings.values())), key=lambda name: _suffix(name) not in INTERPRETED)[:most]
    sources = [name for name in differing if _suffix(name) in COMPILED and not _NEVER_MEASURED.fullmatch(name)]
    has_one_install = len({digest(_installs(rival)) for rival in rivals if rival.checkout}) == 1
    repository = next(rival.checkout.revision.repository for rival in rivals if rival.checkout)

    def under(root: Path, listing: Mapping[str, str]) -> _Files:
        return {name: _Copy(root / name, listing[name]) for name in differing if name in listing}

    working_tree = under(repository.root, repository.contents(differing))

    def told(rival: Identity, checkout: Checkout) -> Identity:
        compiled, packages = () if checkout.build else COMPILED, rival.installed if has_one_install else set()

        def is_expected(name: str) -> bool:
            """Unread, such a file shows that all rivals ran one binary, or one installed copy of the package."""
            is_installed = name.endswith(".py") and not packages.isdisjoint(Path(name[:-3]).parts[:2])
            return (_suffix(name) in compiled or is_installed) and not _NEVER_MEASURED.fullmatch(name)

        own = under(checkout.root, listings[rival.key])
        return _unless_stale(_told(rival, differing, own, [working_tree, own], is_expected), checkout, sources)

    return [told(rival, rival.checkout) if rival.checkout and rival.key in listings else rival for rival in rivals]


def _unless_stale(rival: Identity, checkout: Checkout, sources: list[str]) -> Identity:
    """All revisions share what git does not track, and so a binary that the user has built."""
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


def _with_untracked_noted(rival: Identity) -> Identity:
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


def _compare_folders(
    hashes: Hashes, trees: tuple[_Trees, ...], spec: Path, scripts: frozenset[Path]
) -> tuple[list[_Files], _Files, set[str]]:
    """Of the files that differ: each rival's copies, those beside the spec, and the names that a trial should read.

    `scripts` are the files that the commands name. One that only one rival has is meant for all.
    """
    tracked = [dict(_tracked_in(checkout)) for checkout in trees]
    files = [dict(_files_in(checkout)) | known for checkout, known in zip(trees, tracked, strict=True)]
    shared = set.intersection(*map(set, files))
    one_sided = {*_code_beside(shared, files), *(name for paths in tracked for name in paths)} - shared
    one_sided -= {name for paths in files for name, path in paths.items() if path in scripts}
    # Data that all rivals reach through links need not be read.
    separate = {name for name in shared if not all(paths[name].samefile(files[0][name]) for paths in files)}
    names = (separate | one_sided) - {name for paths in files for name, path in paths.items() if path == spec}
    listings = [{name: hashes.of(paths[name]) for name in names & paths.keys()} for paths in files]
    differing = _differing(listings)
    owns = [
        {name: _Copy(paths[name], listing[name]) for name in differing if name in listing}
        for paths, listing in zip(files, listings, strict=True)
    ]
    beside = {name: _Copy(path, hashes.of(path)) for name in differing if (path := spec.parent / name).is_file()}
    # A script that misses a file reads nothing, so only its text shows that it wants one.
    text = b"".join(script.read_bytes() for script in scripts if _CODE.fullmatch(script.name))
    code = {name for name in differing if _CODE.fullmatch(name) and not _NEVER_MEASURED.fullmatch(name)}
    return owns, beside, code | {name for name in one_sided if os.fsencode(os.path.basename(name)) in text}


def _files_in(trees: _Trees) -> Iterator[tuple[str, Path]]:
    for name, root in trees:
        for path in walk(root) if root.is_dir() else [root]:
            yield os.path.normpath(name / path.relative_to(root)), path


def _tracked_in(trees: _Trees) -> Iterator[tuple[str, Path]]:
    """Git knows which hidden or one-sided files belong to a change, and which are data that all rivals share."""
    for name, root in trees:
        with suppress(OSError):  # there is no git, or this is no folder
            listing = subprocess.run(["git", "ls-files", "-z"], cwd=root, capture_output=True).stdout
            paths = (root / entry for entry in os.fsdecode(listing).split("\0"))
            yield from ((os.path.normpath(name / path.relative_to(root)), path) for path in paths if path.is_file())


def _code_beside(shared: set[str], files: list[dict[str, Path]]) -> Iterator[str]:
    """Code in a folder that all rivals have, or in a package there. Elsewhere it is a build or an environment."""
    folders = set(map(os.path.dirname, shared))
    for names in files:
        for name in filter(_CODE.fullmatch, names):
            folder = os.path.dirname(name)
            while folder and folder not in folders and f"{folder}/__init__.py" in names:
                folder = os.path.dirname(folder)
            if folder in folders or not shared:
                yield name


def moved_baseline(entry: Entry, entries: list[Entry]) -> list[str]:
    """A warning if the baseline has commits that its rival lacks, whose effect would be put down to the rival.

    A rival that is an old commit of the baseline's own line is meant to lack them.
    """
    comparison, own = entry.spec.comparison, entry.configuration
    if not (comparison and comparison.axis == REVISION and own.revision):
        return []
    rivals = (other.configuration for other in entries if other.configuration.group == own.group)
    baseline = next((rival for rival in rivals if rival.labels.get(REVISION) == comparison.baseline), None)
    if not (baseline and baseline.revision) or baseline.revision.is_working_tree:
        return []
    repository, name, tip = own.revision.repository, baseline.settings[REVISION], baseline.revision
    if not (fork := repository.fork_point(tip.commit, own.revision.commit)):
        unknown = f"this clone is too shallow to tell whether {name} has moved on; run `git fetch --unshallow`"
        return [unknown] if repository.is_shallow else []
    if (fork == own.revision.commit and not own.revision.is_working_tree) or repository.revision(fork).tree == tip.tree:
        return []
    count = int(git(repository.root, "rev-list", "--count", f"{fork}..{tip.commit}"))
    branch = "HEAD" if own.settings[REVISION] == WORKING_TREE else own.settings[REVISION]
    fix = name.partition(FORK_POINT)[0] + FORK_POINT + branch.rpartition(FORK_POINT)[2]
    return [
        f"{name} has moved on by {count} commit{'s' * (count > 1)} that this revision lacks, so the ratio holds "
        f"that change too; to judge this revision alone, write `{fix}` in place of `{name}`"
    ]
