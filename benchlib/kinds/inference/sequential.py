"""One call after another, as DAWNBench measures latency."""

import itertools
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.core.tasks import TIMED, Outcome
from benchlib.kinds.inference.subject import Answer
from benchlib.measure import profiling
from benchlib.measure.timing import Block, Sampler
from benchlib.measure.turns import Turns
from benchlib.ml.modalities.problem import Problem, shapes_of

PERCENTILES = (50, 90, 99)
EARLY_STOPPING = "latency_early_stopping_ms"
_WARM_UP_CALLS, _WARM_UP_SECONDS = 20, 0.5
# torch's profiler keeps every event in memory, so it sees only a sample of a long pass.
_MOST_PROFILED_BATCHES = 64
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
    caveats: list[str] = field(default_factory=list)

    @property
    def items_per_s(self) -> float:
        return self.batch_size * len(self.seconds) / sum(self.seconds)


def full_batches(count: int, size: int) -> list[list[int]]:
    """The last is filled from the start: a short one would be quicker than the batch size that it stands for."""
    return [[index % count for index in range(start, start + size)] for start in range(0, count, size)]


def possible_batches(problem: Problem, size: int, is_exhaustive: bool) -> list[list[int]]:
    """LoadGen's batches have any size up to the limit, and are as long as any item that is their longest."""
    count = len(problem) if is_exhaustive and problem.are_sequences else 1
    by_shape = {shapes_of(problem.inputs([index])): index for index in range(count)}
    return [[index] * items for index in by_shape.values() for items in range(1, size + 1)]


def warm_up(answer: Answer, problem: Problem, groups: Sequence[Sequence[int]], each_shape: int) -> list[float]:
    """Gives its last calls' seconds. Each shape gets so many calls first, since it may be compiled or recorded anew."""
    shapes = set()
    for inputs in map(problem.inputs, groups) if each_shape else ():
        if (shape := shapes_of(inputs)) not in shapes:
            shapes.add(shape)
            for _ in range(each_shape):
                answer(inputs)
    seconds, deadline = [], time.perf_counter() + _WARM_UP_SECONDS
    for indices in itertools.islice(itertools.cycle(groups), _WARM_UP_CALLS):
        seconds.append(timed(answer, problem.inputs(indices))[0])
        if time.perf_counter() > deadline:
            break
    return seconds


def timed(answer: Answer, inputs: Any) -> tuple[float, Any]:
    with profiling.timed():
        started = time.perf_counter()
        outputs = answer(inputs)
        return time.perf_counter() - started, outputs


def time_passes(
    answer: Answer, problem: Problem, batch_size: int, min_seconds: float, warm: list[float], turns: Turns | None
) -> Calls:
    """Whole passes, so that each item weighs the same. Each batch is judged in one of them, drawn by lot."""
    calls, batches, lot = Calls(batch_size), full_batches(len(problem), batch_size), random.Random(0)
    is_thinned = profiling.is_wanted() and len(batches) > _MOST_PROFILED_BATCHES
    groups = random.Random(0).sample(batches, _MOST_PROFILED_BATCHES) if is_thinned else batches

    def make_untimed(count: int) -> None:
        for _ in range(count):
            answer(problem.inputs(lot.choice(groups)))

    sampler = Sampler(min_seconds, 1, turns, make_untimed, pass_calls=len(groups))
    add_calls(sampler, warm)
    for count in sampler:
        calls = calls if sampler.timed_calls else Calls(batch_size)
        started = time.perf_counter()
        for _ in range(count):
            passes, place = divmod(len(calls.seconds), len(groups))
            seconds, outputs = timed(answer, problem.inputs(groups[place]))
            calls.seconds.append(seconds)
            # This leaves all passes equally likely to have the last word.
            if not is_thinned and lot.random() * (passes + 1) < 1:
                _judge(calls, problem, groups[place], outputs)
            ended = time.perf_counter()
            sampler.add(Block(1, seconds, ended - started, started=started))
            started = ended
    for indices in batches if is_thinned else ():
        _judge(calls, problem, indices, answer(problem.inputs(indices)))
    calls.span, calls.caveats = sampler.timing.span, sampler.timing.caveats
    del calls.predictions[len(problem) :]
    return calls


def add_calls(sampler: Sampler, seconds: Iterable[float]) -> None:
    for latency in seconds:
        sampler.add(Block(1, latency, latency))


def _judge(calls: Calls, problem: Problem, indices: list[int], outputs: Any) -> None:
    if hasattr(outputs, "isnan") and outputs.isnan().any():
        raise Invalid("the model's outputs hold NaN")
    try:
        calls.predictions[indices[0] : indices[0] + len(indices)] = problem.predictions(indices, outputs)
    except Invalid as fault:
        calls.fault = str(fault)


def add_tokens(problem: Problem, groups: Sequence[Sequence[int]], outcome: Outcome) -> None:
    """`groups` are the timed batches, or one of their equal passes."""
    if counts := problem.count_tokens(groups):
        tokens, with_padding = counts
        outcome.metrics["tokens_per_s"] = outcome.metrics["samples_per_s"] * tokens / sum(map(len, groups))
        outcome.metrics["padding_share"] = 1 - tokens / with_padding


def add_latencies(calls: Calls, outcome: Outcome) -> None:
    milliseconds = 1000 * np.array(calls.seconds)
    outcome.metrics |= dict.fromkeys(("latency_ms", "latency_mean_ms"), float(milliseconds.mean()))
    outcome.metrics |= {f"latency_p{p}_ms": float(np.percentile(milliseconds, p)) for p in PERCENTILES}
    outcome.metrics |= {"samples_per_s": calls.items_per_s, "queries": len(calls.seconds)}
    outcome.unmeasured[EARLY_STOPPING] = "only LoadGen estimates it, for SingleStream and MultiStream"
    outcome.caveats += calls.caveats
    outcome.series[TIMED] = [calls.span]
    outcome.series["latency_ms"] = milliseconds[:_MOST_LATENCIES_KEPT].round(6).tolist()
