"""A recording as a trial's metrics."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean

from benchlib.components import registry
from benchlib.core.tasks import TIMED, Outcome
from benchlib.devices.cpu.counters import EVENTS
from benchlib.devices.probe import CARD_SIGNALS
from benchlib.run.telemetry.recorder import Recorder, Sample

Spans = Sequence[Sequence[float]]
_TRAFFIC = ("disk_read_bytes", "disk_written_bytes", "network_received_bytes", "network_sent_bytes")
_GAUGES: dict[str, tuple[str, Callable[[list[float]], float]]] = {
    "gpu_utilisation": ("gpu_utilisation", fmean),
    "gpu_memory_bytes": ("gpu_memory_bytes", max),
    "gpu_clock_mhz": ("gpu_clock_mhz", fmean),
    "gpu_memory_clock_mhz": ("gpu_memory_clock_mhz", fmean),
    "gpu_temperature_c": ("gpu_temperature_c", max),
    "gpu_throttled_share": ("gpu_throttled", fmean),
    "gpu_power_capped_share": ("gpu_power_capped", fmean),
}
_SUMS = ("trial_cpu_seconds", "other_cpu_seconds", "stolen_cpu_seconds", "trial_resident_bytes")
_SUMS_BY_SIGNAL = (*(f"machine_{name}" for name in _TRAFFIC), *(f"trial_{name}" for name in EVENTS))
# How a trial's figure follows from those of its nodes.
OVER_NODES: dict[str, Callable[[list[float]], float]] = {
    **dict.fromkeys((*_SUMS, *_SUMS_BY_SIGNAL, "cpu_watts", "gpu_watts"), sum),
    **{metric: CARD_SIGNALS[signal] for metric, (signal, _) in _GAUGES.items()},
}
# A card's utilisation is a mean over up to the second before, which may have been start-up.
_LAG_SECONDS = {"gpu_utilisation": 1.0}
# A card's energy counter moves in steps, up to 0.1 s apart.
_SHORTEST_ENERGY_SECONDS = 0.75
_TOO_SHORT = "the timed work was too short for this sensor; make it last {:g} s or more"
_MOST_POINTS = 100


def add_figures(recorder: Recorder, kind: str, outcome: Outcome) -> None:
    """A metric that the trial gave itself keeps its name."""
    start, end = recorder.samples[0].moment, recorder.samples[-1].moment
    spans = [list(map(recorder.tree.own_time, span)) for span in outcome.series.get(TIMED, ())] or [
        [recorder.energy_samples[0].moment if recorder.energy_samples else start, end]
    ]
    outcome.series[TIMED] = [[round(moment - start, 6) for moment in span] for span in spans]
    outcome.series["telemetry"] = _time_line(recorder.samples)
    found = Outcome()
    _add_whole_trial(recorder, found)
    for device in ("cpu", "gpu") if recorder.cards else ("cpu",):
        _add_watts(recorder, spans, device, found)
    _add_joules("gpu_watts" if recorder.cards else "cpu_watts", kind, spans, outcome, found)
    if recorder.cards:
        _add_gauges(recorder, spans, found)
    taken = {*outcome.metrics, *outcome.unmeasured}
    for part in ("metrics", "unmeasured", "at_least"):
        getattr(outcome, part).update({name: v for name, v in getattr(found, part).items() if name not in taken})


def _add_whole_trial(recorder: Recorder, found: Outcome) -> None:
    totals = recorder.totals
    found.metrics |= {
        "trial_cpu_seconds": totals["trial_seconds"],
        "other_cpu_seconds": max(totals["busy_seconds"] - totals["trial_seconds"] - totals["recorder_seconds"], 0),
        "stolen_cpu_seconds": totals["stolen_seconds"],
    }
    if sizes := _values(recorder.samples, "resident_bytes"):
        found.metrics["trial_resident_bytes"] = max(sizes)
    else:
        found.unmeasured["trial_resident_bytes"] = "the trial ended before its memory was sampled"
    for prefix, signals in (("machine", _TRAFFIC), ("trial", tuple(EVENTS))):
        for signal in signals:
            if signal in totals:
                found.metrics[f"{prefix}_{signal}"] = totals[signal]
            else:
                found.unmeasured[f"{prefix}_{signal}"] = recorder.absent[signal]


def _add_watts(recorder: Recorder, spans: Spans, device: str, found: Outcome) -> None:
    """Only between samples that both lie in timed work, so that start-up and checks dilute nothing."""
    signal, metric = f"{device}_joules", f"{device}_watts"
    if signal in recorder.absent:
        found.unmeasured[metric] = recorder.absent[signal]
        return
    steps = [
        (later.moment - earlier.moment, later.reading[signal] - earlier.reading[signal])
        for span in spans
        for earlier, later in pairwise(_within(recorder.energy_samples, [span]))
    ]
    seconds, joules = sum(step[0] for step in steps), sum(step[1] for step in steps)
    if seconds < _SHORTEST_ENERGY_SECONDS:
        found.unmeasured[metric] = _TOO_SHORT.format(1)
    elif joules <= 0 or min(step[1] for step in steps) < 0:
        found.unmeasured[metric] = "the energy counter stood still or was reset"
    else:
        found.metrics[metric] = joules / seconds


def _add_joules(power: str, kind: str, spans: Spans, outcome: Outcome, found: Outcome) -> None:
    """The target's power, times the time that a unit of work took."""
    for name, timed_by in registry.kind(kind).energy.items():
        if timed_by and timed_by not in outcome.metrics | outcome.at_least:
            continue
        amount = (outcome.metrics | outcome.at_least)[timed_by] if timed_by else spans[0][1] - spans[0][0]
        joules = found.metrics.get(power, 0) * (1 / amount if timed_by and timed_by.endswith("_per_s") else amount)
        if power in found.unmeasured:
            found.unmeasured[name] = found.unmeasured[power]
        if timed_by in outcome.at_least:
            found.at_least[name] = joules
        elif power not in found.unmeasured:
            found.metrics[name] = joules


