"""The convert job: one dataset, read once and written in each format, each all or nothing, and how trials get it."""

import fcntl
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import urlretrieve

from benchlib.components import registry, used
from benchlib.core.contracts import Failure
from benchlib.core.tasks import FAILED, Conversion, Launcher, Outcome, Task
from benchlib.ml import origin, s3
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.loading import Download
from benchlib.ml.conversion import existing
from benchlib.run.processes.launcher import execute
from benchlib.store.files import OUTPUT_MARKER, Hashes, mark_as_output, read_cache, write_json
from benchlib.store.paths import Store, conversion_name
from benchlib.store.records import announce

_DRAFT_NAME = re.compile(r"[\w-]+-[0-9a-f]{16}\.draft-\d+")
_PATIENCE_SECONDS, _RETRIES, _SECONDS_BETWEEN_REPORTS = 60, 8, 2
_UPLOADS_AT_ONCE = 8


def run_conversions(conversions: list[Conversion], store: Store) -> None:
    """A failure is an outcome, not an exception: the trials that need the data report it."""
    for home in {Path(conversion.writing.data or "").parent for conversion in conversions}:
        remove_abandoned_drafts(home)
    hashes = Hashes(store.hashes)
    missing = {conversion.writing.data: conversion for conversion in conversions if not conversion.stored}
    written = _convert(list(missing.values()), store, hashes) if missing else {}
    for task in (conversion.writing for conversion in conversions):
        outcome = written.get(task.data, Outcome())
        if task.remote and outcome.status == "ok" and task.format == existing.INDEX:
            outcome = Outcome(observed={"url": task.remote})
        elif task.remote and outcome.status == "ok":
            announce(store, {"doing": f"uploading {task.format} to {task.remote}"})
            outcome = _upload(task, hashes)
        write_json(store.conversion_outcome(conversion_name(task)), asdict(outcome))


def _convert(conversions: list[Conversion], store: Store, hashes: Hashes) -> dict[str | None, Outcome]:
    writings = [conversion.writing for conversion in conversions]
    reading = next(
        (conversion.reading for conversion in conversions if conversion.reading.format), conversions[0].reading
    )
    try:
        fetch_all(origin.downloads(reading), store)
        with _draft(Path(writings[0].data or "").with_name(conversions[0].origin)) as spool:
            announce(store, {"doing": f"reading {reading.settings['dataset']}"})
            read = _read(replace(reading, spool=str(spool)), store.conversion_log(conversions[0].origin), hashes)
            if read.status != "ok":
                return {task.data: read for task in writings}
            return {task.data: _write(replace(task, spool=str(spool)), read, store, hashes) for task in writings}
    except Failure as failure:
        return {task.data: Outcome("error", str(failure)) for task in writings}


def _read(task: Task, log: Path, hashes: Hashes) -> Outcome:
    outcome = _run(task, "benchlib.ml.conversion.reading:read", log, hashes)
    return _source_changed(task, hashes) or outcome


def _write(task: Task, read: Outcome, store: Store, hashes: Hashes) -> Outcome:
    final = Path(task.data or "")
    name = task.settings["dataset"]
    doing = f"indexing {name} where it lies" if task.format == existing.INDEX else f"converting {name} to {task.format}"
    announce(store, {"doing": doing})
    with _draft(final) as draft:
        log = store.conversion_log(final.name)
        outcome = _run(replace(task, data=str(draft)), "benchlib.ml.conversion.writing:write", log, hashes)
        # The spool points to the source's files, so they must have stayed as they were until now.
        outcome = _source_changed(task, hashes) or outcome
        if outcome.status == "ok" and (data := Converted.find(draft)):
            os.sync()  # or the disk would still be writing during the first trials
            data.disk_bytes = sum(512 * file.stat().st_blocks for file in data.files()) or None
            replace(data, unsteady=read.unsteady, imports=read.imports, used=_sources(task, read)).save()
            Converted.remove(final)
            draft.rename(final)
    return outcome


def _sources(task: Task, read: Outcome) -> dict[str, str]:
    """A built-in dataset's key covers its files. No program counts, or each upgrade might convert all data again."""
    sorts = [used.HUB_REF, *([] if task.fingerprint else [used.FILE, used.LISTING, used.FOLDER])]
    inputs = (thing for thing in read.used if thing not in read.written)
    return {thing: read.used[thing] for thing in inputs if thing.partition(":")[0] in sorts}


def _run(task: Task, function: str, log: Path, hashes: Hashes) -> Outcome:
    outcome = execute(task, log, hashes, lambda _, launch: launch.function(function, None))
    return outcome if outcome.status == "ok" else replace(outcome, reason=f"{outcome.reason} (see {log})")


def _source_changed(task: Task, hashes: Hashes) -> Outcome | None:
    if task.fingerprint and task.fingerprint != existing.fingerprint(task, hashes.of_files):
        return Outcome("error", "its files changed during the run; run again")
    return None


