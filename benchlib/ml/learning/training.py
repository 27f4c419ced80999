"""Training until the target or the budget is reached. The clock and the evaluation are the harness's."""

from dataclasses import dataclass
from itertools import count
from typing import Any

import torch

from benchlib.components.plugins import seed_libraries
from benchlib.core.clock import time
from benchlib.core.contracts import Invalid, Unsupported
from benchlib.core.nodes import RANK_SECONDS
from benchlib.core.tasks import Outcome, Task
from benchlib.measure.clock import Stopwatch
from benchlib.measure.ranks import Group
from benchlib.ml.learning.learner import Learner
from benchlib.ml.loading import checks
from benchlib.ml.loading.tally import Tally
from benchlib.ml.loading.timing import Epoch, Lap, Run, close
from benchlib.ml.modalities.problem import Problem

_SMOKE_STEPS = 2
# Looking at the loss makes a GPU finish its queue.
_GPU_STEPS_BETWEEN_LOOKS = 100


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
        self._learner = Learner(task, problem, model, group)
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
            outcome.unchecked["count"] = "training ended within its first epoch"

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
