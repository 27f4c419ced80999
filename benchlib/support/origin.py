"""A task's dataset at its origin, built in or the user's, before any conversion."""

import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Task
from benchlib.core.loading import Dataset, Download
from benchlib.core.settings import Settings, digest, options_of
from benchlib.support import plugins, registry

SMOKE_SAMPLES = 128


def limit_of(settings: Settings, smoke: bool) -> int | None:
    limit: int | None = settings["dataset.limit"]
    return min(limit or SMOKE_SAMPLES, SMOKE_SAMPLES) if smoke else limit


def dataset_options(settings: Settings) -> Settings:
    """The options that the dataset itself receives."""
    return {name: value for name, value in options_of(settings, "dataset").items() if name != "limit"}


def fingerprint(settings: Settings, folder: Path, hash_files: Callable[[Mapping[str, Path]], str]) -> str:
    """A built-in dataset's content. It is the same before and after a download."""
    if archives := downloads(settings, folder):
        return digest([archive.md5 for archive in archives])
    return hash_files(registry.dataset(settings["dataset"]).files(dataset_options(settings), folder))


def downloads(settings: Settings, folder: Path) -> list[Download]:
    dataset = builtin_dataset(settings)
    return dataset.downloads(dataset_options(settings), folder) if dataset else []


def class_names(settings: Settings, folder: Path) -> Mapping[int, str] | None:
    dataset = builtin_dataset(settings)
    return dataset.class_names(dataset_options(settings), folder) if dataset else None


def builtin_dataset(settings: Settings) -> Dataset | None:
    return registry.dataset(settings["dataset"]) if settings["dataset"] in registry.builtin("datasets") else None


def open_dataset(task: Task) -> Any:
    name, options = task.settings["dataset"], dataset_options(task.settings)
    reference = registry.plugin_reference("datasets", name)
    if reference is None:
        return registry.dataset(name).open(options, task.folder)
    found = plugins.load(reference, task.settings, task.folder)
    plugins.seed_libraries(0)  # generated data must be the same in every trial
    return found(**plugins.arguments(options)) if callable(found) or options else found


def is_stream(dataset: Any) -> bool:
    """Whether it can only be iterated. torch's IterableDataset inherits a `__getitem__` that raises."""
    inherits_stream = any(base.__name__ == "IterableDataset" for base in type(dataset).__mro__)
    return inherits_stream or not hasattr(dataset, "__getitem__")


def chosen_indices(count: int, task: Task) -> list[int]:
    """A fixed shuffle, cut to the limit. Shuffled storage keeps a shard from holding a single class."""
    limit = limit_of(task.settings, task.smoke)
    return random.Random(0).sample(range(count), min(count, limit or count))
