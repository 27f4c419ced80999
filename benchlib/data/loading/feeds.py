"""From a configuration to what its loader is asked to deliver."""

import importlib
from typing import TYPE_CHECKING, Any

from benchlib.components import origin, registry
from benchlib.core.contracts import Unsupported
from benchlib.core.loading import Feed, Steps
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task
from benchlib.data.loading.filtering import wanted_ids
from benchlib.modalities.images import decoders
from benchlib.store.converted import Converted
from benchlib.trial.ranks import Group

if TYPE_CHECKING:
    from benchlib.data.loading.preparation import Own, Standard

_DEFAULT_IMAGE_SIZE = 224


def make_feed(task: Task, data: Converted, group: Group) -> Feed:
    from benchlib.data.loading import preparation
    from benchlib.modalities.images import image_formats  # noqa: F401

    settings, transform = task.settings, make_transform(task, data)
    standard = isinstance(transform, preparation.Standard) and data.content == "images"
    return Feed(
        folder=data.payload,
        url=task.remote,
        cache=group.new_folder(),
        prepare=transform if data.content == "images" else preparation.Objects(transform),
        steps=steps_of(task, data) if standard else None,
        encodings=data.unusual,
        stored=data.samples,
        ids=wanted_ids(data, settings["filter"]),
        most_boxes=data.most_boxes,
        batch_size=settings["batch_size"],
        workers=settings["workers"],
        shuffle=settings["shuffle"],
        seed=task.seed,
        options=options_of(settings, "loader"),
        rank=group.rank,
        ranks=group.size,
        device=group.device,
    )


def steps_of(task: Task, data: Converted) -> Steps:
    size = task.settings["image_size"] or min(data.side or _DEFAULT_IMAGE_SIZE, _DEFAULT_IMAGE_SIZE)
    own = registry.plugin_reference("transforms", task.settings["transform"])
    return Steps(size, **({} if own else options_of(task.settings, "transform")))


def make_transform(task: Task, data: Converted) -> "Standard | Own":
    from benchlib.data.loading import preparation

    steps = steps_of(task, data)
    if not (reference := registry.plugin_reference("transforms", task.settings["transform"])):
        return preparation.Standard(steps, data.most_boxes, data.masks)
    own = preparation.Own(reference, task.settings, task.folder, steps.size, data.most_boxes, data.masks)
    if not callable(own.function):  # this also imports it, before any clock starts
        raise Unsupported(f"{reference} gave {type(own.function).__name__}, not a function of an image")
    if data.masks and not own.takes_masks:
        raise Unsupported(
            f"{reference} takes one image, so the mask in item{data.masks[0]} cannot follow it; "
            "take (image, mask) and return both, or use torchvision.transforms.v2"
        )
    return own


def use_decoder(feed: Feed, name: str, data: Converted) -> list[str]:
    """Gives a caveat if Pillow has to stand in for some images."""
    from benchlib.data.loading.preparation import OnTensors

    if not feed.steps:
        raise Unsupported(f"`decoder: {name}` needs encoded images and the standard transform; use pillow")
    decoder = decoders.DECODERS[name]
    others, which = decoders.left_to_pillow(data.unusual, decoder.reads, feed.wanted)
    if len(others) == len(feed.ids):
        raise Unsupported(f"`decoder: {name}` does not read {which} as Pillow does; use pillow")
    importlib.import_module(decoder.module)
    feed.prepare = OnTensors(feed.steps, feed.most_boxes, decoder=decoder.decode, left_to_pillow=others)
    return [f"leaves {which} to Pillow, since {name} does not read them as Pillow does"] if others else []


def in_place(task: Task) -> Any:
    from torch.utils.data import Subset

    dataset = origin.open_dataset(task)
    if origin.is_stream(dataset) or not (origin.limit_of(task.settings, task.smoke) or task.settings.get("holdout")):
        return dataset
    return Subset(dataset, origin.chosen_indices(len(dataset), task))
