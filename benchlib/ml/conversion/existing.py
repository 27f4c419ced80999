"""Existing shards in a conversion: reading them, and the index that is all that their own loader needs."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from benchlib.components import registry
from benchlib.core.tasks import Task
from benchlib.ml import origin, s3
from benchlib.ml.contracts import columns
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.datasets._corpus import Corpus
from benchlib.ml.existing import Folder, Place, Rows
from benchlib.store.files import hash_shards, write_json
from benchlib.store.inputs import locate

# A task's `format`, where the shards are read in place.
INDEX = "index"
# In the spool: the shards, or links to them.
_SHARDS = "shards"
_MANY_TWINS = 0.1


def place_of(task: Task) -> Place:
    dataset, path = origin.existing(task.settings), task.settings["dataset.path"]
    assert dataset
    if not s3.is_url(path):
        return Folder(path, task.folder)
    from benchlib.ml.aws import Bucket  # which imports boto3

    return Bucket(task.settings, dataset.suffixes, Path(task.spool, _SHARDS) if task.spool else None)


def fingerprint(task: Task, hash_files: Callable[[Mapping[str, Path]], str]) -> str:
    """Of any built-in dataset."""
    if isinstance(origin.builtin_dataset(task.settings), Corpus):
        hash_files = partial(hash_shards, str(locate(task.settings["dataset.path"], task.folder)))
    if not (dataset := origin.existing(task.settings)):
        return origin.fingerprint(task, hash_files)
    place = place_of(task)
    return place.fingerprint(dataset.names(place))


def open_rows(task: Task) -> Rows | None:
    if not (dataset := origin.existing(task.settings)):
        return None
    registry.import_libraries(dataset)
    return Rows(
        dataset, origin.dataset_options(task.settings), place_of(task), origin.limit_of(task.settings, task.smoke)
    )


def note(rows: Rows, left_out: Sequence[int], facts: Converted) -> None:
    """Add to the spool what a loader needs to read the shards in place."""
    dataset, place, is_remote = rows.dataset, rows.place, s3.is_url(rows.place.root)
    names = [shard.name for shard in rows.shards]
    facts.source_seconds = rows.seconds
    facts.warnings += dataset.likely_mistakes_at(place) if is_remote else []
    facts.existing = {
        "root": None if is_remote else place.root,
        "shards": names,
        "rows": len(rows),
        "is_cut": rows.is_cut,
        "notes": dataset.reading_notes([place.local(name) for name in names], rows.shards),
        "numbers": rows.numbers,
        **vars(rows.columns),
    }
    (folder := facts.folder / _SHARDS).mkdir(exist_ok=True)
    if own_index := dataset.own_index(rows.shards):
        write_json(folder / str(dataset.index), own_index)
    elif dataset.index and place.has(dataset.index):
        (folder / dataset.index).write_bytes(place.read(dataset.index))
    for name in [] if is_remote else names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(place.local(name))
    if (twins := columns.save(facts.folder, rows.quick_marks, rows.whole_marks, left_out)) > _MANY_TWINS * len(rows):
        facts.warnings.append(
            f"{twins} of {len(rows)} rows repeat another byte for byte. In place they can be counted but not told "
            "apart, so the checks of ids and order, and shuffle_quality, say little there; use varied data"
        )


def write_index(source: Converted, data: Converted) -> None:
    """The payload gets links to the user's shards, or the copies of those in S3."""
    shutil.copytree(source.folder / _SHARDS, data.payload, symlinks=True, copy_function=os.link)
    for name in columns.FILES:
        shutil.copy(source.folder / name, data.folder / name)
    if data.existing["notes"].get("unpacks"):
        data.caveats = ["unpacks the compressed shards into a private folder, on the clock, each time it is opened"]
    data.source_seconds = None
    data.save()
