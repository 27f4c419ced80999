"""One command trial. It runs in the round's job, since the program is the process that is measured."""

import json
import math
import os
from collections.abc import Iterator
from typing import Any, TypeGuard

from benchlib.components import command_line
from benchlib.core.contracts import Invalid
from benchlib.core.tasks import CUT_OFF, OFF_CLOCK, PRINTED, PRINTED_UNIT, Exit, Launcher, Outcome, Task
from benchlib.kinds.command import harnesses
from benchlib.kinds.command.metrics import LogMetric

SMOKE_SECONDS = 10
_MEMORY = "peak_memory_bytes"


def measure(task: Task, launch: Launcher) -> Outcome:
    cwd = command_line.cwd_of(task.settings)
    if not os.path.isdir(task.folder / cwd):
        return Outcome("error", no_folder(cwd))
    cut_short = task.smoke and task.settings["timeout"] > SMOKE_SECONDS
    timeout = SMOKE_SECONDS if cut_short else task.settings["timeout"]
    runs: list[tuple[str, Exit]] = []
    for role, words in _runs(task):
        runs.append((role, ended := launch.program(words, timeout, task.folder / cwd, off_clock_as=role)))
        if cut_short and ended.status == "timeout":
            return Outcome("unsupported", f"a smoke run cannot shrink a command: stopped after {SMOKE_SECONDS} s")
        if ended.status != "ok":
            return Outcome(ended.status, f"{role}: {ended.reason}" if role else ended.reason)
    outcome = _outcome_of(ended, task)
    if outcome.status == "ok":
        outcome.metrics |= {OFF_CLOCK: sum(ran.seconds for _, ran in runs[:-1])} if runs[1:] else {}
        outcome.caveats += dict.fromkeys(_left_running(runs))
    return outcome


def _runs(task: Task) -> Iterator[tuple[str, list[str]]]:
    """Each program to start, with its role. The one that is measured comes last, and has none."""
    settings = task.settings
    programs = {
        name: command_line.filled(line, settings, task.folder)
        for name, line in command_line.as_written(settings).items()
    }
    warmups = 0 if task.smoke else settings["warmup"] or 0
    for role in [*["warmup"] * warmups, ""]:
        if "prepare" in programs:
            yield "prepare", programs["prepare"]
        yield role, programs["command"]


def _left_running(runs: list[tuple[str, Exit]]) -> Iterator[str]:
    for role, ended in runs:
        if (names := ", ".join(ended.abandoned)) and role == "prepare":
            yield f"its `prepare` left {names} running, which was ended before the command started"
        elif names and not role:
            yield f"left {names} running, {CUT_OFF}"


def no_folder(cwd: str) -> str:
    return f"there is no folder `{cwd}`; write `cwd` relative to the spec file"


def _outcome_of(ended: Exit, task: Task) -> Outcome:
    printed, declared, unit = _json_object(ended.last_line), task.metric, ""
    if declared and task.metric_keys:
        try:
            printed[declared], unit = LogMetric(**task.metric_keys).read(ended.outputs)
        except Invalid as fault:
            return Outcome("invalid", f"the metric {declared} cannot be read: {fault}")
    if declared in (None, "seconds") and declared not in printed and (tool := harnesses.seen_in(ended)):
        return Outcome("invalid", harnesses.complaint(tool))
    metrics = {name: value for name, value in printed.items() if _is_finite(value)}
    _add_wall_time(metrics, ended.seconds, declared)
    if declared and not (_is_finite(value := (metrics | printed).get(declared)) and value > 0):
        return Outcome("invalid", _why_unusable(declared, printed, ended.last_line))
    outcome = Outcome(metrics=metrics, checks=["exit status", *(["metric"] if declared else [])])
    outcome.series |= {PRINTED: sorted(printed)} if printed else {}
    outcome.observed |= {PRINTED_UNIT: unit} if unit else {}
    if ended.peak_bytes:
        metrics.setdefault(_MEMORY, ended.peak_bytes)
    elif _MEMORY not in metrics:
        outcome.unmeasured[_MEMORY] = "it stayed below that of the process that started it"
    return outcome


def _json_object(line: str) -> dict[str, Any]:
    try:
        # Integers are read as floats, so that one too large to be a metric becomes infinity.
        printed = json.loads(line, parse_int=float)
    except (ValueError, RecursionError):
        return {}
    return printed if isinstance(printed, dict) else {}


def _is_finite(value: Any) -> TypeGuard[float]:
    return isinstance(value, float) and math.isfinite(value)


def _add_wall_time(metrics: dict[str, float], seconds: float, declared: str | None) -> None:
    """The harness's clock is `seconds`, unless the spec declares that metric and the program prints it."""
    if "seconds" in metrics and declared == "seconds":
        metrics["wall_seconds"] = seconds
        return
    if "seconds" in metrics:
        metrics["printed_seconds"] = metrics["seconds"]
    metrics["seconds"] = seconds


def _why_unusable(metric: str, printed: dict[str, Any], last_line: str) -> str:
    """What the program printed is quoted whole, and last: the launcher masks its secrets, and only then cuts it."""
    if metric in printed:
        shown = json.dumps(printed[metric]).removesuffix(".0")
        return f"the metric {metric} must be a finite number above zero, and is {shown}"
    found = f"was: {last_line}" if last_line else "was empty"
    return f'the metric {metric} is missing; end with {{"{metric}": NUMBER}}. The last line of stdout {found}'
