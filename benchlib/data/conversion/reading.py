"""The first half of a conversion, in a process of its own: from a dataset to a spool, with the truth about it."""

import pickle
import random
from array import array
from collections.abc import Iterable
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from typing import Any

from benchlib.components import origin
from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome, Task
from benchlib.data.conversion import spool
from benchlib.data.conversion.examining import Examined, examine
from benchlib.modalities.boxes import packing
from benchlib.modalities.images import decoders, items, shades
from benchlib.store.converted import LEADING_PROBES, Converted

_SCATTERED_PROBES = 32
_UNREADABLE = -1
_DEEP_ITEMS_REVIEWED = 256


def read(task: Task) -> Outcome:
    """`task.format` is set if a format is waiting that cannot read a user's Dataset in place."""
    assert task.spool
    dataset, facts = origin.open_dataset(task), Converted(Path(task.spool), "in place")
    if origin.is_stream(dataset):
        facts.stream = True
    elif not len(dataset):
        raise Invalid("the dataset is empty")
    else:
        indices = origin.chosen_indices(len(dataset), task)
        if not indices:
            raise Invalid("`holdout` leaves no sample to train on; lower it, or name a `validation` dataset")
        builtin = origin.builtin_dataset(task.settings)
        if (builtin and not (builtin.has_questions or builtin.has_text)) or _is_encoded_image(
            first := dataset[indices[0]]
        ):
            _spool_images(dataset, indices, facts, task)
        else:
            _note_items(dataset, indices, first, facts)
            if task.format:
                _spool_objects(dataset, indices, facts)
    if origin.stand_in(task):
        facts.warnings.append(f"{task.settings['dataset']} is not on this machine, so generated data stood in for it")
    facts.save()
    return Outcome()


def _is_encoded_image(item: Any) -> bool:
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    return is_pair and isinstance(item[0], bytes) and isinstance(item[1], Integral)


def _note_items(dataset: Any, indices: list[int], first: Any, facts: Converted) -> None:
    """The first item stands for all, since a Dataset that is read in place may be slow."""
    facts.masks, warnings = items.find_masks(first)
    pictures = items.pictures_in(items.parts_of(first), facts.masks).values()
    facts.samples, facts.has_pil_images = len(indices), bool(pictures)
    facts.side = next((each.width for each in pictures if each.width == each.height), None)
    deep = {
        f"item {index}{place}": shades.shades_of(picture)
        for index in (indices[:_DEEP_ITEMS_REVIEWED] if any(map(shades.is_deep, pictures)) else [])
        for place, picture in items.pictures_in(items.parts_of(dataset[index]), facts.masks).items()
        if shades.is_deep(picture)
    }
    facts.warnings += warnings + shades.review(deep)


def _spool_objects(dataset: Any, indices: Iterable[int], facts: Converted) -> None:
    facts.content = "objects"
    with (facts.folder / "samples").open("wb") as stream:
        places = array("q", (spool.append(stream, pickle.dumps(dataset[index]), 0) for index in indices))
        facts.source_bytes = stream.tell()
    facts.most_bytes = max(end - start for start, end in pairwise([*places, facts.source_bytes]))
    spool.save_order(facts.folder, places)


def _spool_images(dataset: Any, indices: list[int], facts: Converted, task: Task) -> None:
    """Keep the readable images, numbered from 0 in the order of `indices`."""
    facts.content = "images"
    places = array("q", [_UNREADABLE]) * len(indices)
    unusual, deep = dict[int, str](), dict[str, shades.Shades]()
    with (facts.folder / "samples").open("wb") as stream, facts.digests_file.open("w") as digests:
        # In the source's order, which lets a dataset stream through its archives.
        positions = sorted(range(len(indices)), key=indices.__getitem__)
        for position, found in zip(positions, examine(dataset, sorted(indices), task), strict=True):
            if found:
                _note(facts, found)
                print(found.digest, file=digests)
                places[position] = spool.append(stream, found.content, found.label)
                if found.encoding not in decoders.PLAIN:
                    unusual[position] = found.encoding
                if found.deep:
                    deep[_name(dataset, indices[position], task)] = found.deep
    lost = sorted(index for index, place in zip(indices, places, strict=True) if place == _UNREADABLE)
    _name_unreadable([_name(dataset, index, task) for index in lost], facts)
    facts.warnings += shades.review(deep)
    for sample_id, position in enumerate(each for each, place in enumerate(places) if place != _UNREADABLE):
        if position in unusual:
            facts.unusual.setdefault(unusual[position], []).append(sample_id)
    spool.save_order(facts.folder, (place for place in places if place != _UNREADABLE))
    _note_classes(dataset, facts, task)
    _save_truth(facts)
    if (builtin := origin.builtin_dataset(task.settings)) and not origin.stand_in(task):
        facts.warnings += builtin.doubts(origin.dataset_options(task.settings), task.folder)


def _note(facts: Converted, image: Examined) -> None:
    size, label, encoding = image.size, image.label, image.encoding
    facts.source_bytes += size
    facts.most_bytes = max(facts.most_bytes, size)
    square = image.width == image.height and (not facts.samples or facts.side == image.width)
    facts.side, facts.samples = image.width if square else None, facts.samples + 1
    facts.encodings[encoding] = max(facts.encodings.get(encoding, 0), image.width * image.height)
    if isinstance(label, bytes):
        facts.most_boxes = max(facts.most_boxes, len(packing.unpack(label)), 1)
    else:
        facts.classes = max(facts.classes, label + 1)


def _name(dataset: Any, index: int, task: Task) -> str:
    builtin = origin.builtin_dataset(task.settings)
    return builtin.describe(dataset, index) if builtin else f"item {index}"


def _name_unreadable(names: list[str], facts: Converted) -> None:
    print(*(f"cannot be decoded: {each}\n" for each in names), sep="", end="")
    named = ", ".join(names[:5]) + (", and more that the conversion's log names" if len(names) > 5 else "")
    if not facts.samples:
        raise Invalid(f"no image could be decoded: {named}")
    if names:
        facts.warnings.append(f"left out {len(names)} that could not be decoded: {named}; repair or remove them")


def _note_classes(dataset: Any, facts: Converted, task: Task) -> None:
    names = origin.class_names(task.settings, task.folder) or getattr(dataset, "class_names", {})
    facts.class_names = {str(label): name for label, name in names.items()}
    facts.classes = max(facts.classes, max(names, default=-1) + 1)


def _save_truth(facts: Converted) -> None:
    samples = spool.Spool(facts)
    facts.save_labels(samples.record(index)[1] for index in range(len(samples)))
    ids = range(len(samples))
    facts.probes.mkdir()
    for sample_id in {*ids[:LEADING_PROBES], *random.Random(0).sample(ids, min(_SCATTERED_PROBES, len(ids)))}:
        (facts.probes / str(sample_id)).write_bytes(samples[sample_id].data)
