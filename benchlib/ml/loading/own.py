"""Opening a loader that the user brought, and learning what it must deliver."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial
from typing import Any

from benchlib.components import plugins
from benchlib.core.clock import time
from benchlib.core.contracts import Batch, Invalid, Unsupported
from benchlib.core.settings import label, options_of
from benchlib.core.tasks import Task
from benchlib.measure.ranks import Group
from benchlib.ml import origin
from benchlib.ml.contracts.loading import Draw, Feed, Source
from benchlib.ml.formats.files import FileDataset
from benchlib.ml.loading.settings import OPTIONS


class _TensorFiles(FileDataset):
    """The `dataset` argument: each item is a Batch of one sample, whose image is a tensor."""

    def __init__(self, feed: Feed) -> None:
        from torch.utils.data import default_convert

        super().__init__(feed)
        self._convert: Callable[[Any], Any] = default_convert

    def __getitem__(self, index: int) -> Batch:
        item = super().__getitem__(index)
        return Batch(item.ids, self._convert(item.inputs), self._convert(item.targets))


def open_own(reference: str, task: Task, group: Group, make_feed: Callable[[], Feed] | None) -> Source:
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
