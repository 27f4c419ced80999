"""MLPerf's four scenarios. LoadGen sends the queries and owns their clock."""

import itertools
import json
import queue
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, mode
from typing import Any, NamedTuple

import mlperf_loadgen as loadgen

from benchlib.core import settling
from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.core.options import HIGHEST
from benchlib.core.tasks import TIMED, Outcome, Task
from benchlib.kinds.inference.sequential import EARLY_STOPPING, PERCENTILES, Calls, add_calls, add_tokens, timed
from benchlib.kinds.inference.subject import Answer
from benchlib.measure.highest_rate import Probe, highest_rate
from benchlib.measure.timing import Sampler
from benchlib.ml.modalities.problem import Problem

_MOST_ITEMS_LOADED = 1024
_ANSWERS_CHECKED = 64
# Batching changes the rounding and int8's ranges, and so now and then an answer.
_FEWEST_ALIKE = 0.75
_KEEPS_UP = 0.9
# In a short run, a loose bound holds even while the queue grows.
_SUSTAINS = 0.97
_DAY_NS = 86_400 * 10**9


class _Scenario(NamedTuple):
    # That of its latency which MLPerf judges.
    percentile: int | None
    # The fewest for which LoadGen's early stopping accepts that percentile.
    queries: int
    throughput: str
    # The percentile's upper bound, which LoadGen's early stopping gives and MLPerf ranks by.
    estimate: str = ""


_SCENARIOS = {
    "SingleStream": _Scenario(90, 64, "result_qps_without_loadgen_overhead", "early_stopping_latency_ss"),
    "MultiStream": _Scenario(99, 662, "", "early_stopping_latency_ms"),
    "Server": _Scenario(99, 459, "result_completed_samples_per_sec"),
    "Offline": _Scenario(None, 1024, "result_samples_per_second"),
}


class _System:
    """The system under test. It takes as many waiting items as fit a batch."""

    def __init__(self, answer: Answer, problem: Problem, batch_size: int) -> None:
        self._answer, self._problem, self._batch_size = answer, problem, batch_size
        self._loaded: dict[int, Any] = {}
        self._waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.first_outputs: list[tuple[list[int], Any]] = []
        self._answers_kept = 0
        # Each call's items and seconds.
        self.calls: list[tuple[list[int], float]] = []
        self.error: Exception | None = None

    def load(self, indices: Sequence[int]) -> None:
        """A run begins with this."""
        self.first_outputs, self._answers_kept, self.calls = [], 0, []
        self._loaded = {index: self._problem.inputs([index]) for index in indices}

    def answer_now(self, samples: Sequence[Any]) -> None:
        for start in range(0, len(samples), self._batch_size):
            batch = samples[start : start + self._batch_size]
            try:
                if not self.error:
                    self._answer_batch([sample.index for sample in batch])
            except Exception as error:  # LoadGen would wait for ever for a query that is not completed
                self.error = error
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(sample.id, 0, 0) for sample in batch])

    def _answer_batch(self, indices: list[int]) -> None:
        seconds, outputs = timed(self._answer, self._problem.joined([self._loaded[index] for index in indices]))
        self.calls.append((indices, seconds))
        if self._answers_kept < _ANSWERS_CHECKED:
            self.first_outputs.append((indices, outputs))
            self._answers_kept += len(indices)

    def enqueue(self, samples: Sequence[Any]) -> None:
        for sample in samples:
            self._waiting.put(sample)

    def serve(self, send_queries: Callable[[], None]) -> None:
        """LoadGen gets a new thread, since torch keeps its pool and recorded graphs for each, and ours is warm."""

        def send() -> None:
            try:
                send_queries()
            except Exception as error:
                self.error = error
            self._waiting.put(None)  # after the last answer, so it joins no batch

        (sender := threading.Thread(target=send, daemon=True)).start()
        while (first := self._waiting.get()) is not None:
            batch = [first]
            while len(batch) < self._batch_size and not self._waiting.empty():
                batch.append(self._waiting.get())
            self.answer_now(batch)
        sender.join()


