"""The optimizer that a configuration names, and whether it changed the weights alike on all ranks."""

from collections.abc import Callable
from operator import eq
from typing import Any

from benchlib.components import plugins, registry
from benchlib.core.contracts import Invalid
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task
from benchlib.ml import catalog


def make_optimizer(task: Task, module: Any) -> Any:
    settings, name = task.settings, task.settings["optimizer"]
    options = options_of(settings, "optimizer") | {"lr": settings["learning_rate"]}
    if reference := registry.plugin_reference("optimizers", name):
        make = plugins.load(reference, settings, task.folder)
        return make(module.parameters(), **plugins.arguments(options | {"weight_decay": settings.get("weight_decay")}))
    options["weight_decay"] = settings.get("weight_decay") or 0
    return catalog.optimizer(name).build(module.parameters(), options)


def verify_change(start: Any, ranks: list[Any], unchanged: str, equal: Callable[[Any, Any], bool] = eq) -> None:
    """`ranks` holds each rank's weights in the same form as `start`. `unchanged` is the message for no change."""
    if equal(ranks[0], start):
        raise Invalid(unchanged)
    if not all(equal(ranks[0], other) for other in ranks[1:]):
        raise Invalid("the ranks' weights differ, so their gradients were not shared")
