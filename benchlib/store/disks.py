"""Telling a full disk from a fault."""

import errno
import shutil
import tempfile
from pathlib import Path

# A write that failed may have freed a little again.
_FULL_BYTES = 1 << 20
_REMEDY = "free some space, and the same command carries on"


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
