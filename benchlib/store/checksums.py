"""Checksums of files whose format has no place for one, kept in a list that travels with their folder."""

import hashlib
from pathlib import Path

LIST_NAME = ".benchlib-checksums"


def note(path: Path, content: bytes) -> None:
    """Earlier ones stay, since a kill may come before the file is written, and git may bring an old version back."""
    if (checksum := _checksum(content)) not in _noted(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_name(LIST_NAME).open("ab") as stream:
            # The line break comes first, as a full disk may have cut the last line short.
            stream.write(b"\n%s %s" % (checksum, _name(path)))


def is_noted(path: Path) -> bool | None:
    """It is None for a file that the list does not name."""
    return _checksum(path.read_bytes()) in noted if (noted := _noted(path)) else None


def _noted(path: Path) -> set[bytes]:
    try:
        lines = path.with_name(LIST_NAME).read_bytes().splitlines()
    except FileNotFoundError:
        return set()
    entries = (line.partition(b" ") for line in lines)
    return {checksum for checksum, _, name in entries if name == _name(path)}


def _name(path: Path) -> bytes:
    return path.name.encode("unicode_escape")


def _checksum(content: bytes) -> bytes:
    """Git may change line endings."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16].encode()
