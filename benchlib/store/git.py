"""Reading a git repository. Nothing here changes its tree, its index or its refs."""

import hashlib
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from benchlib.core.contracts import Failure
from benchlib.core.settings import COMMIT, COMMIT_SUBJECT, FORK_POINT, WORKING_TREE
from benchlib.store.files import OUTPUT_MARKER, hash_file

SUBMODULE, _LINK, _FOLDER = "160000", "120000", "40000"
COMPILED = ("c", "cc", "cpp", "cu", "cuh", "h", "hpp", "pyx", "rs", "go", "java")
INTERPRETED = ("py", "sh", "js", "ts", "jl", "lua", "pl", "r", "R", "rb")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
_MARKERS = (OUTPUT_MARKER, *_ENVIRONMENT_MARKERS)
# A partial clone would fetch what it lacks, and a hook would run the user's code.
_OPTIONS = ("protocol.allow=never", "core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0")
# A hook that runs benchlib sets these, and they would send git from a checkout to the user's repository.
LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_NAMES_AT_ONCE = 500
_LONGEST_SUBJECT = 40


class Item(NamedTuple):
    mode: str
    content: str


# By path from the repository's root.
Listing = dict[str, Item]


def is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / marker) for marker in _ENVIRONMENT_MARKERS)


def git(folder: Path, *words: str, options: Sequence[str] = (), places: Mapping[str, str] | None = None) -> str:
    """`options` are settings as NAME=VALUE, and `places` are variables, such as GIT_DIR."""
    variables = {name: value for name, value in os.environ.items() if name not in LOCATING_VARIABLES}
    variables |= places or {}
    settings = (word for option in (*_OPTIONS, *options) for word in ("-c", option))
    command = ["git", "--no-optional-locks", *settings, *words]
    try:
        done = subprocess.run(command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        raise Failure("git is not installed; install it, or put it on PATH") from None
    if done.returncode:
        raise Failure(f"git {words[0]} failed: {' '.join(os.fsdecode(done.stderr).split())}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _records(folder: Path, command: str, *words: str) -> list[str]:
    return git(folder, command, "-z", *words).split("\0")[:-1]


@dataclass(frozen=True)
class Revision:
    repository: "Repository"
    commit: str
    # git's hash of its content.
    tree: str
    subject: str
    is_working_tree: bool = False
    has_changes: bool = False

    @property
    def title(self) -> str:
        subject = self.subject if len(self.subject) <= _LONGEST_SUBJECT else f"{self.subject[: _LONGEST_SUBJECT - 1]}…"
        return f"{self.commit[:7]}{'+changes' * self.has_changes} {subject}".strip()

    @property
    def facts(self) -> dict[str, str]:
        return {COMMIT: self.commit + "+changes" * self.has_changes, COMMIT_SUBJECT: self.subject}


@dataclass(frozen=True)
class Repository:
    """Its methods raise Failure, with the fix."""

    root: Path

    @classmethod
    def around(cls, folder: Path) -> Self:
        try:
            return cls(Path(git(folder, "rev-parse", "--show-toplevel")).resolve())
        except Failure as failure:
            if "not a git repository" not in str(failure):
                raise
            raise Failure(f"{folder} is in no git repository; move the spec into one, or run `git init`") from None

    def own_file(self, name: str) -> Path:
        """One of git's own, such as `objects`."""
        return self.root / git(self.root, "rev-parse", "--git-path", name)

    @property
    def is_shallow(self) -> bool:
        return self.own_file("shallow").exists()

    def revision(self, name: str) -> Revision:
        if name == WORKING_TREE:
            head = self.revision("HEAD")
            tree = _tree_hash(self.on_disk(), len(head.commit))
            return Revision(self, head.commit, tree, head.subject, True, tree != head.tree)
        return self.line("--max-count=1", self.commit(name))[0]

    def commit(self, name: str) -> str:
        if FORK_POINT in name and ":/" not in name and "^{/" not in name:  # those search the commits' messages
            ends = ["HEAD" if end in ("", WORKING_TREE) else end for end in name.split(FORK_POINT, 1)]
            if fork := self.fork_point(*map(self.commit, ends)):
                return fork
            fix = "run `git fetch --unshallow`" if self.is_shallow else "name two branches with a common history"
            raise Failure(f"git knows no commit that `{ends[0]}` and `{ends[1]}` share; {fix}")
        try:
            found = git(self.root, "rev-parse", "--verify", "--end-of-options", name)
            return git(self.root, "rev-parse", "--verify", "--end-of-options", f"{found.removeprefix('^')}^{{commit}}")
        except (Failure, ValueError):
            raise Failure(self._why_missing(name)) from None

    def fork_point(self, first: str, second: str) -> str | None:
        try:
            return git(self.root, "merge-base", first, second)
        except Failure:
            return None

    def _why_missing(self, name: str) -> str:
        if name == "HEAD":
            return f"the repository in {self.root} has no commit yet; commit your code first"
        remote, _, branch = name.partition("/")
        fix = f"name a branch, a tag, a commit's hash or `{WORKING_TREE}`"
        if branch and remote in git(self.root, "remote").split():
            branch = branch.partition("~")[0].partition("^")[0]
            fix = f"fetch it with `git fetch {remote} {branch}:refs/remotes/{remote}/{branch}`"
        elif name and git(self.root, "for-each-ref", "--", f"refs/remotes/origin/{name.replace(chr(0), '')}"):
            fix = f"did you mean origin/{name}?"
        deeper = " (this clone is shallow, and `git fetch --unshallow` brings older commits)" * self.is_shallow
        return f"git knows no commit `{name}`{deeper}; {fix}"

    def line(self, *selection: str) -> list[Revision]:
        """The oldest first. A merge stands for all that it brought in."""
        options = ("--first-parent", "--reverse", "--no-show-signature", "--encoding=UTF-8", "--format=%H %T %s")
        found = (record.split(" ", 2) for record in _records(self.root, "log", *options, *selection, "--"))
        return [Revision(self, commit, tree, subject) for commit, tree, subject in found]

    def listing(self, commit: str) -> Listing:
        parts = (record.split("\t", 1) for record in _records(self.root, "ls-tree", "-r", "--full-tree", commit))
        return {name: Item(*facts.split()[::2]) for facts, name in parts}

    def on_disk(self) -> Listing:
        """The tracked files as they are now."""
        parts = (record.split("\t", 1) for record in _records(self.root, "ls-files", "--stage"))
        staged, found = {name: Item(*facts.split()[:2]) for facts, name in parts}, {}
        for name, item in staged.items():
            if item.mode == SUBMODULE:
                inner = self.submodule(name).revision(WORKING_TREE)
                found[name] = Item(SUBMODULE, inner.tree if inner.has_changes else inner.commit)
            elif (self.root / name).is_symlink():
                target = os.fsencode(os.readlink(self.root / name))
                found[name] = Item(_LINK, _object_hash("blob", target, len(item.content)))
        for name, content in self.contents(name for name in staged if name not in found).items():
            found[name] = Item("100755" if (self.root / name).stat().st_mode & 0o100 else "100644", content)
        return found

    def contents(self, names: Iterable[str]) -> dict[str, str]:
        """git's hashes of those that are files on disk."""
        files = [name for name in names if os.path.isfile(self.root / name)]
        chunks = (files[start : start + _NAMES_AT_ONCE] for start in range(0, len(files), _NAMES_AT_ONCE))
        hashes = (digest for chunk in chunks for digest in git(self.root, "hash-object", "--", *chunk).split())
        return dict(zip(files, hashes, strict=True))

    def tracked_under(self, name: str) -> list[str]:
        """But for the files that only keep a folder in git."""
        names = _records(self.root, "ls-files", "--", f":(literal){name}")
        return [found for found in names if not os.path.basename(found).startswith((".git", ".keep"))]

    def submodule(self, name: str) -> "Repository":
        if not os.path.exists(self.root / name / ".git"):
            raise Failure(f"the submodule {name} is not checked out; run `git submodule update --init --recursive`")
        return Repository(self.root / name)

    def untracked(self) -> Iterator[str]:
        """Ignored ones too. A folder stands for all that it holds."""
        yield from (name.rstrip("/") for name in _records(self.root, "ls-files", "--others", "--directory"))
        for record in _records(self.root, "ls-files", "--stage"):
            if record.startswith(SUBMODULE) and os.path.exists(self.root / (name := record.split("\t", 1)[1]) / ".git"):
                yield from (f"{name}/{inner}" for inner in self.submodule(name).untracked())

    @cached_property
    def loose_code(self) -> dict[str, str]:
        """The content of the source files that git neither tracks nor ignores, such as a new benchmark."""
        patterns = (f"*.{suffix}" for suffix in (*COMPILED, *INTERPRETED))
        names = _records(self.root, "ls-files", "--others", "--exclude-standard", "--", *patterns)
        folders = {folder for name in names for folder in Path(name).parents[:-1]}
        foreign = {path for path in folders if any(os.path.exists(self.root / path / name) for name in _MARKERS)}
        own = (name for name in names if foreign.isdisjoint(Path(name).parents) and os.path.isfile(self.root / name))
        return {name: hash_file(self.root / name) for name in own}


def _tree_hash(listing: Listing, length: int) -> str:
    """What a commit of these files would have. git itself would have to store them to tell."""
    folders: dict[str, Listing] = defaultdict(dict)
    for name, item in listing.items():
        if "/" in name:
            folder, rest = name.split("/", 1)
            folders[folder][rest] = item
    items = {name: item for name, item in listing.items() if "/" not in name}
    items |= {f"{name}/": Item(_FOLDER, _tree_hash(inner, length)) for name, inner in folders.items()}
    entries = (
        os.fsencode(f"{items[name].mode} {name.rstrip('/')}\0") + bytes.fromhex(items[name].content)
        for name in sorted(items, key=os.fsencode)
    )
    return _object_hash("tree", b"".join(entries), length)


def _object_hash(sort: str, body: bytes, length: int) -> str:
    return hashlib.new("sha1" if length == 40 else "sha256", f"{sort} {len(body)}\0".encode() + body).hexdigest()
