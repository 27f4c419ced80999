"""The metrics of a program that has ended well."""

import json
import math
from typing import Any, TypeGuard

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import PRINTED, PRINTED_UNIT, Exit, Outcome, Task
from benchlib.kinds.command.log_metric import LogMetric

_MEMORY = "peak_memory_bytes"


def outcome_of(ended: Exit, task: Task) -> Outcome:
    printed, declared, unit = _json_object(ended.last_line), task.metric, ""
    if declared and task.metric_keys:
        try:
            printed[declared], unit = LogMetric(**task.metric_keys).read(ended.outputs)
        except Invalid as fault:
            return Outcome("invalid", f"the metric {declared} cannot be read: {fault}")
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
