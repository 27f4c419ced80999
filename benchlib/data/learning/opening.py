"""A trial's problem, and its model."""

import textwrap
from dataclasses import replace
from typing import Any

import torch

from benchlib.components import plugins, registry
from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task
from benchlib.data.learning.classification import Classification
from benchlib.data.learning.problem import SMOKE_ITEMS, Problem
from benchlib.data.learning.questions import Questions
from benchlib.data.learning.settings import has_questions, loading
from benchlib.store.inputs import locate

# Where checkpoints commonly keep the state dict.
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")


def for_trial(task: Task) -> Task:
    settings = loading(task.settings)
    if task.smoke:
        settings |= {"epochs": 1, "batch_size": settings["batch_size"] and min(settings["batch_size"], SMOKE_ITEMS)}
    return replace(task, settings=settings)


def open_problem(task: Task) -> Problem:
    return Questions(task) if has_questions(task.settings) else Classification(task)


def make_model(task: Task, problem: Problem) -> Any:
    """Its first weights follow from the round's seed, so rivals start alike."""
    name, options, purpose = task.settings["model"], options_of(task.settings, "model"), problem.purpose
    plugins.seed_libraries(task.seed)
    if reference := registry.plugin_reference("models", name):
        offered: dict[str, Any] = {"classes": purpose.classes, "num_classes": purpose.classes}
        offered |= {"image_size": purpose.side, "stochastic_depth": task.settings["stochastic_depth"]}
        found = plugins.load(reference, task.settings, task.folder)
        takes_depth = callable(found) and "stochastic_depth" in plugins.parameters(found)
        model = plugins.made(reference, options, task.settings, task.folder, **offered)
    else:
        takes_depth, model = registry.model(name).has_stochastic_depth, registry.model(name).build(options, purpose)
    if task.settings["stochastic_depth"] and not takes_depth:
        raise Unsupported(f"{name} has no stochastic depth; resnet20, resnet56 and resnet164 have")
    if task.settings["weights"]:
        _load_weights(model[0] if isinstance(model, tuple) else model, task)
    return problem.adapted(model)


def _load_weights(model: Any, task: Task) -> None:
    file = locate(task.settings["weights"], task.folder)
    try:
        saved = torch.load(file, "cpu", weights_only=True)
        model.load_state_dict(next((saved[key] for key in _CHECKPOINT_KEYS if key in saved), saved))
    except Exception as error:  # unpickling raises many kinds
        cause = textwrap.shorten(str(error), 160, placeholder=" …")
        raise Failure(f"{file} is no state dict of this model; save model.state_dict() ({cause})") from None
