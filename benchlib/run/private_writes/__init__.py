"""Keeping a program's writes out of some folders, which it can still read.

    with private_view(protected, writable, scratch) as view:
        subprocess.run(argv, preexec_fn=view.enter)

An overlay lets the writes succeed, and drops them at the end. Where mounts are forbidden, Landlock denies them. Where
the system has neither, the view guards nothing, and the caller must give the program copies.
"""

import ctypes
import json
import os
import stat
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from benchlib.core.contracts import Failure
from benchlib.core.settings import METHOD_VARIABLE
from benchlib.store.files import remove_tree

METHODS = OVERLAY, LANDLOCK, COPY = "overlay", "landlock", "copy"
_MOUNTING = str(Path(__file__).with_name("mounting.py"))
_LIBC = ctypes.CDLL(None, use_errno=True)
_SYSCALL, _PRCTL, _SETNS = _LIBC.syscall, _LIBC.prctl, _LIBC.setns
# Landlock's calls and flags.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _NO_NEW_PRIVILEGES = 1, 1, 38
# Bits 4 to 13 are the rights to remove, make and move a folder's entries.
_WRITE_FILE, _CHANGE_FOLDER, _TRUNCATE = 1 << 1, (1 << 14) - (1 << 4), 1 << 14
# Before this one, a file could be emptied through its name.
_LEAST_VERSION = 3


@dataclass(frozen=True)
class View:
    # For a new process to call before its `exec`. Its descendants share the view.
    enter: Callable[[], None] | None = None
    root: Path = Path("/")
    # For `enter_by`, in a process that is no child of this one. Only an overlay has them.
    links: Sequence[str] = ()

    def path(self, path: Path | str) -> Path:
        """How this process reaches the file that those in the view see there."""
        # An absolute link would lead out of the view again.
        return self.root / os.path.realpath(path).lstrip("/")


def best_method() -> str:
    if (allowed := os.environ.get(METHOD_VARIABLE) or OVERLAY) not in METHODS:
        raise Failure(f"{METHOD_VARIABLE} is `{allowed}`; set it to one of {', '.join(METHODS)}, or unset it")
    if allowed == OVERLAY and _can_overlay():
        return OVERLAY
    return LANDLOCK if allowed != COPY and _has_landlock() else COPY


@contextmanager
def private_view(
    protected: Sequence[Path],
    writable: Sequence[Path],
    scratch: Path,
    hidden: Sequence[Path] = (),
    is_sealed: bool = False,
) -> Iterator[View]:
    """All paths are resolved ones, and `writable` are the exceptions within `protected`. Raises Failure.

    An overlay also lacks the `hidden` files, and keeps what is written under `upper(scratch)`. With `is_sealed`,
    all that is neither protected nor writable is read-only beside it.
    """
    within = set(protected)
    outermost = sorted(path for path in within if within.isdisjoint(path.parents))
    exceptions = [path for path in (*writable, scratch) if path.exists()]
    exceptions = [path for path in exceptions if is_sealed or within & {path, *path.parents}]
    if (method := best_method()) == OVERLAY:
        with _mounted(outermost, exceptions, hidden, scratch, is_sealed) as view:
            yield view
    elif method == LANDLOCK:
        with _denying_writes(outermost, exceptions) as restrict:
            yield View(restrict)
    else:
        yield View()


@cache
def _can_overlay() -> bool:
    """By trying, since it depends on the kernel, its settings, the container and the file system of TMPDIR."""
    with (
        suppress(Failure, OSError, subprocess.SubprocessError),
        tempfile.TemporaryDirectory(prefix="benchlib-") as name,
    ):
        lower, scratch = Path(name).resolve() / "lower", Path(name).resolve() / "scratch"
        (lower / "folder").mkdir(parents=True)
        with _mounted([lower], [], [], scratch) as view:
            folder = view.path(lower / "folder")
            folder.rmdir()
            folder.mkdir()  # this takes extended attributes
            subprocess.run(["/bin/sh", "-c", ":"], cwd="/", preexec_fn=view.enter, check=True)
        return True
    return False


