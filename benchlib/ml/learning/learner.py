"""A model under training: one update of its weights, and its quality so far."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchlib.components import plugins
from benchlib.core.contracts import Failure, Invalid, Unsupported
from benchlib.core.settings import Settings
from benchlib.core.tasks import Task
from benchlib.measure.ranks import Group
from benchlib.ml.compute.optimizing import make_optimizer
from benchlib.ml.loading.consumers import Trained
from benchlib.ml.modalities.problem import Problem
from benchlib.ml.models._layout import laid_out, lay_out, layout_caveats

_ONE_CYCLE_PEAK = 0.2
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1,
    "step": lambda done: 0.1 ** ((done > 0.5) + (done > 0.75)),
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "one-cycle": lambda done: min(done / _ONE_CYCLE_PEAK, (1 - done) / (1 - _ONE_CYCLE_PEAK)),
}


def rate_factor(settings: Settings, epoch: float) -> float:
    """The share of the peak learning rate, after so many epochs."""
    warmth = min(epoch / settings["warmup_epochs"], 1) if settings["warmup_epochs"] else 1
    return float(warmth * _SCHEDULES[settings["schedule"]](min(epoch / settings["epochs"], 1)))


class Learner:
    def __init__(self, task: Task, problem: Problem, module: Any, group: Group) -> None:
        if not (isinstance(module, torch.nn.Module) and list(module.parameters())):
            raise Unsupported(f"{task.settings['model']} is no torch module with weights, so it cannot be trained")
        settings, device = task.settings, group.device.partition(":")[0]
        self._settings, self._problem, self._group = settings, problem, group
        self.module = module.to(group.device)
        self._layout = settings["memory_format"]
        lay_out(module, self._layout)
        self.caveats = layout_caveats(module, self._layout)
        dtype = getattr(torch, settings["precision"])
        self._arithmetic = partial(torch.autocast, device, dtype, enabled=dtype != torch.float32)
        self._scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
        self._model: Any = module
        if group.size > 1:
            skips = bool(settings["stochastic_depth"])
            self._model = torch.nn.parallel.DistributedDataParallel(module, find_unused_parameters=skips)
        if settings["compile"]:
            self._model = torch.compile(self._model)
        self._optimizer = make_optimizer(task, module)
        self._peaks = [param_group["lr"] for param_group in self._optimizer.param_groups]
        self._own_step = settings["step"] and plugins.load(settings["step"], settings, task.folder)
        self._updates_itself = bool(self._own_step) and "optimizer" in plugins.parameters(self._own_step)
        if self._own_step:
            _check_signature(settings["step"], self._own_step, self._updates_itself)
        if self._updates_itself and dtype == torch.float16:
            raise Unsupported("float16 needs benchlib to scale the loss; let your step take no `optimizer`")
        self.trained = Trained(module, group)

    def step(self, inputs: Tensor, targets: Tensor, epoch: float, weight: float) -> Tensor:
        """Gives the loss. `weight` is this rank's batch against the mean of all ranks'."""
        factor = rate_factor(self._settings, epoch)
        for param_group, peak in zip(self._optimizer.param_groups, self._peaks, strict=True):
            param_group["lr"] = peak * factor
        self._optimizer.zero_grad()
        with self.trained.on_batch(len(inputs)):
            with self._arithmetic():
                loss = self._loss(laid_out(inputs, self._layout), targets)
            if not self._updates_itself:
                self._scaler.scale(loss if weight == 1 else loss * weight).backward()  # type: ignore[no-untyped-call]
                self._scaler.step(self._optimizer)
                self._scaler.update()
        return loss.detach()

    def _loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        if not self._own_step:
            return self._problem.loss(self._model(inputs), targets)
        more = {"optimizer": self._optimizer} if self._updates_itself else {}
        if (loss := self._own_step(self._model, inputs, targets, **more)) is None:
            raise Invalid(f"{self._settings['step']} returned nothing; return the loss")
        return torch.as_tensor(loss)

    def evaluate(self) -> dict[str, float]:
        """The quality on all held-out items, of which each rank takes a share. It uses the uncompiled module."""
        problem, group = self._problem, self._group
        count, size = len(problem), problem.evaluation_batch
        share = range(count * group.rank // group.size, count * (group.rank + 1) // group.size)
        groups = [share[start : start + size] for start in range(0, len(share), size)]
        # Each rank's last batch has left it with statistics of its own; one model is to be evaluated.
        for buffer in self.module.buffers() if group.size > 1 else ():
            torch.distributed.broadcast(buffer, 0)
        self.module.eval()
        predictions = []
        with torch.no_grad(), self._arithmetic():
            for indices, inputs in zip(groups, problem.batches(groups), strict=True):
                outputs = self.module(laid_out(inputs.to(group.device), self._layout))
                predictions += problem.predictions(indices, outputs)
                if outputs.isnan().any():
                    raise Invalid("the model's outputs turned NaN; lower `learning_rate`")
        self.module.train()
        return problem.scores([prediction for part in group.gather(predictions) for prediction in part])


def _check_signature(reference: str, step: Any, takes_optimizer: bool) -> None:
    try:
        inspect.signature(step).bind(None, None, None, **({"optimizer": None} if takes_optimizer else {}))
    except TypeError:
        raise Failure(f"{reference} must take (model, inputs, targets), and besides only `optimizer`") from None
