"""The first half of a conversion, in a process of its own: from a dataset to a spool, with the truth about it."""

import hashlib
import pickle
import random
from array import array
from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome, Task
from benchlib.devices.cpu.parallel import in_parallel
from benchlib.ml import origin
from benchlib.ml.contracts.converted import LEADING_PROBES, Converted, write_labels
from benchlib.ml.contracts.loading import Mapped
from benchlib.ml.conversion import existing, writing
from benchlib.ml.existing import Rows
from benchlib.ml.modalities import Modality, files, images, items
from benchlib.ml.modalities.files.bundles import Note, Part, Recipe, pack
from benchlib.ml.modalities.files.findings import media_sort

# The most samples, and about the most bytes, that a core is handed at a time.
_PART, _PART_BYTES = 64, 1 << 21
_SCATTERED_PROBES = 32
_UNREADABLE = -1


class _Examined(NamedTuple):
    content: bytes | Path
    label: int | bytes
    size: int
    digest: str
    # What its modality found.
    finding: Any


def _with_modality(dataset: Any, first: bytes) -> tuple[Any, Modality]:
    """For a user's Dataset of bytes with labels. Its first item shows whether they are images, audio or video."""
    if not (sort := media_sort(first)):
        return dataset, images.MODALITY

    def bundle(index: int) -> tuple[bytes, Any]:
        data, label = dataset[index]
        return pack([data], Note(f"item {index}", [Part(sort, sort, "")], Recipe())), label

    return Mapped(bundle, range(len(dataset)), getattr(dataset, "class_names", {})), files.MODALITY


def _examine(dataset: Any, indices: list[int], modality: Modality, task: Task) -> Iterator[_Examined | str]:
    """Decodes each sample once, on all cores, to learn what it is. Where that fails, it gives the decoder's error."""
    examined = partial(_examined, modality)
    if (builtin := origin.builtin_dataset(task.settings)) and builtin.is_made_on_demand:
        parts = (indices[start : start + _PART] for start in range(0, len(indices), _PART))
        return chain.from_iterable(in_parallel(lambda part: [examined(*dataset[index]) for index in part], parts))
    # Any other may keep a place in a file, or draw random numbers, so one process reads it.
    return chain.from_iterable(in_parallel(lambda part: [examined(*item) for item in part], _read(dataset, indices)))


def _read(dataset: Any, indices: list[int]) -> Iterator[list[tuple[Any, Any]]]:
    part, size = [], 0
    for index in indices:
        content, label = dataset[index]
        part.append((content, label))
        size += len(content) if isinstance(content, bytes) else 0
        if len(part) == _PART or size > _PART_BYTES:
            yield part
            part, size = [], 0
    yield part


def _examined(modality: Modality, content: bytes | Path, label: Any) -> _Examined | str:
    try:
        encoded = content.read_bytes() if isinstance(content, Path) else content
        finding = modality.examine(encoded)
    except Exception as error:  # decoders raise many kinds
        return f"{type(error).__name__}: {error}"
    label, digest = label if isinstance(label, bytes) else int(label), hashlib.sha256(encoded).hexdigest()[:16]
    return _Examined(content, label, len(encoded), digest, finding)


def read(task: Task) -> Outcome:
    """`task.format` is set if a format is waiting that cannot read a user's Dataset in place."""
    assert task.spool
    rows, facts = existing.open_rows(task), Converted(Path(task.spool), "in place")
    dataset: Any = origin.open_dataset(task) if rows is None else rows
    if origin.is_stream(dataset):
        facts.stream = True
    elif not len(dataset):
        raise Invalid("the dataset is empty")
    else:
        # Existing shards keep their order, by which the shuffle of the loader that reads them in place is judged.
        is_whole = rows is not None and not task.settings.get("holdout")
        indices = list(range(len(dataset))) if is_whole else origin.chosen_indices(len(dataset), task, dataset)
        if not indices:
            raise Invalid("`holdout` leaves no sample to train on; lower it, or name a `validation` dataset")
        modality = origin.modality(task.settings)
        first = None if modality.is_encoded else dataset[indices[0]]
        if modality is items.MODALITY and first is not None and _is_encoded_image(first):
            dataset, modality = _with_modality(dataset, first[0])
        facts.modality = modality.name
        if modality.is_encoded:
            _spool_encoded(dataset, indices, modality, facts, task)
        else:
            numbered = chain([(indices[0], first)], ((index, dataset[index]) for index in indices[1:]))
            facts.samples = len(indices)
            facts.warnings += modality.summarise(numbered, "item {}".format, facts)
            if task.format:
                _spool_objects(dataset, indices, facts)
    if origin.stand_in(task):
        facts.warnings.append(f"{task.settings['dataset']} is not on this machine, so generated data stood in for it")
    facts.save()
    return Outcome()


def _is_encoded_image(item: Any) -> bool:
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    return is_pair and isinstance(item[0], bytes) and isinstance(item[1], Integral)


