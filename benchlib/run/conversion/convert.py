"""The convert job: one dataset, read once and written in each format, each all or nothing."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from benchlib.components import used
from benchlib.core.contracts import Failure
from benchlib.core.tasks import Conversion, Outcome, Task
from benchlib.ml import origin
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.conversion import existing
from benchlib.run.conversion import download, remote
from benchlib.run.processes.launcher import execute
from benchlib.run.progress import announce
from benchlib.store.files import OUTPUT_MARKER, mark_as_output, write_json
from benchlib.store.hashes import Hashes
from benchlib.store.paths import Store, conversion_name

_DRAFT_NAME = re.compile(r"[\w-]+-[0-9a-f]{16}\.draft-\d+")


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
            outcome = remote.upload(task, hashes)
        write_json(store.conversion_outcome(conversion_name(task)), asdict(outcome))


def _convert(conversions: list[Conversion], store: Store, hashes: Hashes) -> dict[str | None, Outcome]:
    writings = [conversion.writing for conversion in conversions]
    reading = next(
        (conversion.reading for conversion in conversions if conversion.reading.format), conversions[0].reading
    )
    try:
        download.fetch_all(origin.downloads(reading), store)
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
