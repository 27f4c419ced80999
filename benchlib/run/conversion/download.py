"""Fetching a dataset's published archives, when the spec asks for that."""

import hashlib
import os
import time
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from benchlib.core.contracts import Failure
from benchlib.core.loading import Download
from benchlib.run.progress import announce
from benchlib.support.store import Store

_PATIENCE_SECONDS = 60
_SECONDS_BETWEEN_REPORTS = 2


def fetch_all(downloads: list[Download], store: Store) -> None:
    for download in downloads:
        if not download.path.exists():
            _fetch(download, store)
        elif (found := _checksum(download.path, download)) != download.checksum:
            raise Failure(
                f"{download.path} has the {_algorithm(download)} {found}, not {download.checksum}; "
                "remove it to download it again, or remove `download` to use it as it is"
            )


def _fetch(download: Download, store: Store) -> None:
    draft = download.path.with_name(f".{download.path.name}.{os.getpid()}.draft")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        with urlopen(download.url, timeout=_PATIENCE_SECONDS) as response, draft.open("wb") as stream:
            total, reported = int(response.headers.get("Content-Length", 0)), 0.0
            while block := response.read(1 << 18):
                stream.write(block)
                if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS or stream.tell() == total:
                    extent = f"{stream.tell() / total:.0%} of {total / 1e6:,.1f}" if total else stream.tell() // 10**6
                    announce(store, {"doing": f"downloading {download.path.name}: {extent} MB"})
                    reported = time.monotonic()
        if (found := _checksum(draft, download)) != download.checksum:
            raise Failure(
                f"{download.url} came with the {_algorithm(download)} {found}, not {download.checksum}; "
                "run again, or set `mirror`"
            )
        draft.replace(download.path)
    except (OSError, HTTPException) as error:
        raise Failure(f"cannot download {download.url}: {error}; set `mirror`, or fetch it to {draft.parent}") from None
    finally:
        if draft.exists():
            draft.unlink()


def _algorithm(download: Download) -> str:
    return "SHA256" if len(download.checksum) == 64 else "MD5"


def _checksum(path: Path, download: Download) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, _algorithm(download).lower()).hexdigest()
