"""One function trial, inside its own process."""

from functools import partial

from benchlib.core.fingerprints import RETURNED
from benchlib.core.tasks import CUT_OFF, TIMED, Outcome, Task
from benchlib.kinds.function import checks, memos
from benchlib.kinds.function.subject import Subject
from benchlib.measure import cores
from benchlib.measure.clock import synchronised_clock
from benchlib.measure.effective_settings import EffectiveSettings
from benchlib.measure.launch import MemoryGuard, forget_peak
from benchlib.measure.ranks import Group
from benchlib.measure.timing import BlockClock, time_blocks
from benchlib.measure.turns import turns_of
from benchlib.store.inputs import expand


def measure(task: Task) -> Outcome:
    guard = MemoryGuard(task.settings["memory_limit_gb"])
    usable = cores.confine(1, task.settings["target"], task.first_core)
    outcome = guard.run(1, partial(_time_function, task, guard))
    cores.note_threads(outcome, 1, usable)
    return outcome


def _time_function(task: Task, guard: MemoryGuard, group: Group) -> Outcome:
    settings, outcome = task.settings, Outcome()
    group.join(settings["target"])
    effective = EffectiveSettings(settings, is_torch=False)
    subject = Subject(task)
    inputs = subject.inputs(0)
    watch, state = checks.InputWatch(subject, inputs), None if task.is_vetted else checks.StateWatch(subject.function)

    result, first_call = subject.first_call(inputs)
    checks.verify_done(result)
    watch.note_first_call()
    first = checks.returned(subject, inputs, result) if settings["equal_results"] else None
    del result
    watch.settle()
    call = subject.call(inputs := watch.inputs)
    if call.leaves_tasks():
        outcome.caveats.append(f"left tasks running, {CUT_OFF}")

    forget_peak()
    effective.look()
    min_seconds = 0 if task.smoke else settings["min_seconds"]
    if turns := turns_of(task, group, call.prepared()):
        turns.own_descriptors |= subject.loop.descriptors
    block = partial(call.block, clock=partial(BlockClock, synchronised_clock, group, turns))
    timing = time_blocks(block, min_seconds, 1, turns)
    peak_memory = guard.peak_bytes(group)
    guard.lift()
    effective.report(outcome, group)
    outcome.caveats += timing.caveats
    outcome.metrics = {"seconds_per_call": timing.seconds, "first_call_seconds": first_call, "calls": timing.calls}
    outcome.metrics |= {"cpu_cores": timing.cpu_cores, "peak_memory_bytes": peak_memory}
    outcome.metrics |= {"warmup_seconds": timing.warmup_seconds}
    outcome.series |= {"seconds_per_call": timing.series, TIMED: [timing.span]}

    outcome.checks.append("work done")
    watch.conclude(outcome)
    unmet = subject.inputs(1)
    if state:
        state.conclude(outcome)
        memos.check_new_inputs(subject, inputs, unmet, outcome, watch.has_filled_inputs)
    if first:
        cases = [inputs, *([unmet] if unmet.digest != inputs.digest else [])]
        outcome.series[RETURNED] = checks.returns_of(subject, first, cases)
    if not task.is_vetted:
        declared = [path for pattern in task.inputs for path in expand(pattern, task.folder).values()]
        memos.check_storage(subject, inputs, outcome, declared)
        memos.try_forgetting(subject, inputs, outcome)
    return outcome
