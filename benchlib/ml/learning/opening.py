"""A trial's problem, and its model."""

import textwrap
from dataclasses import replace
from typing import Any

import torch

from benchlib.components import plugins, registry
from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.tasks import Task
from benchlib.ml import catalog, origin
from benchlib.ml.learning.classification import Classification, evaluated_part
from benchlib.ml.learning.settings import loading
from benchlib.ml.loading.consumers import build_model
from benchlib.ml.modalities.problem import SMOKE_ITEMS, Problem
from benchlib.store.inputs import locate

# Where checkpoints commonly keep the state dict.
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")


def for_trial(task: Task) -> Task:
    settings = loading(task.settings)
    if task.smoke:
        settings |= {"epochs": 1, "batch_size": settings["batch_size"] and min(settings["batch_size"], SMOKE_ITEMS)}
    return replace(task, settings=settings)


def open_problem(task: Task) -> Problem:
    own = origin.modality(task.settings).problem(task, lambda: _items(task), lambda: _items(evaluated_part(task)))
    return Classification(task) if own is None else own


def _items(task: Task) -> list[Any]:
    dataset = origin.open_dataset(task)
    return [dataset[index] for index in origin.chosen_indices(len(dataset), task, dataset)]


def make_model(task: Task, problem: Problem) -> Any:
    name, depth = task.settings["model"], task.settings["stochastic_depth"]
    model = build_model(task, problem.purpose, image_size=problem.purpose.side, stochastic_depth=depth)
    if depth and not _takes_depth(task):
        raise Unsupported(f"{name} has no stochastic depth; resnet20, resnet56 and resnet164 have")
    if task.settings["weights"]:
        _load_weights(model[0] if isinstance(model, tuple) else model, task)
    return problem.adapted(model)


def _takes_depth(task: Task) -> bool:
    if not (reference := registry.plugin_reference("models", task.settings["model"])):
        return catalog.model(task.settings["model"]).has_stochastic_depth
    found = plugins.load(reference, task.settings, task.folder)
    return callable(found) and "stochastic_depth" in plugins.parameters(found)


def _load_weights(model: Any, task: Task) -> None:
    file = locate(task.settings["weights"], task.folder)
    try:
        saved = torch.load(file, "cpu", weights_only=True)
        model.load_state_dict(next((saved[key] for key in _CHECKPOINT_KEYS if key in saved), saved))
    except Exception as error:  # unpickling raises many kinds
        cause = textwrap.shorten(str(error), 160, placeholder=" …")
        raise Failure(f"{file} is no state dict of this model; save model.state_dict() ({cause})") from None
