"""Denying writes through Landlock, which needs no privilege."""

import ctypes
import os
import stat
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
_SYSCALL, _PRCTL = _LIBC.syscall, _LIBC.prctl
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _NO_NEW_PRIVILEGES = 1, 1, 38
# Bits 4 to 13 are the rights to remove, make and move a folder's entries.
_WRITE_FILE, _CHANGE_FOLDER, _TRUNCATE = 1 << 1, (1 << 14) - (1 << 4), 1 << 14
# Before this one, a file could be emptied through its name.
_LEAST_VERSION = 3


def is_available() -> bool:
    with suppress(OSError):
        return _call(_CREATE_RULESET, 0, 0, _ASK_VERSION) >= _LEAST_VERSION
    return False


@contextmanager
def denying_writes(protected: Sequence[Path], writable: Sequence[Path]) -> Iterator[Callable[[], None]]:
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
