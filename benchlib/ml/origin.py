"""A task's dataset at its origin, built in or the user's, before any conversion."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchlib.components import extras, interpreters, plugins, registry
from benchlib.core.contracts import WorkerKind
from benchlib.core.settings import Settings, digest, options_of, substituted
from benchlib.core.tasks import Task
from benchlib.ml import catalog, modalities, s3
from benchlib.ml.contracts.loading import Dataset, Download, Items
from benchlib.ml.existing import Existing

_SMOKE_SAMPLES = 128


def limit_of(settings: Settings, smoke: bool) -> int | None:
    limit: int | None = settings["dataset.limit"]
    return min(limit or _SMOKE_SAMPLES, _SMOKE_SAMPLES) if smoke else limit


def dataset_options(settings: Settings) -> Settings:
    """The options that the dataset itself receives."""
    return {name: value for name, value in options_of(settings, "dataset").items() if name != "limit"}


def held_out(task: Task) -> Task:
    """The task with its `validation` data as its dataset. That always lies on this machine."""
    settings: Settings = substituted(task.settings, "dataset", "validation") | {"is_held_out": True}
    if s3.is_url(settings["data_dir"]):
        settings["data_dir"] = None
    return replace(task, settings=settings, data=task.held_out, remote=None)


def fingerprint(task: Task, hash_files: Callable[[Mapping[str, Path]], str]) -> str:
    """A built-in dataset's content. It is the same before and after a download."""
    if archives := downloads(task):
        return digest([archive.checksum for archive in archives])
    return hash_files(catalog.dataset(task.settings["dataset"]).files(dataset_options(task.settings), task.folder))


def downloads(task: Task) -> list[Download]:
    dataset = builtin_dataset(task.settings)
    return dataset.downloads(dataset_options(task.settings), task.folder) if dataset and not stand_in(task) else []


def stand_in(task: Task) -> Items | None:
    """A smoke run takes seconds, so it does not wait for data that is not on this machine yet."""
    dataset = builtin_dataset(task.settings)
    return dataset.stand_in(dataset_options(task.settings), task.folder) if dataset and task.smoke else None


def why_absent(task: Task) -> str | None:
    """For data that is not there, and that benchlib cannot fetch, or for shards whose library is not installed."""
    if shards := existing(task.settings):
        program = interpreters.worker_python(task.settings | {"python": reading_python(shards)}, task.folder)
        python = interpreters.interpreter(program or "python", "", task.folder)
        missing = " ".join(name for name in shards.libraries if not python.library_version(name))
        return f"reading these shards needs {missing}; run: benchlib install {shards.extra}" if missing else None
    dataset, options = builtin_dataset(task.settings), dataset_options(task.settings)
    if dataset and not task.smoke and dataset.stand_in(options, task.folder) and not downloads(task):
        return next(dataset.likely_mistakes(options, task.folder))
    return None


def class_names(settings: Settings, folder: Path) -> Mapping[int, str] | None:
    dataset = builtin_dataset(settings)
    return dataset.class_names(dataset_options(settings), folder) if dataset else None


def builtin_dataset(settings: Settings, setting: str = "dataset") -> Dataset | None:
    return catalog.dataset(settings[setting]) if settings[setting] in registry.builtin("datasets") else None


def existing(settings: Settings) -> Existing | None:
    dataset = builtin_dataset(settings)
    return dataset if isinstance(dataset, Existing) else None


def reading_python(dataset: Dataset) -> str | None:
    """None stands for benchlib's own."""
    return extras.python_of(dataset.extra) if isinstance(dataset, Existing) and dataset.extra else None


def modality(settings: Settings, setting: str = "dataset") -> modalities.Modality:
    """Only reading a user's Dataset can show that its items are encoded images; `Converted.modality` then says so."""
    dataset = builtin_dataset(settings, setting)
    return modalities.find(dataset.modality_of(options_of(settings, setting)) if dataset else "items")


def open_dataset(task: Task) -> Any:
    name, options = task.settings["dataset"], dataset_options(task.settings)
    reference = registry.plugin_reference("datasets", name)
    if reference is None:
        return stand_in(task) or catalog.dataset(name).open(options, task.folder)
    found = plugins.load(reference, task.settings, task.folder)
    plugins.seed_libraries(0)  # generated data must be the same in every trial
    return found(**plugins.arguments(options)) if callable(found) or options else found


def is_stream(dataset: Any) -> bool:
    """Whether it can only be iterated. torch's IterableDataset inherits a `__getitem__` that raises."""
    inherits_stream = any(base.__name__ == "IterableDataset" for base in type(dataset).__mro__)
    return inherits_stream or not hasattr(dataset, "__getitem__")


def chosen_indices(count: int, task: Task, items: Any = None) -> list[int]:
    """One side of a `holdout`, or all, cut to the limit. The fixed shuffle keeps a shard from holding one class."""
    limit = limit_of(task.settings, task.smoke)
    if not (share := task.settings.get("holdout")):
        return random.Random(0).sample(range(count), min(count, limit or count))
    order, kept_back = random.Random(0).sample(range(count), count), max(round(share * count), 1)
    if items is not None and (key := modality(task.settings).shared_part):
        order, kept_back = _in_whole_groups(order, [item[key] for item in items], kept_back)
    return (order[:kept_back] if task.settings.get("is_held_out") else order[kept_back:])[:limit]


def _in_whole_groups(order: list[int], groups: list[Hashable], wanted: int) -> tuple[list[int], int]:
    """The order with the held-out groups first, and the number of their items. One group stays, if there are two."""
    sizes = Counter(groups[index] for index in order)
    held: set[Hashable] = set()
    count = 0
    for group in list(sizes)[: max(len(sizes) - 1, 1)]:
        if count < wanted:
            held.add(group)
            count += sizes[group]
    return sorted(order, key=lambda index: groups[index] not in held), count


class MlKind(WorkerKind):
    """A kind that needs the extra `ml`, and may take a dataset."""

    extra = extras.ML
    libraries = ("torch",)

    def likely_mistakes(self, settings: Settings, folder: Path) -> Iterator[str]:
        if "dataset" in self.options and (dataset := builtin_dataset(settings)):
            yield from dataset.likely_mistakes(dataset_options(settings), folder)
