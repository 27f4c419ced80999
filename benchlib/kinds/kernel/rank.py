"""Timing and checking a kernel, on each of its ranks."""

import gc
from collections.abc import Callable

import torch

from benchlib.components import _generators, plugins, registry
from benchlib.core.contracts import Invalid
from benchlib.core.tasks import TIMED, Outcome, Task
from benchlib.kinds.kernel import (
    COMPILED,
    checks,
    counts_flops,
    is_collective,
    is_problem,
    metrics,
    own_operator,
)
from benchlib.kinds.kernel.arguments import (
    Arguments,
    Draw,
    are_same,
    drawer,
    finisher,
    make_call,
    marks_of,
    tensors_given,
)
from benchlib.kinds.kernel.passes import DeviceClock, HostClock, Passes
from benchlib.kinds.kernel.referee import Referee, arithmetic
from benchlib.kinds.kernel.subject import open_operation
from benchlib.measure.clock import synchronised_clock
from benchlib.measure.effective_settings import EffectiveSettings
from benchlib.measure.errors import loosening_caveats
from benchlib.measure.launch import MemoryGuard, forget_peak
from benchlib.measure.ranks import Group
from benchlib.measure.timing import Timing, time_calls
from benchlib.measure.turns import turns_of
from benchlib.ml.compute.counting import counted_flops
from benchlib.ml.contracts.compute import Operation

_LEAST_BUSY_FOR_ENERGY = 0.9
_FEW_CALLS, _LITTLE_TIMED = 20, 0.1
_MOST_UNHELD = 0.1
_TIMED_CALLS = "timed calls"
_NO_ROOM = "its check in float64 does not fit the memory"
_MAKE_ROOM = "make the inputs smaller, for a problem with `sizes`"


def time_kernel(task: Task, guard: MemoryGuard, group: Group) -> Outcome:
    group.join(task.settings["target"])
    trial = _Trial(task, guard, group)
    return trial.all_reduce() if is_collective(task.settings) else trial.operator()


