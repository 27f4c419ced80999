"""The optimizer that a configuration names."""

from typing import Any

from benchlib.components import plugins, registry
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
