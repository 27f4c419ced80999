"""A trial's problem and model, and training until the target or the budget. The harness times and evaluates."""

import inspect
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor

from benchlib.components import plugins, registry
from benchlib.components.plugins import seed_libraries
from benchlib.core.clock import time
from benchlib.core.contracts import Failure, Invalid, Unsupported
from benchlib.core.devices import RANK_SECONDS
from benchlib.core.settings import Settings
from benchlib.core.tasks import INAPPLICABLE, Outcome, Task
from benchlib.measure.clock import Stopwatch
from benchlib.measure.ranks import Group
from benchlib.ml import catalog, origin
from benchlib.ml.compute.optimizing import make_optimizer
from benchlib.ml.learning.classification import Classification, evaluated_part
from benchlib.ml.learning.settings import loading
from benchlib.ml.loading import checks
from benchlib.ml.loading.consumers import Trained, build_model
from benchlib.ml.loading.tally import Tally
from benchlib.ml.loading.timing import Epoch, Lap, Run, close
from benchlib.ml.modalities.problem import SMOKE_ITEMS, Problem
from benchlib.ml.models._layout import laid_out, lay_out, layout_caveats
from benchlib.store.inputs import locate

_ONE_CYCLE_PEAK = 0.2
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1,
    "step": lambda done: 0.1 ** ((done > 0.5) + (done > 0.75)),
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "one-cycle": lambda done: min(done / _ONE_CYCLE_PEAK, (1 - done) / (1 - _ONE_CYCLE_PEAK)),
}
_SMOKE_STEPS = 2
# Looking at the loss makes a GPU finish its queue.
_GPU_STEPS_BETWEEN_LOOKS = 100
# Where checkpoints commonly keep the state dict.
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")


def _rate_factor(settings: Settings, epoch: float) -> float:
    """The share of the peak learning rate, after so many epochs."""
    warmth = min(epoch / settings["warmup_epochs"], 1) if settings["warmup_epochs"] else 1
    return float(warmth * _SCHEDULES[settings["schedule"]](min(epoch / settings["epochs"], 1)))


class _Learner:
    """A model under training: one update of its weights, and its quality so far."""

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
        factor = _rate_factor(self._settings, epoch)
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


@dataclass
class Point:
    """One evaluation. Its times run from the start of training."""

    epoch: float
    samples: int
    seconds: float
    training_seconds: float
    # The mean since the point before.
    loss: float
    scores: dict[str, float]


class Training:
    def __init__(self, task: Task, problem: Problem, model: Any, group: Group) -> None:
        self._task, self._settings, self._problem, self._group = task, task.settings, problem, group
        self._learner = _Learner(task, problem, model, group)
        self.source = problem.open_training(group)
        paced = self._settings["schedule"] != "constant" or self._settings["warmup_epochs"]
        if not self.source.samples and (paced or self._settings["evaluations_per_epoch"] > 1):
            raise Unsupported("a schedule, a warm-up or several evaluations need a loader whose length is known")
        self.curve: list[Point] = []
        self.first_step_seconds = 0.0
        self.first_epoch: Run | None = None
        self._clock, self._evaluating = Stopwatch(self.source.startup_seconds), Stopwatch()
        self.spans = self._clock.spans
        self._samples = 0
        self._loading_seconds = 0.0
        self._losses: list[torch.Tensor] = []

    @property
    def reached(self) -> bool:
        target = self._settings["quality"]
        return bool(target and self.curve and self.curve[-1].scores[self._settings["quality_metric"]] >= target)

    def run(self, outcome: Outcome) -> None:
        seed_libraries(self._task.seed + self._group.rank)
        self._learner.module.train()
        recent: list[Epoch] = []
        for number in range(self._settings["epochs"]):
            tally = Tally(self.source)
            self._group.wait()
            with self._clock:
                iterator = iter(self.source.epoch(number))  # held, so that winding it down is not timed
                is_whole = self._epoch(number, iterator, tally)
            recent = [*recent[-1:], Epoch(self._group.gather(Lap(tally.finish())))]
            run = Run(self.source, None if is_whole else len(recent[-1].ranks[0].sizes), 0, recent)
            checks.verify_samples(run, self._settings, outcome)
            self.first_epoch = self.first_epoch or run
            if self.reached or not is_whole or self._agree(0)[1]:
                break
        del iterator
        close(self.source)
        if self._group.size > 1:
            outcome.series[RANK_SECONDS] = self._group.gather(self._loading_seconds)
        self._learner.trained.verify_weights()
        outcome.checks = [*dict.fromkeys(outcome.checks), "loss", "weights"]
        outcome.caveats += self._learner.caveats
        if not is_whole and outcome.unchecked.pop("count", "") and "count" not in outcome.checks:
            outcome.unchecked["count"] = INAPPLICABLE + "training ended within its first epoch"

    def _epoch(self, number: int, batches: Any, tally: Tally) -> bool:
        """Whether it ran to its end."""
        length, parts = self.source.samples, self._settings["evaluations_per_epoch"]
        seen, example = 0, None
        for step in count():
            asked = time.perf_counter()
            batch = next(batches, None)
            self._loading_seconds += time.perf_counter() - asked
            size = 0 if batch is None else tally.add(batch)
            total, out_of_time = self._agree(size)
            if not total:
                break
            # A rank that has run out joins the others' step with no weight, or they would wait for it.
            example = self._problem.example(batch, size, self._group.device) if size else example
            if example is None:
                raise Invalid(f"rank {self._group.rank} got no samples; use more samples, or fewer ranks")
            self._step(example, number + ((seen + total / 2) / length if length else 0), size / total, step)
            before, seen, self._samples = seen, seen + total, self._samples + total
            ends = out_of_time or (self._task.smoke and step + 1 == _SMOKE_STEPS)
            is_due = length and before * parts // length < seen * parts // length < parts
            if ends or is_due:
                self._evaluate(number + (min(seen / length, 1) if length else 1))
                if ends or self.reached:
                    return False
        if self._losses:
            self._evaluate(number + 1)
        return True

    def _agree(self, size: int) -> tuple[int, bool]:
        """All ranks' samples in this step, and whether any has run out of time."""
        budget = self._settings["max_seconds"]
        votes = [size, int(bool(budget and self._clock.roughly() > budget))]
        if self._group.size > 1:
            torch.distributed.all_reduce(summed := torch.tensor(votes))
            votes = summed.tolist()
        return votes[0], bool(votes[1])

    def _step(self, example: tuple[torch.Tensor, torch.Tensor], epoch: float, share: float, step: int) -> None:
        self._losses.append(self._learner.step(*example, epoch, share * self._group.size))
        self.first_step_seconds = self.first_step_seconds or self._clock.exactly()
        if self._group.device == "cpu" or not step % _GPU_STEPS_BETWEEN_LOOKS:
            _require_finite(self._losses[-1], epoch)

    def _evaluate(self, epoch: float) -> None:
        loss = _require_finite(torch.stack(self._losses).float().mean(), epoch)
        self._losses = []
        with self._evaluating:
            scores = self._learner.evaluate()
        seconds = self._clock.exactly()
        self.curve.append(Point(epoch, self._samples, seconds, seconds - self._evaluating.exactly(), loss, scores))


def _require_finite(loss: torch.Tensor, epoch: float) -> float:
    if not loss.isfinite():
        what = "NaN" if loss.isnan() else "infinite"
        raise Invalid(f"the loss turned {what} after {epoch:.2g} epochs; lower `learning_rate`")
    return float(loss)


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
