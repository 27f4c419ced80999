"""Opening the loader under test, built in or the user's, and learning what it must deliver."""

import inspect
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benchlib.core.contracts import Feed, Invalid, Task, Unsupported
from benchlib.core.settings import label, options_of
from benchlib.formats.files import FileDataset
from benchlib.kinds.loader import LoaderKind
from benchlib.support import origin, plugins, registry
from benchlib.support.converted import Converted

_DEFAULT_IMAGE_SIZE = 224


@dataclass
class Source:
    # Called before an epoch's clock starts; the work must happen while its result is iterated.
    epoch: Callable[[int], Iterable[Any]]
    # The spec's data, if the loader reads it.
    data: Converted | None = None
    image_size: int = _DEFAULT_IMAGE_SIZE
    samples: int | None = None
    # How many samples a documented `drop_last` may leave out.
    droppable: int = 0
    batch_size: int | None = None
    workers: int = 0
    prefetch: int = 0
    # An iterable dataset, which each worker runs whole unless it shards itself.
    streams: bool = False
    # A map-style DataLoader: its sampler says how many samples each batch was made from.
    sampled: bool = False
    # How long it took to make a loader that may have done its work meanwhile.
    setup_seconds: float = 0
    caveats: list[str] = field(default_factory=list)


def open_source(task: Task, data: Converted | None) -> Source:
    reference = registry.plugin_reference("loaders", task.settings["loader"])
    if reference:
        return _own(reference, task, data)
    assert data
    return _builtin(task, data)


def _builtin(task: Task, data: Converted) -> Source:
    from benchlib.kinds.loader.preparation import Numbered

    feed, size = _feed(task, data), _image_size(task, data)
    samples: int | None = data.samples
    streams = False
    if data.content == "in place":
        dataset = _in_place(task)
        streams = origin.is_stream(dataset)
        samples = len(dataset) if isinstance(dataset, Sized) else None
        feed.in_place = dataset if streams else Numbered(dataset, size)
    epoch = registry.loader(task.settings["loader"]).open(feed)
    source = Source(epoch, data, size, samples, 0, feed.batch_size, feed.workers, streams=streams)
    source.prefetch = feed.options.get("prefetch", 0)
    if streams and feed.shuffle:
        source.caveats.append("cannot shuffle an iterable dataset, so it reads it in its own order")
    if data.content == "objects":
        source.caveats.append("reads your Dataset's items as stored at conversion, so that Dataset's work is not timed")
    return source


def _image_size(task: Task, data: Converted) -> int:
    return task.settings["image_size"] or min(data.side or _DEFAULT_IMAGE_SIZE, _DEFAULT_IMAGE_SIZE)


def _feed(task: Task, data: Converted) -> Feed:
    from benchlib.kinds.loader import preparation
    from benchlib.support import images

    images.load_decoders()
    settings = task.settings
    prepare = preparation.prepare_image if data.content == "images" else preparation.prepare_object
    return Feed(
        folder=data.payload,
        prepare=partial(prepare, _image_size(task, data)),
        batch_size=settings["batch_size"],
        workers=settings["workers"],
        shuffle=settings["shuffle"],
        seed=task.seed,
        options=options_of(settings, "loader"),
    )


def _in_place(task: Task) -> Any:
    from torch.utils.data import Subset

    dataset = origin.open_dataset(task)
    if origin.is_stream(dataset) or not origin.limit_of(task.settings, task.smoke):
        return dataset
    return Subset(dataset, origin.chosen_indices(len(dataset), task))


def _own(reference: str, task: Task, data: Converted | None) -> Source:
    found = plugins.load(reference, task.settings, task.folder)
    is_factory = inspect.isclass(found) or (callable(found) and not isinstance(found, Iterable))
    arguments = _arguments(found, task, data) if is_factory else {}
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

    source = Source(lambda number: make() if number and isinstance(loader, Iterator) else loader)
    _read_attributes(loader, source)
    _confirm_workers(reference, task, loader, passed=bool({"workers", "num_workers"} & set(arguments)))
    source.batch_size = source.batch_size or task.settings["batch_size"]
    if "dataset" in arguments:
        assert data
        source.data, source.image_size = data, _image_size(task, data)
        whole = len(arguments["dataset"]) if isinstance(arguments["dataset"], Sized) else None
        source.samples, source.sampled = whole, source.sampled and whole == source.samples
    source.caveats += [
        f"takes no `{name}` argument, so {name}={label(task.settings[name])} did not reach it"
        for name in ("dataset", "shuffle", *([] if source.data else ["image_size"]))
        if task.settings[name] is not None and name not in arguments
    ]
    if not (inspect.isgeneratorfunction(found) or hasattr(loader, "dataset")):
        source.setup_seconds = setup_seconds
    return source


def _arguments(function: Callable[..., Any], task: Task, data: Converted | None) -> dict[str, Any]:
    """The loader's options, and those of the spec's settings that it names as parameters."""
    parameters = plugins.parameters(function)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    arguments: dict[str, Any] = {}
    for setting in ("batch_size", "workers", "shuffle", "image_size", "batches"):
        name = "num_workers" if setting == "workers" and "num_workers" in parameters else setting
        value = task.settings[setting]
        if value is None and name in parameters and parameters[name].default is inspect.Parameter.empty:
            value = LoaderKind.options[setting].default
        if value is not None and (name in parameters or (takes_any and setting not in ("batches", "image_size"))):
            arguments[name] = value
    if "seed" in parameters:
        arguments["seed"] = task.seed
    if data and ("dataset" in parameters or takes_any):
        arguments["dataset"] = _in_place(task) if data.content == "in place" else FileDataset(_feed(task, data))
    return arguments | plugins.arguments(options_of(task.settings, "loader"))


def _read_attributes(loader: Any, source: Source) -> None:
    """A torch DataLoader says what it is going to do."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(loader, torch.utils.data.DataLoader)):
        return
    source.batch_size, source.workers = loader.batch_size, loader.num_workers
    source.prefetch = loader.prefetch_factor or 0
    source.streams = origin.is_stream(loader.dataset)
    counted = loader.dataset if source.streams else loader.sampler
    if loader.batch_size and isinstance(counted, Sized):
        source.samples, source.sampled = len(counted), not source.streams
    if loader.drop_last:
        source.droppable = (loader.batch_size - 1) * (max(loader.num_workers, 1) if source.streams else 1)


def _confirm_workers(reference: str, task: Task, loader: Any, passed: bool) -> None:
    """Refuse to label a trial with a number of workers that it did not have."""
    wanted = task.settings["workers"]
    actual = getattr(loader, "num_workers", wanted if passed else 0)
    if wanted is None or actual == wanted:
        return
    if passed:
        raise Invalid(f"{reference} was given workers={wanted} and made a loader with {actual}")
    raise Unsupported(f"{reference} takes no `workers` argument, so it cannot run with workers={wanted}; add one")