def upper(scratch: Path) -> Path:
    """It holds what was written, each file under its absolute path."""
    return scratch / "overlay" / "upper"


@contextmanager
def _mounted(
    protected: Sequence[Path], writable: Sequence[Path], hidden: Sequence[Path], scratch: Path, is_sealed: bool = False
) -> Iterator[View]:
    """A mount namespace with overlays, which lives as long as its descriptors are open."""
    home = upper(scratch).parent
    request = {"protected": protected, "writable": writable, "hidden": hidden, "home": home, "is_sealed": is_sealed}
    with ExitStack() as held:

        def hold(path: str, flags: int = os.O_RDONLY) -> int:
            held.callback(os.close, descriptor := os.open(path, flags))
            return descriptor

        try:
            command, pipe = [sys.executable, "-I", "-S", _MOUNTING], subprocess.PIPE
            with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as helper:
                assert helper.stdin and helper.stdout and helper.stderr
                helper.stdin.write(json.dumps(request, default=str).encode() + b"\n")
                helper.stdin.flush()
                if not (kinds := helper.stdout.readline().decode().split()):
                    cause = "".join(os.fsdecode(helper.stderr.read()).splitlines()[-1:])
                    raise Failure(f"cannot mount an overlay: {cause}")
                descriptors = [hold(f"/proc/{helper.pid}/ns/{kind}") for kind in kinds]
                root = hold(f"/proc/{helper.pid}/root", os.O_PATH)
            links = [f"/proc/{os.getpid()}/fd/{descriptor}" for descriptor in (*descriptors, root)]
            yield View(partial(_enter, descriptors, root), Path(f"/proc/self/fd/{root}"), links)
        finally:
            remove_tree(home)  # first, or unmounting would write it all to the disk


def enter_by(links: Sequence[str]) -> None:
    *namespaces, root = descriptors = [os.open(link, os.O_RDONLY) for link in links]
    _enter(namespaces, root)
    for descriptor in descriptors:
        os.close(descriptor)


def _enter(namespaces: list[int], root: int) -> None:
    """The descriptors are those of the user namespace, if it took one, and of the mount namespace."""
    folder = os.getcwd()
    for descriptor in namespaces:
        if _SETNS(descriptor, 0):
            raise OSError(ctypes.get_errno(), "setns")
    os.fchdir(root)  # setns has left any chroot
    os.chroot(".")
    os.chdir(folder)


def _has_landlock() -> bool:
    with suppress(OSError):
        return _call(_CREATE_RULESET, 0, 0, _ASK_VERSION) >= _LEAST_VERSION
    return False


@contextmanager
def _denying_writes(protected: Sequence[Path], writable: Sequence[Path]) -> Iterator[Callable[[], None]]:
    """Gives the function by which a process restricts itself."""
    rights = struct.pack("=Q", _WRITE_FILE | _TRUNCATE | _CHANGE_FOLDER)
    ruleset = _call(_CREATE_RULESET, rights, len(rights), 0)

    def restrict() -> None:
        _PRCTL(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        _call(_RESTRICT_SELF, ruleset, 0)

    try:
        for path in [*_everything_else(protected), *writable]:
            with suppress(OSError):  # it has gone, or is out of this user's reach anyway
                _allow(ruleset, path)
        yield restrict
    finally:
        os.close(ruleset)


def _everything_else(protected: Sequence[Path]) -> set[Path]:
    """A rule can only allow, and holds for all that lies below. So the folders above a protected one get none."""
    above, beside = {folder for path in protected for folder in path.parents}, set[Path]()
    for folder in above:
        with suppress(OSError):
            beside.update(folder.iterdir())
    return beside - above - set(protected)


def _allow(ruleset: int, path: Path) -> None:
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        rights = _WRITE_FILE | _TRUNCATE | _CHANGE_FOLDER * stat.S_ISDIR(os.fstat(descriptor).st_mode)
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)


def _call(*arguments: int | bytes) -> int:
    result: int = _SYSCALL(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
