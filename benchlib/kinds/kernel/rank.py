"""Timing and checking a kernel, on each of its ranks."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchlib.components import plugins, registry
from benchlib.core.compute import Operation
from benchlib.core.contracts import Invalid
from benchlib.core.devices import rounding_of
from benchlib.core.tasks import TIMED, Outcome, Task
from benchlib.kinds.kernel import checks, is_collective, own_operator
from benchlib.kinds.kernel import operation as operations
from benchlib.kinds.kernel.events import EventClock
from benchlib.trial import peak
from benchlib.trial.clock import synchronised_clock
from benchlib.trial.in_force import InForce
from benchlib.trial.memory import MemoryGuard, forget_peak
from benchlib.trial.ranks import Group
from benchlib.trial.timing import time_calls
from benchlib.trial.turns import turns_of


def time_kernel(task: Task, guard: MemoryGuard, group: Group) -> Outcome:
    settings, outcome = task.settings, Outcome()
    group.join(settings["target"])
    in_force = InForce(settings)
    operation = operations.open_operation(task)
    plugins.seed_libraries(task.seed + group.rank)
    inputs = operations.make_inputs(operation, settings["precision"], group.device)
    for each in inputs if is_collective(settings) else ():
        each.zero_()  # summed again and again, anything else would overflow
    before = _sums(inputs)
    plain, started = operations.make_call(operation.function, inputs), time.perf_counter()
    call = operations.awaited(plain, result := plain())
    moved = operations.bytes_moved(operation, inputs, plain, result)
    first_call = synchronised_clock() - started
    checks.verify_device(result, group.device)
    outcome.caveats += operation.gpu_caveats if group.device != "cpu" else ()
    del result

    forget_peak()
    in_force.look()
    flushes = group.device != "cpu" and settings["flush_l2"] and not is_collective(settings)
    events = EventClock(call, group.device, uses_own_stream=call is not plain) if flushes else None
    min_seconds = 0 if task.smoke else settings["min_seconds"]
    has_own_code = own_operator(settings) or registry.plugin_reference("kernels", settings["kernel"])
    turns = turns_of(task, group, call if has_own_code else None)
    timing = time_calls(call, synchronised_clock, group, min_seconds, 1, events, turns)
    if flushes:
        outcome.unmeasured["joules_per_call"] = "flushing takes energy too; set `flush_l2: false`"
    peak_memory = guard.peak_bytes(group)
    guard.lift()
    if has_own_code:
        in_force.look_inside(call)
    in_force.report(outcome, group)
    outcome.caveats += timing.caveats
    if _sums(inputs) != before:
        raise Invalid("the operator changes its inputs, so each call met other values; let it write to a new tensor")
    flops = operations.flops_of(operation, inputs)
    outcome.metrics = {"tflops": flops / timing.seconds / 1e12, "seconds_per_call": timing.seconds, "flops": flops}
    outcome.metrics |= {"first_call_seconds": first_call, "calls": timing.calls, "cpu_cores": timing.cpu_cores}
    outcome.metrics |= {"peak_memory_bytes": peak_memory, "warmup_seconds": timing.warmup_seconds}
    outcome.series |= {"seconds_per_call": timing.series, TIMED: [timing.span]}
    _verify(operation, inputs, call, rounding_of(settings), outcome)
    if is_collective(settings):
        _add_bus(outcome, inputs[0].nbytes, group.size)
    else:
        _add_roofline(outcome, moved, settings["precision"], group.device)
    return outcome


def _sums(inputs: list[Tensor]) -> list[float]:
    return [float(each.detach().sum(dtype=torch.float32)) for each in inputs]


def _verify(
    operation: Operation, inputs: list[Tensor], timed: Callable[[], Any], precision: str, outcome: Outcome
) -> None:
    checks.verify_finite(timed())
    outcome.checks.append("finite")
    if not operation.reference:
        outcome.unchecked["reference"] = "your kernel names no `reference`"
        return
    operations.refill(operation, inputs)  # in place, so that an answer that was merely remembered is wrong
    try:
        wide = checks.widened(inputs)
        result = operations.make_call(operation.function, inputs)()
        outcome.metrics["output_difference"] = checks.difference(operation, wide, result, precision)
    except torch.OutOfMemoryError:
        outcome.unchecked["reference"] = "the float64 reference does not fit the GPU"
        outcome.caveats.append("was not checked, since its reference does not fit the GPU")
    else:
        outcome.checks.append("reference")


def _add_bus(outcome: Outcome, size: int, ranks: int) -> None:
    rate = size / outcome.metrics["seconds_per_call"] / 1e9
    outcome.metrics |= {"gb_per_s": rate, "bus_gb_per_s": rate * 2 * (ranks - 1) / ranks}
    outcome.unmeasured["roofline_share"] = "an all-reduce is bound by the link between its ranks"


def _add_roofline(outcome: Outcome, moved: int, precision: str, device: str) -> None:
    metrics, compute, bandwidth = outcome.metrics, peak.peak_tflops(precision, device), peak.peak_gb_per_s(device)
    metrics |= {"gb_per_s": moved / metrics["seconds_per_call"] / 1e9, "flops_per_byte": metrics["flops"] / moved}
    metrics |= {"peak_tflops": compute, "peak_gb_per_s": bandwidth, "utilisation": metrics["tflops"] / compute}
    metrics["roofline_share"] = metrics["tflops"] / min(compute, metrics["flops_per_byte"] * bandwidth / 1000)