def run_scenario(task: Task, answer: Answer, problem: Problem, calls: Calls, outcome: Outcome) -> None:
    """`calls` tell LoadGen what speed to expect, and what the answers must be."""
    system = _System(answer, problem, calls.batch_size)
    if task.settings["scenario"] == "Server" and task.settings["rate"] == HIGHEST:
        _search(task, system, len(problem), calls.items_per_s, outcome)
    else:
        _run_until_settled(task, system, len(problem), calls, outcome)
    if not calls.fault:
        _check_answers(system.first_outputs, problem, calls, outcome)
    _add_results(task, _logged(outcome), outcome)
    add_tokens(problem, [indices for indices, _ in system.calls], outcome)


def _run_until_settled(task: Task, system: _System, count: int, calls: Calls, outcome: Outcome) -> None:
    sampler, items_per_s = Sampler(0, pass_calls=1), calls.items_per_s  # LoadGen decides how long a run lasts
    add_calls(sampler, calls.seconds)
    for _ in sampler:
        _run_loadgen(task, system, count, items_per_s, outcome)
        # A short batch is quicker without any warming.
        usual = mode(len(indices) for indices, _ in system.calls)
        add_calls(sampler, (latency for indices, latency in system.calls if len(indices) == usual))
        paces = sampler.timing.paces
        items_per_s = usual / fmean(paces[settling.settled_from(paces, sampler.timing.timed_from) :])
    outcome.caveats += sampler.timing.caveats


def _search(task: Task, system: _System, count: int, items_per_s: float, outcome: Outcome) -> None:
    """`outcome` is left with the log of the last run, which confirmed the rate."""
    seeds = itertools.count(task.seed)

    def attempt(rate: float) -> Probe:
        _run_loadgen(
            replace(task, settings=task.settings | {"rate": rate}, seed=next(seeds)),
            system,
            count,
            items_per_s,
            outcome,
        )
        results = _logged(outcome)
        completed = results[_SCENARIOS["Server"].throughput]
        is_quick = results["result_99.00_percentile_latency_ns"] / 1e6 <= task.settings["slo"]["latency_ms"]
        return Probe(is_quick and completed >= _SUSTAINS * results["result_scheduled_samples_per_sec"], completed)

    if task.smoke:
        outcome.metrics["highest_rate"] = attempt(items_per_s / 2).result
        return
    found = highest_rate(attempt, items_per_s / 2)
    outcome.series["rates_tried"] = found.tried
    if found.rate:
        outcome.metrics["highest_rate"] = found.result
    else:
        outcome.unmeasured["highest_rate"] = found.why_not


def _logged(outcome: Outcome) -> dict[str, Any]:
    lines = outcome.series["loadgen"]["mlperf_log_detail.txt"].splitlines()
    events = (json.loads(line.removeprefix(":::MLLOG")) for line in lines)
    return {event["key"]: event["value"] for event in events}


def _run_loadgen(task: Task, system: _System, count: int, items_per_s: float, outcome: Outcome) -> None:
    folder, settings = Path(tempfile.mkdtemp()), _test_settings(task, items_per_s)
    queues = task.settings["scenario"] == "Server"
    under_test = loadgen.ConstructSUT(system.enqueue if queues else system.answer_now, lambda: None)
    items = loadgen.ConstructQSL(count, min(count, _MOST_ITEMS_LOADED), system.load, lambda _: None)
    logging = loadgen.LogSettings()
    logging.log_output.outdir, logging.enable_trace = str(folder), False
    started = time.perf_counter()
    # By default an audit.config in the working folder would override the settings.
    run = partial(loadgen.StartTestWithLogSettings, under_test, items, settings, logging, str(folder / "no-audit"))
    if queues:
        system.serve(run)
    else:
        run()
    outcome.series[TIMED] = [(started, time.perf_counter())]
    loadgen.DestroyQSL(items)
    loadgen.DestroySUT(under_test)
    if system.error:
        raise system.error
    outcome.series["loadgen"] = {file.name: file.read_text() for file in folder.glob("mlperf_log_*.txt")}


