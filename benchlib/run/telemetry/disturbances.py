"""What held a trial back, each with its remedy."""

from collections.abc import Iterator

from benchlib.components import registry
from benchlib.core.tasks import Outcome, Task
from benchlib.devices.cpu.cgroups import usable_cores
from benchlib.run.telemetry.recorder import Recorder

_COUNTED = {
    "swapped_bytes": (1 << 20, "the machine swapped; free some memory, or use smaller batches or fewer workers"),
    "quota_stops": (3, "the CPU quota throttled the trial; lower `threads` or `workers`, or raise the quota"),
    "heat_events": (1, "the CPU throttled itself for heat; improve the cooling, or turn off its boost"),
}
_THROTTLED_SHARE = 0.1


def add_disturbances(recorder: Recorder, task: Task, outcome: Outcome) -> None:
    if any(sample.reading.get("gpu_other_processes") for sample in recorder.samples):
        outcome.warnings.append(warning := recorder.cards[0].warnings["gpu_other_processes"])
        if outcome.status == "oom":  # that would be kept, and the card may be free next time
            outcome.status, outcome.reason = "error", f"out of memory while {warning}"
    if not task.smoke:
        outcome.warnings += _slowdowns(recorder, task, outcome)


def _slowdowns(recorder: Recorder, task: Task, outcome: Outcome) -> Iterator[str]:
    yield from (warning for signal, (least, warning) in _COUNTED.items() if recorder.totals[signal] >= least)
    for signal, warning in recorder.cards[0].warnings.items() if recorder.cards else ():
        if outcome.metrics.get(f"{signal}_share", 0) >= _THROTTLED_SHARE:
            yield warning
    # A command may have a setting of this name, with a meaning of its own.
    has_workers = "workers" in registry.kind(task.kind).options
    workers = outcome.observed.get("workers") or (has_workers and task.settings.get("workers")) or 0
    if int(workers) * task.ranks > (cores := usable_cores()):
        yield (
            f"there are more workers than the {cores} cores that the machine and its CPU quota allow; "
            "unless they wait for storage, lower `workers`"
        )
