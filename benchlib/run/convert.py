"""The convert job: one dataset, one format, all or nothing."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from benchlib.core.contracts import Outcome, Task
from benchlib.run.launcher import execute
from benchlib.support import origin
from benchlib.support.converted import Converted
from benchlib.support.files import mark_as_output
from benchlib.support.hashes import Hashes
from benchlib.support.store import Store


def run_conversion(task: Task, store: Store) -> Outcome:
    """A failure is an outcome, not an exception: the trials that need the data report it."""
    assert task.data
    final = Path(task.data)
    draft = final.with_name(f"{final.name}.draft-{os.getpid()}")
    try:
        mark_as_output(draft)
    except OSError as error:
        return Outcome("error", f"cannot write to {final.parent}: {error.strerror}; choose another data_dir")
    hashes = Hashes(store.hashes)
    try:
        outcome = execute(
            replace(task, data=str(draft)),
            store.conversion_log(final.name),
            hashes,
            lambda _, launch: launch.function("benchlib.run.conversion:convert", None),
        )
        if task.fingerprint and task.fingerprint != hashes.of_files(origin.source_files(task.settings, task.folder)):
            return Outcome("error", "its files changed during the run; run again")
        if outcome.status == "ok" and (data := Converted.find(draft)):
            replace(data, unsteady=outcome.unsteady, imports=outcome.imports).save()
            os.sync()  # or the disk would still be writing during the first trials
            shutil.rmtree(final, ignore_errors=True)
            draft.rename(final)
        return outcome
    finally:
        shutil.rmtree(draft, ignore_errors=True)
