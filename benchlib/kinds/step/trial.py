"""One step trial. The framework has processes to itself, and its reference runs in another after it."""

import pickle
import tempfile
from functools import partial
from pathlib import Path

from benchlib.core.tasks import PUBLISHED, Outcome, Task
from benchlib.devices.cpu.preloading import preload
from benchlib.kinds.step import DROPOUT
from benchlib.measure import cores
from benchlib.measure.launch import MemoryGuard
from benchlib.measure.ranks import Group, this_place
from benchlib.ml import catalog

_OF_REFERENCE = ("macs", "peak_tflops", "output_difference", "update_difference")


def measure(task: Task) -> Outcome:
    settings, evidence = task.settings, Path(tempfile.mkdtemp(), "evidence")
    usable = cores.confine(settings["ranks"], settings["target"], task.first_core)
    preload(task.preload)  # once for all processes; torch starts no thread until it computes
    guard = MemoryGuard(settings["memory_limit_gb"])
    outcome = guard.run(settings["ranks"], partial(_timed, task, guard, evidence))
    if outcome.status == "ok" and _needs_no_reference(task):
        _carry_over(task.earlier_metrics, outcome)
    elif outcome.status == "ok":
        outcome = _against_reference(task, outcome, guard, evidence, usable)
    cores.note_threads(outcome, settings["ranks"], usable)
    return outcome


def _needs_no_reference(task: Task) -> bool:
    """An earlier trial has held the same program to it. A compiler makes its program anew in each trial."""
    # One whose reference did not fit the memory has no count.
    is_counted = task.is_vetted and "macs" in task.earlier_metrics
    return is_counted and not catalog.framework(task.settings["framework"]).compiles


def _carry_over(earlier: dict[str, float], outcome: Outcome) -> None:
    constants = {name: value for name, value in earlier.items() if name in _OF_REFERENCE or name.startswith(PUBLISHED)}
    tflops = earlier["tflops"] * outcome.metrics["samples_per_s"] / earlier["samples_per_s"]
    outcome.metrics |= constants | {"tflops": tflops, "utilisation": tflops / earlier["peak_tflops"]}
    # An interval of the utilisation would leave out the peak's noise.
    outcome.measured_once += [*constants, "utilisation"]
    outcome.unchecked.pop(DROPOUT, None)  # the earlier trial says what its reference left out


def _against_reference(task: Task, outcome: Outcome, guard: MemoryGuard, evidence: Path, usable: int) -> Outcome:
    settings = task.settings
    if DROPOUT in outcome.unchecked:
        again = guard.run(settings["ranks"], partial(_without_dropout, task, evidence))
        if again.status != "ok":
            outcome = _unchecked(outcome) if again.status == "oom" else again
    if outcome.status == "ok" and "equal work" not in outcome.unchecked and this_place().node == 0:
        # In float32 the reference may outgrow a card that the step did fit.
        for target in dict.fromkeys((settings["target"], "cpu")):
            checked = guard.run(1, partial(_checked, task, outcome, evidence, usable, target))
            if checked.status != "oom":
                break
        outcome = _unchecked(outcome) if checked.status == "oom" else checked
    return outcome


def _unchecked(outcome: Outcome) -> Outcome:
    """The step itself did fit."""
    why = "its reference does not fit the memory"
    outcome.unchecked["equal work"] = why
    outcome.unmeasured |= dict.fromkeys(("macs", "tflops", "utilisation"), why)
    outcome.caveats.append(f"was not checked for equal work, since {why}")
    return outcome


def _timed(task: Task, guard: MemoryGuard, evidence: Path, group: Group) -> Outcome:
    from benchlib.kinds.step.rank import time_steps
    from benchlib.kinds.step.subject import Subject

    outcome, found = time_steps(Subject(task), guard, group)
    if group.rank == 0:
        evidence.write_bytes(pickle.dumps(found))
    return outcome


def _without_dropout(task: Task, evidence: Path, group: Group) -> Outcome:
    from benchlib.kinds.step.rank import step_without_dropout

    found = step_without_dropout(task, group)
    if group.rank == 0:
        evidence.write_bytes(pickle.dumps(found))
    return Outcome()


def _checked(task: Task, outcome: Outcome, evidence: Path, usable: int, target: str, group: Group) -> Outcome:
    import torch

    from benchlib.kinds.step import checks, reference
    from benchlib.kinds.step.subject import Subject

    torch.set_num_threads(min(usable, cores.thread_count() * task.settings["ranks"]))
    subject = Subject(task, is_reference=True)
    group.join(target)
    try:
        reference.verify_equal_work(subject, pickle.loads(evidence.read_bytes()), group.device, outcome)
        if subject.keys:
            checks.verify_inputs_matter(subject, group.device, outcome)
        reference.add_counts(subject, group.device, outcome)
    except torch.OutOfMemoryError:
        return Outcome("oom")
    outcome.series["reference_device"] = group.device
    return outcome
