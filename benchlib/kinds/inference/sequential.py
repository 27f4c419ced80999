"""One call after another, as DAWNBench measures latency."""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from benchlib.core import settling
from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.core.tasks import TIMED, Outcome
from benchlib.core.turns import LONG_TURN_SECONDS, TurnCommand, TurnStatus, calls_of_a_turn, next_pace, untimed_calls
from benchlib.kinds.inference.subject import Answer
from benchlib.measure.turns import Turns
from benchlib.ml.modalities.problem import Problem

PERCENTILES = (50, 90, 99)
EARLY_STOPPING = "latency_early_stopping_ms"
_WARM_UP_CALLS, _WARM_UP_SECONDS = 20, 0.5
_MOST_LATENCIES_KEPT = 100_000


@dataclass
class Calls:
    batch_size: int
    seconds: list[float] = field(default_factory=list)
    # For each held-out item; or why the outputs are no answers.
    predictions: list[Any] = field(default_factory=list)
    fault: str | None = None
    # The start and end of these calls, and the caveat if their times had not settled.
    span: tuple[float, float] = (0, 0)
    drift: str = ""
    # The seconds from one call to the next.
    pace: float = 0

    @property
    def items_per_s(self) -> float:
        return self.batch_size * len(self.seconds) / sum(self.seconds)


def full_batches(count: int, size: int) -> list[list[int]]:
    """The last is filled from the start: a short one would be quicker than the batch size that it stands for."""
    return [[index % count for index in range(start, start + size)] for start in range(0, count, size)]


def warm_up(answer: Answer, problem: Problem, groups: Sequence[Sequence[int]], each_shape: int) -> list[float]:
    """Gives its last calls' seconds. Each shape gets so many calls first, since it may be compiled or recorded anew."""
    shapes = set()
    for inputs in map(problem.inputs, groups) if each_shape else ():
        if inputs.shape not in shapes:
            shapes.add(inputs.shape)
            for _ in range(each_shape):
                answer(inputs)
    seconds, deadline = [], time.perf_counter() + _WARM_UP_SECONDS
    for indices in itertools.islice(itertools.cycle(groups), _WARM_UP_CALLS):
        seconds.append(timed(answer, problem.inputs(indices))[0])
        if time.perf_counter() > deadline:
            break
    return seconds


def timed(answer: Answer, inputs: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    outputs = answer(inputs)
    return time.perf_counter() - started, outputs


def time_passes(
    answer: Answer, problem: Problem, batch_size: int, min_seconds: float, warm: list[float], turns: Turns | None
) -> Calls:
    """Calls that turn out to hold a slow start join those of the warm-up, and timing begins again."""
    groups = full_batches(len(problem), batch_size)
    brief: list[float] = []

    def call_briefly() -> None:
        until, coming = time.perf_counter() + LONG_TURN_SECONDS, itertools.cycle(groups)
        while not brief or time.perf_counter() < until:
            brief.append(timed(answer, problem.inputs(next(coming)))[0])

    if turns and not turns.begin(call_briefly):
        turns = None
    for moves_left in itertools.count(settling.MOST_MOVES, -1):
        calls = _whole_passes(answer, problem, batch_size, min_seconds, warm, turns, fmean(brief or warm))
        calls.drift = settling.drift(warm + calls.seconds, len(warm))
        if turns:
            objection = turns.distortion(partial(_repeat, answer, problem, groups), calls.pace, min_seconds)
            is_over = turns.wait(TurnStatus(1, bool(calls.drift), objection)) == TurnCommand.END
        else:
            is_over = not (calls.drift and moves_left)
        if is_over:
            break
        warm = warm + calls.seconds
    return calls


def _repeat(answer: Answer, problem: Problem, groups: list[list[int]], calls: int) -> None:
    for indices in itertools.islice(itertools.cycle(groups), calls):
        answer(problem.inputs(indices))


def _whole_passes(
    answer: Answer,
    problem: Problem,
    batch_size: int,
    min_seconds: float,
    warm: list[float],
    turns: Turns | None,
    pace: float,
) -> Calls:
    """Each item weighs the same. Each batch is judged in one of the passes, drawn by lot."""
    calls, groups, lot = Calls(batch_size), full_batches(len(problem), batch_size), random.Random(0)
    warm_seconds, started, elapsed = sum(warm), time.perf_counter(), 0.0
    turn_began, calls_left = started, 0
    for passes in itertools.count(1):
        for indices in groups:
            if turns and not calls_left:
                elapsed += time.perf_counter() - turn_began
                if calls.seconds:
                    pace = next_pace(pace, elapsed / len(calls.seconds))
                    likely_passes = max(math.ceil(min_seconds / (pace * len(groups))), passes)
                    turns.wait(TurnStatus(len(calls.seconds) / len(groups) / likely_passes))
                for _ in range(untimed_calls(pace)):
                    answer(problem.inputs(lot.choice(groups)))
                turn_began, calls_left = time.perf_counter(), calls_of_a_turn(pace, lot)
            seconds, outputs = timed(answer, problem.inputs(indices))
            calls.seconds.append(seconds)
            calls_left -= 1
            if lot.random() * passes < 1:  # which leaves all passes equally likely to have the last word
                _judge(calls, problem, indices, outputs)
        spent = elapsed + time.perf_counter() - turn_began
        too_few = settling.too_few_to_tell(len(warm) + len(calls.seconds), warm_seconds + spent, min_seconds)
        if spent >= min_seconds and not too_few:
            break
    calls.span, calls.pace = (started, time.perf_counter()), spent / len(calls.seconds)
    del calls.predictions[len(problem) :]
    return calls


def _judge(calls: Calls, problem: Problem, indices: list[int], outputs: Any) -> None:
    if hasattr(outputs, "isnan") and outputs.isnan().any():
        raise Invalid("the model's outputs hold NaN")
    try:
        calls.predictions[indices[0] : indices[0] + len(indices)] = problem.predictions(indices, outputs)
    except Invalid as fault:
        calls.fault = str(fault)


def add_latencies(calls: Calls, outcome: Outcome) -> None:
    milliseconds = 1000 * np.array(calls.seconds)
    outcome.metrics |= dict.fromkeys(("latency_ms", "latency_mean_ms"), float(milliseconds.mean()))
    outcome.metrics |= {f"latency_p{p}_ms": float(np.percentile(milliseconds, p)) for p in PERCENTILES}
    outcome.metrics |= {"samples_per_s": calls.items_per_s, "queries": len(calls.seconds)}
    outcome.unmeasured[EARLY_STOPPING] = "only LoadGen estimates it, for SingleStream and MultiStream"
    outcome.caveats += [calls.drift] if calls.drift else []
    outcome.series[TIMED] = [calls.span]
    outcome.series["latency_ms"] = milliseconds[:_MOST_LATENCIES_KEPT].round(6).tolist()
