"""Opening the loader under test."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from benchlib.components import plugins, registry
from benchlib.core.clock import time
from benchlib.core.contracts import Batch, Invalid, Unsupported
from benchlib.core.settings import label, options_of
from benchlib.core.tasks import Task
from benchlib.measure.ranks import Group
from benchlib.ml import catalog, origin
from benchlib.ml.contracts.columns import InPlace
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.loading import Draw, Feed, ImageTransform, Source
from benchlib.ml.formats.files import FileDataset
from benchlib.ml.loading import feeds
from benchlib.ml.loading.settings import OPTIONS, own_loader
from benchlib.ml.modalities.images import DECODERS


class _TensorFiles(FileDataset):
    """The `dataset` argument: each item is a Batch of one sample, whose image is a tensor."""

    def __init__(self, feed: Feed) -> None:
        from torch.utils.data import default_convert

        super().__init__(feed)
        self._convert: Callable[[Any], Any] = default_convert

    def __getitem__(self, index: int) -> Batch:
        item = super().__getitem__(index)
        return Batch(item.ids, self._convert(item.inputs), self._convert(item.targets))


def _open_own(reference: str, task: Task, group: Group, make_feed: Callable[[], Feed] | None) -> Source:
    """Opens a loader that the user brought, and learns what it must deliver."""
    found = plugins.load(reference, task.settings, task.folder)
    is_factory = inspect.isclass(found) or (callable(found) and not isinstance(found, Iterable))
    parameters = plugins.parameters(found) if is_factory else {}
    feed = make_feed() if make_feed and ("dataset" in parameters or _takes_any(parameters)) else None
    arguments = _arguments(parameters, task, group, feed) if is_factory else {}
    if not is_factory and options_of(task.settings, "loader"):
        raise Unsupported(f"{reference} is a ready loader and takes no options; name a function that makes it")
    make: Callable[[], Any] = partial(found, **arguments) if is_factory else lambda: found
    plugins.seed_libraries(task.seed)
    started = time.perf_counter()
    loader = make()
    setup_seconds = time.perf_counter() - started
    if not isinstance(loader, Iterable):
        raise Invalid(f"{reference} gave {type(loader).__name__}, not an iterable of batches such as a DataLoader")
    parts = loader.values() if isinstance(loader, dict) else loader if isinstance(loader, list | tuple) else []
    if any(hasattr(part, "dataset") for part in parts):
        raise Invalid(f"{reference} gave several loaders; name a function that returns the one to measure")

    source = Source(partial(_epoch, loader, make), feed=feed, startup_seconds=setup_seconds)
    if hasattr(loader, "load_state_dict"):
        source.resumable = partial(_epoch, loader, make, 0)
    _read_attributes(loader, source, group.size)
    source.draw = _draw(loader, group.size, told_rank="rank" in arguments)
    source.unsharded &= "rank" not in arguments
    _confirm_workers(reference, task, loader, passed=bool({"workers", "num_workers"} & set(arguments)))
    source.batch_size = source.batch_size or task.settings["batch_size"]
    if feed:
        whole = len(arguments["dataset"]) if isinstance(arguments["dataset"], Sized) else None
        source.samples, source.share = whole, source.share if source.samples in (whole, None) else None
    elif task.settings["filter"] or task.remote:
        raise Unsupported(f"{reference} takes no `dataset` argument, so it cannot be filtered or read from S3")
    source.caveats += [
        f"takes no `{name}` argument, so {name}={label(task.settings[name])} did not reach it"
        for name in ("dataset", "shuffle", *([] if feed else ["image_size", "transform", "sequence_length"]))
        if task.settings.get(name) is not None and name not in arguments
    ]
    source.may_preload = not (inspect.isgeneratorfunction(found) or hasattr(loader, "dataset"))
    return source


def _epoch(loader: Any, make: Callable[[], Any], number: int) -> Any:
    samplers: list[Any] = [getattr(loader, "batch_sampler", None), _item_sampler(loader)]
    for sampler in samplers:
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(number)
    return make() if number and isinstance(loader, Iterator) else loader


def _item_sampler(loader: Any) -> Any:
    """A DataLoader that was given a `batch_sampler` also has a `sampler`, which it never uses."""
    batches = getattr(loader, "batch_sampler", None)
    return getattr(loader if batches is None else batches, "sampler", None)


def _takes_any(parameters: dict[str, inspect.Parameter]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _arguments(parameters: dict[str, inspect.Parameter], task: Task, group: Group, feed: Feed | None) -> dict[str, Any]:
    """The loader's options, and those of the spec's settings that it names as parameters."""
    takes_any = _takes_any(parameters)
    arguments: dict[str, Any] = {}
    for setting in ("batch_size", "workers", "shuffle", "image_size", "batches"):
        name = "num_workers" if setting == "workers" and "num_workers" in parameters else setting
        value = task.settings[setting]
        if value is None and name in parameters and parameters[name].default is inspect.Parameter.empty:
            value = OPTIONS[setting].default
        if value is not None and (name in parameters or (takes_any and setting not in ("batches", "image_size"))):
            arguments[name] = value
    length = task.settings.get("sequence_length") or (feed and getattr(feed.labels, "length", None))
    if length and ("sequence_length" in parameters or (takes_any and not feed)):
        arguments["sequence_length"] = length
    if "seed" in parameters:
        arguments["seed"] = task.seed
    # A parameter that has a default keeps it when there is one rank: it may mean something else.
    for name, value in {"rank": group.rank, "ranks": group.size, "world_size": group.size}.items():
        if name in parameters and (group.size > 1 or parameters[name].default is inspect.Parameter.empty):
            arguments[name] = value
    if feed:
        arguments["dataset"] = _TensorFiles(feed) if feed.in_place is None else feed.in_place
    return arguments | plugins.arguments(options_of(task.settings, "loader"))


def _read_attributes(loader: Any, source: Source, ranks: int) -> None:
    """A torch DataLoader says what it is going to do."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(loader, torch.utils.data.DataLoader)):
        return
    batching = loader.batch_sampler if type(loader.batch_sampler) is torch.utils.data.BatchSampler else loader
    source.batch_size, source.workers = batching.batch_size, loader.num_workers
    source.prefetch = loader.prefetch_factor or 0
    source.streams = origin.is_stream(loader.dataset)
    # Any other sampler of batches may drop, repeat or shard what its own sampler gives it.
    is_opaque = loader.batch_sampler is not None and not batching.batch_size
    counted = loader.dataset if source.streams else None if is_opaque else _item_sampler(loader)
    if batching.batch_size and isinstance(counted, Sized):
        source.samples, source.share = len(counted), None if source.streams else len(counted)
    if isinstance(counted, torch.utils.data.DistributedSampler) and counted.num_replicas == ranks:
        source.samples = len(loader.dataset)
        source.may_pad = max(counted.total_size - source.samples, 0)
        source.may_drop = max(source.samples - counted.total_size, 0)
    elif ranks > 1:
        source.samples = None  # each rank may have a part of the data, or all of it
        plain = type(counted) in (torch.utils.data.RandomSampler, torch.utils.data.SequentialSampler)
        source.unsharded = plain and not isinstance(loader.dataset, torch.utils.data.Subset)
    if batching.drop_last:
        source.may_drop += (batching.batch_size - 1) * ranks * (max(loader.num_workers, 1) if source.streams else 1)