def remove_abandoned_drafts(folder: Path) -> None:
    """They go by their names, since a kill may come before a draft has its marker, or after it has lost it."""
    for draft in folder.glob("*.draft-*"):
        if _DRAFT_NAME.fullmatch(draft.name) and not draft.is_symlink():
            with suppress(OSError), (draft / OUTPUT_MARKER).open("a") as stream:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(draft)


@contextmanager
def _draft(final: Path) -> Iterator[Path]:
    """A folder to fill, locked so that a later run can tell it from one that a kill has left."""
    draft = final.with_name(f"{final.name}.draft-{os.getpid()}")
    try:
        mark_as_output(draft)
    except OSError as error:
        raise Failure(f"cannot write to {final.parent}: {error.strerror}; choose another data_dir") from None
    with (draft / OUTPUT_MARKER).open("a") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def on_its_data(task: Task, store: Store) -> tuple[Task, Callable[[Task, Launcher], Outcome]]:
    """A trial's task and work. If its data is missing, the work only says why."""
    parts = [*([task] if task.data else []), *([origin.held_out(task)] if task.held_out else [])]
    found = [_converted(part, store) for part in parts]
    if obstacle := next((result for result in found if isinstance(result, Outcome)), None):
        return task, lambda *_: obstacle
    task = replace(task, remote=task.remote and str(_conversion(task, store).observed["url"]))
    return task, partial(_on_data, [result for result in found if isinstance(result, Converted)])


def _conversion(task: Task, store: Store) -> Outcome:
    return Outcome(**(read_cache(store.conversion_outcome(conversion_name(task))) or {}))


def _converted(task: Task, store: Store) -> Converted | Outcome:
    """A task's data, or why there is none."""
    if (conversion := _conversion(task, store)).status != "ok":
        return replace(conversion, reason=f"converting the dataset: {conversion.reason}")
    data = Converted.of(task)
    return data or Outcome("error", f"the converted data in {task.data} has gone; run again")


def _on_data(datasets: list[Converted], task: Task, launch: Launcher) -> Outcome:
    outcome = registry.kind(task.kind).run(task, launch)
    # A loader that skips what it cannot fetch looks `invalid`, which would never be retried.
    if task.remote and outcome.status in FAILED and (fault := _fault(task, datasets[0])):
        outcome = Outcome("error", fault)
    for data in datasets:  # what the data depends on, the trial depends on
        outcome.warnings += data.warnings
        outcome.unsteady += data.unsteady
        outcome.imports |= data.imports
        outcome.used |= data.used
    return outcome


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


def _upload(task: Task, hashes: Hashes) -> Outcome:
    """Send what the bucket lacks. Every run does, so that no trial trusts a copy that is not whole."""
    from benchlib.ml import aws

    data = Converted.of(task)
    assert data and task.remote
    if data.content == "in place":
        return Outcome("unsupported", "your Dataset is read in place, so there is nothing to put in S3")
    files = {str(file.relative_to(data.payload)): file for file in data.files()}
    # Some writers never give the same files twice, and the files of two conversions must not mix.
    url = f"{task.remote.rstrip('/')}/{data.folder.name.rpartition('-')[0]}-{hashes.of_files(files)}"
    hashes.save()
    bucket, prefix = s3.split(url)
    try:
        with aws.connected(task.settings) as (client, _):
            present = _sizes(client, url)
            absent = [name for name, file in files.items() if present.get(name) != file.stat().st_size]
            pool, started = ThreadPoolExecutor(_UPLOADS_AT_ONCE), time.perf_counter()
            try:
                list(pool.map(lambda name: client.upload_file(str(files[name]), bucket, f"{prefix}/{name}"), absent))
            finally:
                pool.shutdown(cancel_futures=True)
    except Failure as failure:
        return Outcome("error", str(failure))
    if data.source_seconds and len(absent) == len(files):
        data.uploads[url] = time.perf_counter() - started
        data.save()
    return Outcome(observed={"url": url})


def _fault(task: Task, data: Converted) -> str | None:
    """What is wrong with the server or its copy now, if anything: then a failed trial is not the loader's fault."""
    from benchlib.ml import aws

    try:
        with aws.connected(task.settings | ({"data_dir": task.remote} if data.existing else {})) as (client, _):
            present = _sizes(client, task.remote or "")
    except Failure as failure:
        return f"the S3 server failed during the trial: {failure}"
    lost = sum(str(file.relative_to(data.payload)) not in present for file in data.files())
    fix = "restore them" if data.existing else "run again to upload them"
    return f"{lost} objects have gone from {task.remote}; {fix}" if lost else None


def _sizes(client: Any, url: str) -> dict[str, int]:
    bucket, prefix = s3.split(url)
    prefix = prefix and f"{prefix}/"
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return {entry["Key"][len(prefix) :]: entry["Size"] for page in pages for entry in page.get("Contents", [])}
