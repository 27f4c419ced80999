"""Completing and reviewing a configuration, and what its result depends on."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchlib.components import registry
from benchlib.components.needs import add_component
from benchlib.core.contracts import Needs
from benchlib.core.settings import Settings, options_of
from benchlib.ml import catalog, origin
from benchlib.ml.catalog import unfit_model
from benchlib.ml.datasets.imagefolder import ImageFolder
from benchlib.ml.learning.options import PLAIN_LOADING
from benchlib.ml.loading.review import storage_problems
from benchlib.ml.loading.settings import loading_needs, own_loader
from benchlib.ml.modalities.images import Images
from benchlib.store.inputs import locate

_DEFAULT_HOLDOUT = 0.2


def _quality_metrics(settings: Settings, setting: str = "dataset") -> Sequence[str]:
    """Data that has none is refused for that alone, so it is given the usual ones."""
    return origin.modality(settings, setting).quality_metrics or Images.quality_metrics


def with_quality_metric(settings: Settings) -> Settings:
    return settings | {"quality_metric": settings["quality_metric"] or _quality_metrics(settings)[0]}


def with_learning_rate(settings: Settings) -> Settings:
    """One's own optimizer keeps its own default."""
    if settings["optimizer"] not in registry.builtin("optimizers"):
        return settings
    default = catalog.optimizer(settings["optimizer"]).learning_rate
    return settings | {"learning_rate": settings["learning_rate"] or default}


def with_held_out(settings: Settings, written: set[str], folder: Path) -> Settings:
    """`dataset` becomes what is trained on, and `validation` what is not."""
    if not settings["dataset"]:
        return settings
    training, held_out = _splits(settings, "dataset", folder)
    if settings["validation"]:
        settings = held_out_split(settings, "validation", written, folder)
    else:
        own_split = held_out if held_out and not settings["holdout"] else None
        options = options_of(settings, "dataset") | (own_split or training) | {"limit": None}
        settings = settings | _under("validation", options) | {"validation": settings["dataset"]}
        settings["holdout"] = settings["holdout"] or (None if own_split else _DEFAULT_HOLDOUT)
    limit = settings["validation_samples"] or settings["validation.limit"]
    return settings | _under("dataset", training) | {"validation.limit": limit}


def held_out_split(settings: Settings, setting: str, written: set[str], folder: Path) -> Settings:
    """Unless the spec names a split."""
    chosen = {} if f"{setting}.split" in written else _splits(settings, setting, folder)[1]
    return settings | _under(setting, chosen)


def with_class_names(settings: Settings, folder: Path) -> Settings:
    """A model numbers its classes as the training split does, which may have more folders than the held-out one."""
    dataset, options = origin.builtin_dataset(settings), options_of(settings, "dataset")
    if not (isinstance(dataset, ImageFolder) and options["path"]):
        return settings
    root = dataset.root(options, folder)
    sibling = next((path for path in root.parent.glob("*/") if path.name.lower() == "train"), root)
    ours, theirs = (sorted(path.name for path in split.glob("[!._]*/")) for split in (root, sibling))
    return settings | ({"class_names": theirs} if set() < set(ours) < set(theirs) else {})


def _splits(settings: Settings, setting: str, folder: Path) -> tuple[Settings, Settings]:
    dataset = origin.builtin_dataset(settings, setting)
    return (dataset and dataset.splits(options_of(settings, setting), folder)) or ({}, {})


def _under(setting: str, options: Settings) -> Settings:
    return {f"{setting}.{name}": value for name, value in options.items()}


def problems(settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
    yield from storage_problems({"endpoint": None} | settings)
    if settings["weights"] and not os.path.isfile(file := locate(settings["weights"], folder)):
        yield "weights", f"there is no file {file}; write its path relative to the spec file"
    if re.fullmatch(r"[\d.]+ ?%?", settings["target"]) and settings["target"] != "0":
        yield "target", f"`target` is the device, such as cpu or cuda:1; write `quality: {settings['target']}`"
    modality, fitting = origin.modality(settings), _quality_metrics(settings)
    if settings["quality_metric"] not in fitting:
        yield "quality_metric", f"this dataset has no {settings['quality_metric']}; choose from {', '.join(fitting)}"
    if (dataset := origin.builtin_dataset(settings)) and not (modality.quality_metrics or dataset.only_for):
        yield "dataset", f"there is no quality metric for {modality.name}; use a dataset of classes, or `kind: loader`"
    if settings["model"] == "none":
        yield "model", "this kind needs a model; name one, such as convnet"
    elif modality.quality_metrics and (unfit := unfit_model(settings, modality)):
        yield "model", unfit
    if settings["dataset"] and settings["validation"]:
        yield from _validation_problems(settings)
    if settings["quality"]:
        yield from _label_problems(settings, folder)


def _label_problems(settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
    for name in ("dataset", "validation"):
        dataset = origin.builtin_dataset(settings, name)
        if isinstance(dataset, ImageFolder) and settings[f"{name}.path"]:
            advice = dataset.lost_labels(options_of(settings, name), folder)
            yield from [(name, advice)] if advice else []


def _validation_problems(settings: Settings) -> Iterator[tuple[str, str]]:
    first, second = (
        [settings[name], options_of(settings, name) | {"limit": None}] for name in ("dataset", "validation")
    )
    if first == second and not settings["holdout"]:
        yield "validation", "`validation` is the data that is trained on; name other data, or remove it"
    if first != second and settings["holdout"]:
        yield "holdout", "`holdout` and `validation` each name the held-out data; keep one"
    if _quality_metrics(settings) != _quality_metrics(settings, "validation"):
        one, other = sorted((origin.modality(settings, name).name for name in ("dataset", "validation")), reverse=True)
        yield "validation", f"one of `dataset` and `validation` holds {one} and the other {other}; name a like pair"


def loading(settings: Settings) -> Settings:
    """As the loader's code expects them. A user's loader shuffles as it sees fit."""
    return settings | PLAIN_LOADING | ({"shuffle": None} if own_loader(settings) else {})


def needs(settings: Settings, *modules: str) -> Needs:
    """For settings that include those of a training run."""
    found = loading_needs(loading(settings))
    found.modules += modules
    found.preload += [f"{__package__}.opening", f"{__package__}.training"]
    found.format = found.format or "files"
    for setting, family in (("validation_transform", "transforms"), ("optimizer", "optimizers")):
        add_component(found, family, settings[setting], options_of(settings, setting))
    found.plugins += filter(None, [settings["step"]])
    found.inputs += filter(None, [settings["weights"]])
    if repository := settings.get("model.repository"):  # it may be a folder
        found.watched[repository] = True
    modality = origin.modality(settings)
    if not modality.uses_loaders and (settings["loader"] != "pytorch" or settings["augment"]):
        found.unsupported = f"{modality.name} are loaded by pytorch, with no `augment`"
    return found
