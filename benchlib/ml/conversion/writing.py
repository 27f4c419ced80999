"""The second half of a conversion, in the library's environment: from a spool to one format, on the clock."""

import shutil
from dataclasses import replace
from pathlib import Path

from benchlib.components import registry
from benchlib.core.clock import time
from benchlib.core.contracts import Unsupported
from benchlib.core.tasks import Outcome, Task
from benchlib.ml import catalog
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.conversion import existing
from benchlib.ml.conversion.spool import Spool


def write(task: Task) -> Outcome:
    assert task.spool and task.data and task.format
    source = Converted.find(Path(task.spool))
    assert source
    data = replace(source, folder=Path(task.data))
    if source.is_encoded:
        shutil.copytree(source.probes, data.probes)
        shutil.copy(source.labels_file, data.labels_file)
        shutil.copy(source.digests_file, data.digests_file)
    if task.format == existing.INDEX:
        existing.write_index(source, data)
        return Outcome()

    data_format, data.existing = catalog.data_format(task.format), {}
    if source.stream and (task.settings["dataset.limit"] or not data_format.reads_in_place):
        raise Unsupported("an iterable dataset has no ids, so it cannot be converted or given a limit")
    if not source.is_encoded and data_format.reads_in_place:
        replace(data, content="in place").save()
        return Outcome()

    data.payload.mkdir()
    registry.import_libraries(data_format)
    started = time.perf_counter()
    data.caveats = data_format.write(Spool(source), data.payload, task.format_options) or []
    data.seconds = time.perf_counter() - started
    data.save()
    return Outcome()