def _test_settings(task: Task, items_per_s: float) -> Any:
    name, settings = task.settings["scenario"], loadgen.TestSettings()
    settings.scenario, settings.mode = getattr(loadgen.TestScenario, name), loadgen.TestMode.PerformanceOnly
    settings.min_query_count = 2 if task.smoke else task.settings["queries"] or _SCENARIOS[name].queries
    settings.min_duration_ms = round(1000 * task.settings["min_seconds"])
    settings.qsl_rng_seed = settings.sample_index_rng_seed = settings.schedule_rng_seed = task.seed
    settings.single_stream_expected_latency_ns = 1e9 / items_per_s
    settings.multi_stream_expected_latency_ns = 1e9 * settings.multi_stream_samples_per_query / items_per_s
    settings.offline_expected_qps = 1.5 * items_per_s  # or its one query may end before `min_seconds`
    settings.server_target_qps, settings.server_target_latency_ns = (
        task.settings["rate"] if name == "Server" else 1,
        _DAY_NS,
    )
    return settings


def _check_answers(outputs: list[tuple[list[int], Any]], problem: Problem, calls: Calls, outcome: Outcome) -> None:
    pairs = [
        pair for indices, output in outputs for pair in zip(indices, problem.predictions(indices, output), strict=True)
    ]
    if calls.batch_size > 1 and len(pairs) < _ANSWERS_CHECKED:
        outcome.unchecked["answers under load"] = "too few were asked for to tell a fault from the rounding of a batch"
        return
    alike = sum(problem.agree(prediction, calls.predictions[index]) for index, prediction in pairs)
    if alike < _FEWEST_ALIKE * len(pairs):
        fault = f"under LoadGen only {alike} of {len(pairs)} answers were those that the quality rests on"
        remedy = "; where a batch's other items change an answer, as in dynamic int8, set `batch_size: 1`"
        raise Invalid(fault + remedy if calls.batch_size > 1 else fault)
    outcome.checks.append("answers under load")


def _add_results(task: Task, results: dict[str, Any], outcome: Outcome) -> None:
    name, metrics = task.settings["scenario"], outcome.metrics
    scenario, by_query = _SCENARIOS[name], name == "MultiStream"
    searched = name == "Server" and task.settings["rate"] == HIGHEST
    mean = results["result_mean_query_latency_ns" if by_query else "result_mean_latency_ns"] / 1e6
    per_query = results["effective_samples_per_query"]
    throughput = results[scenario.throughput] if scenario.throughput else 1000 * per_query / mean
    spread = {
        f"latency_p{p}_ms": results[f"result_{p}.00_percentile_{'per_query_' * by_query}latency_ns"] / 1e6
        for p in PERCENTILES
    }
    if scenario.percentile:
        metrics |= {"latency_ms": spread[f"latency_p{scenario.percentile}_ms"], "latency_mean_ms": mean, **spread}
        outcome.caveats += [] if searched else [f"is {name}'s {scenario.percentile}th percentile"]
    else:
        metrics["latency_ms"] = 1000 / throughput
        outcome.unmeasured |= dict.fromkeys(["latency_mean_ms", *spread], "Offline sends all items at once")
        outcome.caveats.append("is Offline's elapsed time over its items")
    metrics |= {"samples_per_s": throughput, "queries": results.get("result_query_count", 1)}
    if not scenario.estimate:
        outcome.unmeasured[EARLY_STOPPING] = f"LoadGen makes no estimate for {name}, which MLPerf ranks by throughput"
    elif results["early_stopping_met"]:
        metrics[EARLY_STOPPING] = results[scenario.estimate] / 1e6
    else:
        outcome.unmeasured[EARLY_STOPPING] = f"LoadGen needs {scenario.queries} queries for it; raise `queries`"
    if name == "Server" and not searched:
        _judge_load(task, throughput / results["result_scheduled_samples_per_sec"], outcome)
    if results["result_validity"] != "VALID" and not task.smoke:
        outcome.caveats.append("is INVALID to LoadGen, for too few queries or seconds; raise `queries`")


def _judge_load(task: Task, share_served: float, outcome: Outcome) -> None:
    if share_served < _KEEPS_UP:
        outcome.caveats.append("fell behind `rate`, so its queue and its latency grow with the length of the run")
    if (slo := task.settings["slo"]) and outcome.metrics["latency_ms"] > slo["latency_ms"]:
        outcome.caveats.append(f"missed the bound of {slo['latency_ms']:g} ms")