def _add_gauges(recorder: Recorder, spans: Spans, found: Outcome) -> None:
    for metric, (signal, summarise) in _GAUGES.items():
        lag = _LAG_SECONDS.get(signal, 0)
        values = _values(_within(recorder.samples[1:-1], [(start + lag, end) for start, end in spans]), signal)
        if values and signal not in recorder.absent:
            found.metrics[metric] = summarise(values)
        else:
            found.unmeasured[metric] = recorder.absent.get(signal) or _TOO_SHORT.format(1 + 2 * lag)


def _within(samples: Sequence[Sample], spans: Spans) -> list[Sample]:
    return [sample for sample in samples if any(start <= sample.moment <= end for start, end in spans)]


def _values(samples: Sequence[Sample], signal: str) -> list[float]:
    return [sample.reading[signal] for sample in samples if signal in sample.reading]


def _time_line(samples: Sequence[Sample]) -> list[dict[str, float]]:
    """Counters become rates since the point before, so thinning loses none of their sum."""
    rates = {"busy_seconds": "cores_busy", "cpu_joules": "cpu_watts", "gpu_joules": "gpu_watts"}
    rates |= {name: f"{name}_per_s" for name in _TRAFFIC}
    gauges = ("resident_bytes", *(signal for signal, _ in _GAUGES.values()))
    points = []
    # The last sample may follow the one before it too closely for a rate.
    for earlier, later in pairwise(samples[: -1 : -(-len(samples) // _MOST_POINTS)]):
        seconds, now = later.moment - earlier.moment, later.reading
        point = {"seconds": later.moment - samples[0].moment} | {name: now[name] for name in gauges if name in now}
        point |= {rates[name]: (now[name] - earlier.reading[name]) / seconds for name in rates if name in now}
        points.append({name: float(f"{value:.5g}") for name, value in point.items()})
    return points
