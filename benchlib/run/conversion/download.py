"""Fetching a dataset's published archives, when the spec asks for that."""

import fcntl
import hashlib
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from urllib.request import urlretrieve

from benchlib.core.contracts import Failure
from benchlib.ml.contracts.loading import Download
from benchlib.run.progress import announce
from benchlib.store.paths import Store

_PATIENCE_SECONDS = 60
_RETRIES = 8
_SECONDS_BETWEEN_REPORTS = 2


def fetch_all(downloads: list[Download], store: Store) -> None:
    for download in downloads:
        # Its name is the same in every run, so that the next resumes what a kill has left.
        draft = download.path.with_name(f".{download.path.name}.draft")
        if not download.path.exists():
            _fetch(download, draft, store)
        elif (found := _checksum(download.path, download)) != download.checksum:
            raise Failure(
                f"{download.path} has the {_algorithm(download)} {found}, not {download.checksum}; "
                "remove it to download it again, or remove `download` to use it as it is"
            )
        shutil.rmtree(draft, ignore_errors=True)


def _fetch(download: Download, draft: Path, store: Store) -> None:
    import gdown  # only specs that download wait for this import

    whole, lock = draft / "archive", draft / "lock"
    try:
        draft.mkdir(parents=True, exist_ok=True)
        with lock.open("a") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            if download.path.exists():  # another run had the lock
                return
            if download.url.startswith("file://"):
                urlretrieve(download.url, whole)
            else:
                gdown.download(
                    download.url,
                    str(whole),
                    resume=True,
                    retries=_RETRIES,
                    timeout=_PATIENCE_SECONDS,
                    progress=_reporter(download, store),
                    quiet=True,
                    use_cookies=False,
                    user_agent="benchlib",
                )
            if (found := _checksum(whole, download)) != download.checksum:
                shutil.rmtree(draft, ignore_errors=True)
                raise Failure(
                    f"{download.url} came with the {_algorithm(download)} {found}, not {download.checksum}; "
                    "run again, or set `mirror`"
                )
            shutil.copymode(lock, whole)  # gdown's files are private, and a dataset's folder may be shared
            whole.replace(download.path)
    except (OSError, gdown.exceptions.DownloadError) as error:
        remedy = f"set `mirror`, or fetch it to {draft.parent}"
        if any(part.stat().st_size for part in draft.glob("*")):
            remedy = f"run again to resume, remove {draft} to start anew, {remedy}"
        else:
            shutil.rmtree(draft, ignore_errors=True)
        cause = str(error).partition("\n")[0].rstrip(".")  # its other lines name gdown's own flags
        raise Failure(f"cannot download {download.url}: {cause}; {remedy}") from None


def _reporter(download: Download, store: Store) -> Callable[[int, int | None], None]:
    reported = 0.0

    def report(received: int, total: int | None) -> None:
        nonlocal reported
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS or received == total:
            extent = f"{received / total:.0%} of {total / 1e6:,.1f}" if total else received // 10**6
            announce(store, {"doing": f"downloading {download.path.name}: {extent} MB"})
            reported = time.monotonic()

    return report


def _algorithm(download: Download) -> str:
    return "SHA256" if len(download.checksum) == 64 else "MD5"


def _checksum(path: Path, download: Download) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, _algorithm(download).lower()).hexdigest()