def _draw(loader: Any, ranks: int, told_rank: bool) -> Draw | None:
    if ranks == 1:
        return None
    from torch.utils.data import DistributedSampler, Subset

    sampler = _item_sampler(loader)
    if getattr(type(sampler), "__iter__", None) is not DistributedSampler.__iter__:
        return None
    if sampler.num_replicas != ranks and (told_rank or isinstance(sampler.dataset, Subset)):
        return None  # the dataset may already be only this rank's, or this node's
    return Draw(sampler.rank, sampler.num_replicas, sampler.seed if sampler.shuffle else None)


def _confirm_workers(reference: str, task: Task, loader: Any, passed: bool) -> None:
    """Refuse to label a trial with a number of workers that it did not have."""
    wanted = task.settings["workers"]
    actual = getattr(loader, "num_workers", wanted if passed else 0)
    if wanted is None or actual == wanted:
        return
    if passed:
        raise Invalid(f"{reference} was given workers={wanted} and made a loader with {actual}")
    raise Unsupported(f"{reference} takes no `workers` argument, so it cannot run with workers={wanted}; add one")


@dataclass
class Opener:
    task: Task
    data: Converted | None
    group: Group
    # Whether to open it anew for each epoch, so that it keeps no data in caches of its own.
    for_each_epoch: bool = False
    # For passes besides the measured one: other ids, or a stand-in for a Dataset that is read in place.
    ids: Sequence[int] | None = None
    stand_in: Callable[[Any], Any] = lambda dataset: dataset

    @property
    def own_loader(self) -> str | None:
        return own_loader(self.task.settings)

    def open(self) -> Source:
        if self.own_loader:
            source = _open_own(self.own_loader, self.task, self.group, self._feed if self.data else None)
        else:
            source = self._builtin()
        source.data = self.data if source.feed else None
        source.caveats += source.data.caveats if source.data else []
        if source.data and self._ignores_transform(source.data):
            why = (
                "transforms none of these files" if source.data.is_encoded else "reads your Dataset's items as they are"
            )
            source.caveats.append(f"{why}; `transform` and `image_size` did nothing")
        return source

    def _ignores_transform(self, data: Converted) -> bool:
        """Whether the spec asks for work on images that the items do not hold, or that the loader never sees."""
        settings, options = self.task.settings, options_of(self.task.settings, "transform")
        is_default = settings["transform"] == "standard" and ImageTransform(0, **options) == ImageTransform(0)
        untouched = self.own_loader and data.content == "in place"
        return bool((settings["image_size"] or not is_default) and (untouched or not data.takes_transform))

    def _feed(self) -> Feed:
        assert self.data
        feed = feeds.make_feed(self.task, self.data, self.group)
        feed.ids = self.ids or feed.ids
        if self.data.content == "in place":
            feed.in_place = self.stand_in(feeds.in_place(self.task))
        if self.data.existing:
            feed.existing = InPlace(self.data)
            feed.stored = feed.existing.rows  # with those that were left out, which it drops as under a filter
        return feed

    def _builtin(self) -> Source:
        assert self.data
        name, feed = self.task.settings["loader"], self._feed()
        loader, streams = catalog.loader(name), feed.in_place is not None and origin.is_stream(feed.in_place)
        if streams and not loader.reads_streams:
            raise Unsupported(f"{name} needs a map-style Dataset; an iterable one runs with pytorch")
        samples: int | None = len(feed.ids)
        if feed.in_place is not None:
            samples = len(feed.in_place) if isinstance(feed.in_place, Sized) else None
            feed.stored, feed.ids = samples or 0, range(samples or 0)
            if not streams:
                feed.in_place = cast(Any, feed.prepare).in_place(feed.in_place)
        feed.workers = feed.workers or int(loader.threaded)
        decoder = feed.options.get("decoder")
        caveats = feeds.use_decoder(feed, decoder, self.data) if decoder in DECODERS else []

        registry.import_libraries(loader)
        started = time.perf_counter()
        source = loader.open(feed)
        source.startup_seconds = time.perf_counter() - started
        source.feed, source.samples, source.streams = feed, samples, streams
        source.batch_size, source.workers = feed.batch_size, feed.workers
        source.prefetch = feed.options.get("prefetch", 0)
        source.threaded |= loader.threaded
        source.own_pixels |= decoder in DECODERS
        source.caveats = caveats + source.caveats
        if source.own_pixels:
            source.caveats.append("decodes and scales with other code than Pillow's; see pixel_difference")
        if feed.options.get("pin_memory") and feed.device == "cpu":
            source.caveats.append("cannot pin memory without a GPU, so pin_memory did nothing; set `target: cuda`")
        if streams and feed.shuffle:
            source.caveats.append("cannot shuffle an iterable dataset, so it reads it in its own order")
        if self.data.content == "objects":
            source.caveats.append(
                "reads your Dataset's items as stored at conversion, so that Dataset's work is not timed"
            )
        return source
