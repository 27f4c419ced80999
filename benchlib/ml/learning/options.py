"""The settings of both kinds, and those of a training run."""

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
from benchlib.core.settings import Settings
from benchlib.ml import modalities
from benchlib.ml.loading.settings import OPTIONS as _LOADER

_METRICS = dict.fromkeys(name for modality in modalities.find_all() for name in modality.quality_metrics)
# The settings of `kind: loader` that have one right value when a model is to learn.
PLAIN_LOADING: Settings = {"filter": None, "batches": None, "shuffle": True, "cache": "warm"}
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
    "quality_metric": Option(_METRIC, "Default: accuracy, or for questions f1."),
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
