"""From a configuration to what its loader is asked to deliver."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from benchlib.components import plugins, registry
from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task
from benchlib.core.text import did_you_mean
from benchlib.measure.ranks import Group
from benchlib.ml import modalities, origin
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.loading import Feed
from benchlib.ml.modalities import images


def chosen_labels(wanted: Sequence[str], names: Mapping[int, str]) -> set[int]:
    """A class goes by its name, then by that in any letter case, then by its number."""
    known = {str(label): label for label in names}
    known |= {name.lower(): label for label, name in names.items()} | {name: label for label, name in names.items()}
    for word in wanted:
        if word not in known and word.lower() not in known:
            some = ", ".join(list(names.values())[:12]) + (", …" if len(names) > 12 else "")
            fix = did_you_mean(word, names.values()) or f"choose from {some}"
            raise Failure(f"the dataset has no class `{word}`; {fix}")
    return {known[word if word in known else word.lower()] for word in wanted}


def _wanted_ids(data: Converted, wanted: Sequence[str] | None) -> Sequence[int]:
    """A sample with several classes is wanted if any of them is."""
    if not wanted:
        return range(data.samples)
    if not data.is_encoded:
        raise Unsupported("`filter` needs labels that benchlib knows; use `imagefolder`, or items of (bytes, label)")
    labels = data.labels()
    names = {int(label): name for label, name in data.class_names.items()}
    chosen = chosen_labels(wanted, names or {label: str(label) for label in labels if isinstance(label, int)})
    shown = map(modalities.find(data.modality).labels(data).classes, labels)
    ids = [sample_id for sample_id, classes in enumerate(shown) if not chosen.isdisjoint(classes)]
    if not ids:
        raise Failure(f"none of the {len(labels)} samples is of class {', '.join(wanted)}; change `filter` or `limit`")
    return ids


def make_feed(task: Task, data: Converted, group: Group) -> Feed:
    settings, transform = task.settings, make_transform(task, data)
    return Feed(
        folder=data.payload,
        url=task.remote,
        cache=group.new_folder(),
        prepare=transform,
        standard=getattr(transform, "standard", None),
        encodings=data.unusual,
        stored=data.samples,
        ids=_wanted_ids(data, settings["filter"]),
        labels=modalities.find(data.modality).labels(data),
        batch_size=settings["batch_size"],
        workers=settings["workers"],
        shuffle=settings["shuffle"],
        seed=task.seed,
        options=options_of(settings, "loader"),
        rank=group.rank,
        ranks=group.size,
        device=group.device,
    )


def make_transform(task: Task, data: Converted) -> Any:
    settings, reference = task.settings, registry.plugin_reference("transforms", task.settings["transform"])
    options = options_of(settings, "transform")
    make_own = partial(plugins.made, reference, options, settings, task.folder) if reference else None
    if decoder := origin.modality(settings).own_decoder(settings):
        make_own = partial(plugins.load, decoder, settings, task.folder)
    return modalities.find(data.modality).prepare(data, settings, make_own)


def without_random_steps(task: Task) -> Task:
    """Those of a user's own transform cannot be turned off, and those that can be drawn again need not be."""
    repeats_draws = (data := Converted.of(task)) and modalities.find(data.modality).repeats_draws
    if repeats_draws or task.settings["transform"] not in registry.builtin("transforms"):
        return task
    crop = task.settings["transform.crop"].replace("random", "center")
    return replace(task, settings=task.settings | {"transform.crop": crop, "transform.flip": False})


def use_decoder(feed: Feed, name: str, data: Converted) -> list[str]:
    """Gives a caveat if Pillow has to stand in for some images."""
    from benchlib.ml.modalities.images.preparation import OnTensors

    if not feed.standard:
        raise Unsupported(f"`decoder: {name}` needs encoded images and the standard transform; use pillow")
    decoder = images.DECODERS[name]
    others, which = images.left_to_pillow(data.unusual, decoder.reads, feed.wanted)
    if len(others) == len(feed.ids):
        raise Unsupported(f"`decoder: {name}` does not read {which} as Pillow does; use pillow")
    importlib.import_module(decoder.module)
    feed.prepare = OnTensors(feed.standard, feed.labels, decoder=decoder.decode, left_to_pillow=others)
    return [f"leaves {which} to Pillow, since {name} does not read them as Pillow does"] if others else []


def in_place(task: Task) -> Any:
    from torch.utils.data import Subset

    dataset = origin.open_dataset(task)
    if origin.is_stream(dataset) or not (origin.limit_of(task.settings, task.smoke) or task.settings.get("holdout")):
        return dataset
    return Subset(dataset, origin.chosen_indices(len(dataset), task))
