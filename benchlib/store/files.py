"""Reading, hashing and atomically writing files, and telling the user's own from the rest."""

import errno
import hashlib
import json
import os
import re
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

# Marks folders that benchlib fills, so that they never count as anybody's input.
OUTPUT_MARKER = ".benchlib-output"
DRAFT_NAME = re.compile(r"\..+\.(csv|figures|html|json|pickle|stamp)\.\d+\.draft")
PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY, _BENCHLIB = Path(os.__file__).parent, Path(__file__).parents[1]
# A write that failed may have freed a little again.
_FULL_BYTES = 1 << 20
_REMEDY = "free some space, and the same command carries on"


@cache
def is_users(file: str | Path) -> bool:
    """Whether a file is the user's own, and not part of Python, of an installed library or of benchlib."""
    path = Path(file)
    is_installed = PACKAGE_FOLDERS.intersection(path.parts) or str(file).startswith("<frozen")
    return not (is_installed or path.is_relative_to(_STANDARD_LIBRARY) or path.is_relative_to(_BENCHLIB))


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encoded(text))


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def write_bytes(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def remove_drafts(folder: Path) -> None:
    """Those that a kill has left of `write_text`."""
    for draft in folder.glob(".*.draft"):
        if DRAFT_NAME.fullmatch(draft.name):
            draft.unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    """If it is there. A build may leave folders that cannot be written to, as Go's does."""
    for parent, inner, _ in os.walk(folder):
        for subfolder in (Path(parent, name) for name in inner):
            with suppress(OSError):
                if not subfolder.is_symlink():
                    subfolder.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_cache(path: Path) -> Any:
    """JSON that can be made again: None where it is absent or damaged."""
    try:
        return read_json(path)
    except (OSError, ValueError):
        return None


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def mark_as_output(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OUTPUT_MARKER).touch()


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def full_disk(*folders: Path) -> str | None:
    """What to tell the user, if one of these folders or the temporary one has no room."""
    for folder in (*folders, Path(tempfile.gettempdir())):
        if folder.is_dir() and shutil.disk_usage(folder).free < _FULL_BYTES:
            return f"the disk of {folder.absolute()} is full; {_REMEDY}"
    return None


def is_out_of_room(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def complaint(error: OSError) -> str:
    remedy = f"; {_REMEDY}" if is_out_of_room(error) else ""
    return f"{error.filename or 'benchlib'}: {error.strerror or error}{remedy}"
