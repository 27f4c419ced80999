"""The settings of `train` and `inference`: completing and reviewing them, and what a result depends on."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchlib.components import registry
from benchlib.components.plugins import add_component
from benchlib.core.contracts import Needs
from benchlib.core.options import (
    FLAG,
    FRACTION,
    MEMORY_FORMAT,
    NOT_NEGATIVE,
    POSITIVE,
    PRECISION,
    SHARE,
    TEXT,
    Option,
    choice,
    list_of,
    whole,
)
from benchlib.core.settings import Settings, options_of
from benchlib.ml import catalog, modalities, origin
from benchlib.ml.catalog import unfit_model
from benchlib.ml.datasets.imagefolder import ImageFolder
from benchlib.ml.loading.settings import OPTIONS as _LOADER
from benchlib.ml.loading.settings import loading_needs, own_loader, storage_problems
from benchlib.ml.modalities.images import Images
from benchlib.store.inputs import locate

_METRICS = dict.fromkeys(name for modality in modalities.find_all() for name in modality.quality_metrics)
# The settings of `kind: loader` that have one right value when a model is to learn.
_PLAIN_LOADING: Settings = {"filter": None, "batches": None, "shuffle": True, "cache": "warm"}
HINTS = {
    **dict.fromkeys(("price", "cost", "cost_per_hour"), "price_per_hour"),
    **dict.fromkeys(("accuracy", "target_accuracy", "threshold"), "quality"),
    "metric": "quality_metric",
    "amp": "precision",
}
_METRIC = choice(*_METRICS, top1="accuracy", top1accuracy="accuracy", top5="top5_accuracy", f1score="f1")

SHARED = {
    "dataset": _LOADER["dataset"],
    "validation": Option(TEXT, "Held-out data. Default: the dataset's own, or a holdout.", family="datasets"),
    "holdout": Option(FRACTION | {"exclusiveMinimum": 0}, "Hold out this share. Default: 0.2 if there is no other."),
    "validation_samples": Option(whole(1), "Evaluate on a seeded subset of this many."),
    "transform": _LOADER["transform"],
    "validation_transform": Option(TEXT, "Default: `transform`, without its random steps.", family="transforms"),
    "image_size": _LOADER["image_size"],
    "data_dir": _LOADER["data_dir"],
    "model": Option(TEXT, "A built-in model, or your own as file.py:name.", required=True, family="models"),
    "classes": Option(whole(2), "The model's outputs. Default: as many as the labels need."),
    "weights": Option(TEXT, "A state dict to start from, as torch.save wrote it.", is_path=True),
    "precision": Option(PRECISION, "Of the model's arithmetic.", "float32"),
    "memory_format": MEMORY_FORMAT,
    "quality": Option(SHARE, "The target on held-out data, as 0.94, 94 or 94%."),
    "quality_metric": Option(_METRIC, "Default: accuracy; f1 for questions, agreement without labels."),
    "price_per_hour": Option(
        NOT_NEGATIVE, "What the machine, or each node, costs. A change reruns nothing.", only_reported=True
    ),
}

RECIPE = {
    "epochs": Option(whole(1), "The budget, and the length of the schedule.", 10),
    "batch_size": _LOADER["batch_size"],
    "optimizer": Option(TEXT, "A built-in optimizer, or your own as file.py:name.", "sgd", family="optimizers"),
    "learning_rate": Option(POSITIVE, "At its peak. Default: 0.05 for sgd, 0.001 for the other built-in ones."),
    "weight_decay": Option(NOT_NEGATIVE, "On all weights. Default: 0."),
    "schedule": Option(choice("constant", "step", "cosine", "one-cycle"), "Of the learning rate.", "constant"),
    "augment": Option(list_of(choice("shift", "flip", "cutout")), "Random changes to each batch, on the device."),
}

TRAINING = RECIPE | {
    "max_seconds": Option(POSITIVE, "A budget of time, beside `epochs`."),
    "evaluations_per_epoch": Option(whole(1, 1000), "More find the moment more exactly, and cost time.", 1),
    "warmup_epochs": Option(NOT_NEGATIVE, "The learning rate rises from 0 over this many.", 0),
    "stochastic_depth": Option(FRACTION, "The chance of skipping a ResNet's last block; less for earlier ones.", 0),
    "compile": Option(FLAG, "Train through torch.compile. Compiling is on the clock.", False),
    "step": Option(TEXT, "Your own training step, as file.py:name."),
    **{name: _LOADER[name] for name in ("loader", "workers", "ranks", "nodes", "endpoint")},
}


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
    return settings | _PLAIN_LOADING | ({"shuffle": None} if own_loader(settings) else {})


def needs(settings: Settings, *modules: str) -> Needs:
    """For settings that include those of a training run."""
    found = loading_needs(loading(settings))
    found.modules += modules
    found.preload += [f"{__package__}.training"]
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