class _Trial:
    def __init__(self, task: Task, guard: MemoryGuard, group: Group) -> None:
        self._task, self._guard, self._group, self._outcome = task, guard, group, Outcome()
        self._settings = settings = task.settings
        self._effective, asked = EffectiveSettings(settings), arithmetic()
        self._operation = operation = open_operation(task, group.device)
        self._referee = Referee(operation, settings, group, asked) if operation.reference else None
        self._is_own_kernel = is_problem(settings) or settings["kernel"] not in registry.builtin("kernels")
        self._is_own_code = self._is_own_kernel or settings["operator"] != "torch"
        # Only the time of torch's own operator, or of a problem's own model, counts without a check.
        self._needs_check = settings["operator"] != "torch" or settings["kernel"] not in registry.builtin("kernels")
        self._gets_all_checks = self._is_own_code and not task.is_vetted
        plugins.seed_libraries(task.seed + group.rank)
        self._draw = drawer(operation, settings, group.device, task.seed, self._is_own_kernel)
        if settings["operator"] == "torch" and settings["kernel"] not in registry.builtin("kernels"):
            self._outcome.caveats.append(f"ran {settings['kernel']}, for which `operator: torch` stands")
        self._min_seconds = 0 if task.smoke else settings["min_seconds"]
        self._outcome.caveats += loosening_caveats(settings["error_factor"])
        if not settings["vary_inputs"]:
            self._outcome.caveats.append("was checked only on inputs like the timed ones")
        self._outcome.caveats += operation.gpu_caveats if group.device != "cpu" else ()

    def operator(self) -> Outcome:
        outcome, operation, device = self._outcome, self._operation, self._group.device
        given = self._draw().with_own(operation.outputs)
        before = _generators.state(device)
        result, upstream_bytes = self._first_call(given)
        is_random = _generators.state(device) != before
        checks.verify_device(found := tensors_given(operation, given, result), device)
        precision = self._settings["precision"]
        if precision != "float32" and all(x.dtype != getattr(torch, precision) for x in [*given.tensors, *found]):
            outcome.caveats.append(
                f"has no input or result of type {precision}, so `precision` may have changed nothing"
            )
        moved = metrics.bytes_of(operation, given, found, upstream_bytes)
        clock = HostClock() if device == "cpu" else DeviceClock(device, self._settings["flush_l2"])
        passes = Passes(operation, self._draw, clock, given, result, is_random)
        is_fresh = self._choose_inputs(passes)
        del result, found, given
        passes.sample_over(self._min_seconds)
        timing = self._time(lambda: passes.call_of(self._draw()), passes)
        self._note_idling(timing, clock)
        try:
            unread = self._verify(passes, is_fresh)
            moved -= 0 if operation.bytes_moved else unread
        except torch.OutOfMemoryError:
            if self._needs_check:
                return Outcome("oom", f"it ran, but {_NO_ROOM}, and so its time does not count; {_MAKE_ROOM}")
            outcome.unchecked["reference"] = _NO_ROOM
            outcome.caveats.append(f"is torch's own, and was not fully checked, since {_NO_ROOM}")
        passes.samples.clear()
        if "gb_per_s" in (earlier := self._task.earlier_metrics):  # only the full checks show what it need not read
            moved = round(1e9 * earlier["gb_per_s"] * earlier["seconds_per_call"])
        metrics.add_roofline(outcome, self._flops(), moved, self._task, device)
        is_guess = self._is_own_kernel and not operation.bytes_moved
        if self._is_own_code:
            metrics.verify_reachable(
                outcome, None if is_guess else moved, device != "cpu" and self._settings["flush_l2"]
            )
        if is_guess:
            metrics.mark_guess(outcome, "" if is_problem(self._settings) else "; give the kernel its `bytes`")
        return outcome

    def all_reduce(self) -> Outcome:
        operation, given = self._operation, self._draw().mapped(torch.zeros_like)  # sums of sums would overflow
        self._first_call(given)
        self._time(lambda: make_call(operation, operation.function, given), None)
        assert self._referee and operation.flops
        usual = self._draw()
        found = tensors_given(operation, usual, make_call(operation, operation.function, usual.copy())())
        self._referee.judge(usual, self._referee.errors(usual, found, self._referee.right(usual)))
        self._outcome.checks += ["finite", "reference"]
        self._outcome.metrics["output_difference"] = self._referee.worst
        metrics.add_bus(self._outcome, operation.flops, given.tensors[0].nbytes, self._group.size)
        return self._outcome

    def _first_call(self, given: Arguments) -> tuple[object, int]:
        """Gives its result, and the bytes of the outputs' gradient that a backward pass reads."""
        call = make_call(self._operation, self._operation.function, given)
        started = synchronised_clock()
        result = call()
        if finish := finisher(result):
            finish(result)
        self._outcome.metrics["first_call_seconds"] = synchronised_clock() - started
        return result, sum(tensor.nbytes for tensor in call.args[-1]) if self._operation.gradients else 0  # type: ignore[attr-defined]

    def _choose_inputs(self, passes: Passes) -> bool:
        """Whether each call gets new ones."""
        is_stuck = bool(self._operation.make_inputs) and _is_always_the_same(self._draw)
        if is_stuck and self._settings["fresh_inputs"]:
            self._outcome.caveats.append("was timed on repeated inputs, since they are drawn without chance")
        if is_stuck or not self._settings["fresh_inputs"]:
            passes.repeat(self._draw())
            return False
        return True

    def _time(self, new_call: Callable[[], Callable[[], object]], passes: Passes | None) -> Timing:
        outcome, group = self._outcome, self._group
        self._effective.look()
        forget_peak()
        new_call()()  # alone, since the timed calls' samples take memory too
        peak_memory = self._guard.peak_bytes(group)
        self._guard.lift()
        is_users = is_problem(self._settings) or self._is_own_kernel or own_operator(self._settings)
        turns = turns_of(self._task, group, new_call() if is_users else None)
        if passes:
            gc.freeze()  # or the arguments that we make would set off collections of all that torch has imported
            timing = time_calls(int, synchronised_clock, group, self._min_seconds, 1, passes, turns)
        else:
            timing = time_calls(new_call(), synchronised_clock, group, self._min_seconds, 1, None, turns)
        if is_users:
            self._effective.look_inside(new_call())
        self._effective.report(outcome, group)
        outcome.caveats += timing.caveats
        outcome.metrics = {"seconds_per_call": timing.seconds, **outcome.metrics, "calls": timing.calls}
        outcome.metrics |= {"cpu_cores": timing.cpu_cores, "peak_memory_bytes": peak_memory}
        outcome.metrics["warmup_seconds"] = timing.warmup_seconds
        outcome.series |= {"seconds_per_call": timing.series, TIMED: [timing.span]}
        return timing

    def _note_idling(self, timing: Timing, clock: HostClock | DeviceClock) -> None:
        outcome, busy = self._outcome, timing.seconds * timing.calls / timing.elapsed
        is_flushed = isinstance(clock, DeviceClock) and self._settings["flush_l2"]
        if is_flushed:
            outcome.unmeasured["joules_per_call"] = "flushing takes energy too; set `flush_l2: false`"
        elif busy < _LEAST_BUSY_FOR_ENERGY:
            outcome.unmeasured["joules_per_call"] = f"the calls filled only {busy:.0%} of the time between them"
        if busy < _LITTLE_TIMED and timing.calls < _FEW_CALLS and self._min_seconds and self._operation.make_inputs:
            outcome.warnings.append(
                "few calls were timed, since drawing their inputs takes so long; "
                "keep the large ones from call to call, or set `fresh_inputs: false`"
            )
        if isinstance(clock, DeviceClock):
            timed = [run for run in clock.passes if timing.span[0] <= run.ended <= timing.span[1]]
            outcome.metrics["launch_seconds"] = sum(run.launch for run in timed) / sum(run.calls for run in timed)
            if sum(not run.was_held for run in timed) > _MOST_UNHELD * len(timed):
                del outcome.metrics["launch_seconds"]
                outcome.unmeasured["launch_seconds"] = "the host waits for the device within a call"
                outcome.caveats.append("was timed with its launch, since the host waits for the device within a call")

    def _verify(self, passes: Passes, is_fresh: bool) -> int:
        """Gives the bytes of the declared outputs that the operator has no need to read."""
        outcome, referee = self._outcome, self._referee
        fault = self._fault_in_samples(passes)  # first, since they take memory; the next checks name a cause better
        unread = checks.verify_usual(passes, referee) if self._gets_all_checks else 0
        if self._gets_all_checks and not is_fresh:
            checks.verify_not_remembered(passes)
        if fault:
            raise Invalid(fault)
        if not referee:
            outcome.checks.append("finite")
            outcome.unchecked["reference"] = "your kernel names no `reference`"
            return unread
        if self._gets_all_checks or _TIMED_CALLS not in outcome.unchecked:
            outcome.checks += ["finite", "reference"]
            outcome.metrics["output_difference"] = referee.worst
        if self._gets_all_checks and self._settings["vary_inputs"]:
            if checks.verify_varied(passes, referee):
                outcome.checks.append("varied inputs")
            else:
                outcome.unchecked["varied inputs"] = "the reference is defined for none of them"
        self._note_weak_checks(referee)
        return unread

    def _fault_in_samples(self, passes: Passes) -> str | None:
        is_vetted = self._task.is_vetted
        if not self._referee:
            if is_vetted:
                checks.verify_finite(passes.samples[-1].found)
            passes.samples.clear()
            return None
        try:
            if not checks.verify_samples(passes, self._referee, self._is_own_code, is_vetted):
                self._outcome.unchecked[_TIMED_CALLS] = (
                    "the reference gives NaN for the inputs of all that were sampled"
                )
        except Invalid as fault:
            return str(fault)
        return None

    def _note_weak_checks(self, referee: Referee) -> None:
        outcome = self._outcome
        if referee.is_constant and self._is_own_kernel and self._gets_all_checks:
            outcome.caveats.append(
                "has a reference that ignores its inputs, so an operator can give its constant result without any work"
            )
        if referee.is_random and self._settings["operator"] == COMPILED:
            outcome.caveats.append("drew its random numbers with torch's uncompiled operators, so as to be checked")
        if referee.tells_little:
            outcome.caveats.append("was hardly checked, since at this precision the reference itself is far off")

    def _flops(self) -> float | None:
        operation: Operation = self._operation
        if operation.flops or not counts_flops(self._settings):
            return operation.flops
        if self._task.is_vetted:
            return self._task.earlier_metrics.get("flops")
        return counted_flops(make_call(operation, operation.reference or operation.function, self._draw())) or None


def _is_always_the_same(draw: Draw) -> bool:
    """Some inputs, such as a single index, repeat by chance."""
    first = marks_of(draw().tensors)
    return all(are_same(first, marks_of(draw().tensors)) for _ in range(3))
