"""What held a trial back, each with its remedy."""

from collections.abc import Iterator

from benchlib.core.tasks import Outcome, Task
from benchlib.devices.cpu.cgroups import usable_cores
from benchlib.run.telemetry.recorder import Recorder

_SHARED_GPU = "another process was using the GPU; end it (nvidia-smi names it), or choose another card with `target`"
HOT_GPU = (
    "the GPU slowed itself for heat or its power supply; improve the cooling, or lock a lower clock: nvidia-smi -lgc"
)
_CAPPED_GPU = (
    "the GPU ran at its power limit, so its clock varied; for steadier times lock a lower one: nvidia-smi -lgc"
)
_COUNTED = {
    "swapped_bytes": (1 << 20, "the machine swapped; free some memory, or use smaller batches or fewer workers"),
    "quota_stops": (3, "the CPU quota throttled the trial; lower `threads` or `workers`, or raise the quota"),
    "heat_events": (1, "the CPU throttled itself for heat; improve the cooling, or turn off its boost"),
}
_THROTTLED_SHARE = 0.1


def add_disturbances(recorder: Recorder, task: Task, outcome: Outcome) -> None:
    if any(each.reading.get("gpu_other_processes") for each in recorder.samples):
        outcome.warnings.append(_SHARED_GPU)
        if outcome.status == "oom":  # that would be kept, and the card may be free next time
            outcome.status, outcome.reason = "error", f"out of memory while {_SHARED_GPU}"
    if not task.smoke:
        outcome.warnings += _slowdowns(recorder, task, outcome)


def _slowdowns(recorder: Recorder, task: Task, outcome: Outcome) -> Iterator[str]:
    yield from (warning for signal, (least, warning) in _COUNTED.items() if recorder.totals[signal] >= least)
    for metric, warning in (("gpu_throttled_share", HOT_GPU), ("gpu_power_capped_share", _CAPPED_GPU)):
        if recorder.on_gpu and outcome.metrics.get(metric, 0) >= _THROTTLED_SHARE:
            yield warning
    workers = outcome.observed.get("workers") or (task.kind != "command" and task.settings.get("workers")) or 0
    if int(workers) * task.ranks > (cores := usable_cores()):
        yield (
            f"there are more workers than the {cores} cores that the machine and its CPU quota allow; "
            "unless they wait for storage, lower `workers`"
        )