def _spool_objects(dataset: Any, indices: Iterable[int], facts: Converted) -> None:
    facts.content = "objects"
    with (facts.folder / "samples").open("wb") as stream:
        places = array("q", (writing.append(stream, pickle.dumps(dataset[index]), 0) for index in indices))
        facts.source_bytes = stream.tell()
    facts.most_bytes = max(end - start for start, end in pairwise([*places, facts.source_bytes]))
    writing.save_order(facts.folder, places)


def _spool_encoded(dataset: Any, indices: list[int], modality: Modality, facts: Converted, task: Task) -> None:
    """Keep the readable samples, numbered from 0 in the order of `indices`."""
    facts.content, facts.takes_transform = "encoded", True
    facts.details |= getattr(dataset, "details", {}) if origin.builtin_dataset(task.settings) else {}
    places = array("q", [_UNREADABLE]) * len(indices)
    # Where shards are only to be read in place, no more is copied than the probes need.
    stride = max(len(indices) // _SCATTERED_PROBES, 1) if isinstance(dataset, Rows) and not task.format else 1
    errors: dict[int, str] = {}

    def findings() -> Iterator[tuple[int, Any]]:
        # In the source's order, which lets a dataset stream through its archives.
        positions = sorted(range(len(indices)), key=indices.__getitem__)
        for position, found in zip(positions, _examine(dataset, sorted(indices), modality, task), strict=True):
            if isinstance(found, str):
                errors[position] = found
            else:
                is_copied = facts.samples < LEADING_PROBES or facts.samples % stride == 0
                _note(facts, found)
                print(found.digest, file=digests)
                places[position] = writing.append(stream, found.content if is_copied else b"", found.label)
                yield position, found.finding

    with (facts.folder / "samples").open("wb") as stream, facts.digests_file.open("w") as digests:
        warnings = modality.summarise(rest := findings(), lambda at: _name(dataset, indices[at], task), facts)
        deque(rest, maxlen=0)  # the modality need not have looked at them all
    lost = sorted(errors)
    _name_unreadable([(_name(dataset, indices[at], task), error) for at, error in errors.items()], modality, facts)
    facts.warnings += warnings
    for positions in facts.unusual.values():  # a sample's id is its position, less the lost ones before it
        positions[:] = sorted(position - bisect(lost, position) for position in positions)
    writing.save_order(facts.folder, (place for place in places if place != _UNREADABLE))
    _note_classes(dataset, facts, task)
    _save_truth(facts, stride)
    if isinstance(dataset, Rows):
        existing.note(dataset, [indices[at] for at in lost], facts)
    if (builtin := origin.builtin_dataset(task.settings)) and not origin.stand_in(task):
        facts.warnings += builtin.likely_mistakes(origin.dataset_options(task.settings), task.folder)


def _note(facts: Converted, found: _Examined) -> None:
    facts.samples += 1
    facts.source_bytes += found.size
    facts.most_bytes = max(facts.most_bytes, found.size)
    if isinstance(found.label, bytes):
        facts.most_label_bytes = max(facts.most_label_bytes, len(found.label))
    else:
        facts.classes = max(facts.classes, found.label + 1)


def _name(dataset: Any, index: int, task: Task) -> str:
    builtin = origin.builtin_dataset(task.settings)
    return builtin.describe(dataset, index) if builtin else f"item {index}"


def _name_unreadable(failures: list[tuple[str, str]], modality: Modality, facts: Converted) -> None:
    print(*(f"cannot be decoded: {name}: {error}\n" for name, error in failures), sep="", end="")
    names = [name for name, _ in failures]
    named = ", ".join(names[:5]) + (", and more that the conversion's log names" if len(names) > 5 else "")
    if not facts.samples:  # the fault may then well lie with the decoder
        raise Invalid(
            f"no {modality.noun} could be decoded: {named}; the first failed with {failures[0][1]}; "
            "for other files see `decode` in docs/guides/files.md"
        )
    if names:
        facts.warnings.append(f"left out {len(names)} that could not be decoded: {named}; repair or remove them")


def _note_classes(dataset: Any, facts: Converted, task: Task) -> None:
    names = origin.class_names(task.settings, task.folder) or getattr(dataset, "class_names", {})
    facts.class_names = {str(label): name for label, name in names.items()}
    facts.classes = max(facts.classes, max(names, default=-1) + 1)


def _save_truth(facts: Converted, stride: int) -> None:
    samples = writing.Spool(facts)
    write_labels(facts.labels_file, (samples.record(index)[1] for index in range(len(samples))))
    ids, copied = range(len(samples)), range(0, len(samples), stride)
    facts.probes.mkdir()
    for sample_id in {*ids[:LEADING_PROBES], *random.Random(0).sample(copied, min(_SCATTERED_PROBES, len(copied)))}:
        (facts.probes / str(sample_id)).write_bytes(samples[sample_id].data)
