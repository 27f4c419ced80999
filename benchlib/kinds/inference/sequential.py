"""One call after another, as DAWNBench measures latency."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import numpy as np

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome
from benchlib.kinds._learning.problem import Problem
from benchlib.kinds.inference.runtimes import Answer

PERCENTILES = (50, 90, 99)
_WARM_UP_CALLS, _WARM_UP_SECONDS = 20, 0.5
_MOST_LATENCIES_KEPT = 100_000


@dataclass
class Calls:
    batch_size: int
    seconds: list[float] = field(default_factory=list)
    # For each held-out item; or why the outputs are no answers.
    predictions: list[Any] = field(default_factory=list)
    fault: str | None = None

    @property
    def items_per_s(self) -> float:
        return self.batch_size * len(self.seconds) / sum(self.seconds)


def full_batches(count: int, size: int) -> list[list[int]]:
    """The last is filled from the start: a short one would be quicker than the batch size that it stands for."""
    return [[index % count for index in range(start, start + size)] for start in range(0, count, size)]


def warm_up(answer: Answer, problem: Problem, groups: Sequence[Sequence[int]], each_shape: bool) -> None:
    """A new shape may make torch.compile compile again, which must not happen on the clock."""
    shapes = set()
    for inputs in map(problem.inputs, groups) if each_shape else ():
        if inputs.shape not in shapes:
            shapes.add(inputs.shape)
            answer(inputs)
    deadline = time.perf_counter() + _WARM_UP_SECONDS
    for _, indices in zip(range(_WARM_UP_CALLS), cycle(groups)):
        answer(problem.inputs(indices))
        if time.perf_counter() > deadline:
            break


def call_in_turn(answer: Answer, problem: Problem, batch_size: int, min_seconds: float) -> Calls:
    """Whole passes over the items, so that each weighs the same. The first one's outputs are judged."""
    calls, deadline = Calls(batch_size), time.perf_counter() + min_seconds
    groups = full_batches(len(problem), batch_size)
    while not calls.seconds or time.perf_counter() < deadline:
        for indices in groups:
            inputs = problem.inputs(indices)
            started = time.perf_counter()
            outputs = answer(inputs)
            calls.seconds.append(time.perf_counter() - started)
            if len(calls.seconds) <= len(groups):
                _judge(calls, problem, indices, outputs)
    del calls.predictions[len(problem) :]
    return calls


def _judge(calls: Calls, problem: Problem, indices: list[int], outputs: Any) -> None:
    if hasattr(outputs, "isnan") and outputs.isnan().any():
        raise Invalid("the model's outputs hold NaN")
    try:
        calls.predictions += problem.predictions(indices, outputs)
    except Invalid as fault:
        calls.fault = str(fault)


def add_latencies(calls: Calls, outcome: Outcome) -> None:
    milliseconds = 1000 * np.array(calls.seconds)
    outcome.metrics |= dict.fromkeys(("latency_ms", "latency_mean_ms"), float(milliseconds.mean()))
    outcome.metrics |= {f"latency_p{each}_ms": float(np.percentile(milliseconds, each)) for each in PERCENTILES}
    outcome.metrics |= {"samples_per_s": calls.items_per_s, "queries": len(calls.seconds)}
    outcome.series["latency_ms"] = milliseconds[:_MOST_LATENCIES_KEPT].round(6).tolist()
