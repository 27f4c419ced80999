"""Sampling the machine beside a trial, and the metrics and warnings that follow."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple, Self

from benchlib.components import registry
from benchlib.core.tasks import TIMED, Outcome, Task
from benchlib.devices.cpu import probes, usage
from benchlib.devices.cpu.cgroups import usable_cores
from benchlib.devices.cpu.probes import EVENTS, Counters, Packages
from benchlib.devices.probe import CARD_SIGNALS, Card, Cards, Probe, Reading
from benchlib.run.processes.freezing import Tree

# The time between looks at the energy counters, and between looks at everything.
ENERGY_SECONDS, FULL_SECONDS = 0.1, 0.5
# A look at many processes or devices is slow. The rest after one is at least this many times its work.
_REST_FACTOR = 400
_SLOWER_THAN_TURNS = "a card's sensors cannot tell one turn from the next; set `turns: false`"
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
# What held a trial back, each with its remedy.
_COUNTED = {
    "swapped_bytes": (1 << 20, "the machine swapped; free some memory, or use smaller batches or fewer workers"),
    "quota_stops": (3, "the CPU quota throttled the trial; lower `threads` or `workers`, or raise the quota"),
    "heat_events": (1, "the CPU throttled itself for heat; improve the cooling, or turn off its boost"),
}
_THROTTLED_SHARE = 0.1

Spans = Sequence[Sequence[float]]


class Sample(NamedTuple):
    # By the clock of the trial's tree. Without turns that is time.perf_counter, which all processes share.
    moment: float
    reading: Reading


class Recorder:
    """Its clock and its counters stand still while the trial is frozen."""

    def __init__(self, cards: Sequence[Card]) -> None:
        self.cards = cards
        self.tree = Tree()
        self._host = probes.Host()
        self._server: int | None = None
        self._probes: list[Probe] = [self._host, Packages(), *([Cards(cards)] if cards else [])]
        self._done = threading.Event()
        # Then the looks fall between the turns, where they disturb nothing.
        self._is_in_turns = False
        self._due = 0.0
        # What each counter gained during the trial's gaps.
        self._left_out: defaultdict[str, float] = defaultdict(float)
        # The counters as this gap began, if they were read; and at the last start of a turn at which they were.
        self._at_gap: Reading = {}
        self._at_turn: Reading = {}
        # That start by the machine's clock and by the tree's, and whether a gap has gone unread since.
        self._turn_began, self._has_unread_gaps = (0.0, 0.0), False
        # With every signal; and those of the energy counters alone.
        self.samples: list[Sample] = []
        self.energy_samples: list[Sample] = []
        # Over the whole trial.
        self.totals: Reading = {}
        self.absent: dict[str, str] = {}

    @property
    def has_sensors(self) -> bool:
        """They are too slow to tell one short turn from the next."""
        return bool(self.cards or self.energy_samples)

    def beside(self, tree: Tree, parent: int | None) -> Self:
        """A fork server is no part of a trial, though it may be its parent."""
        self.tree, self._host.pids, self._server = tree, tree.members, parent
        return self

    def __enter__(self) -> None:
        self._before = self._unsampled()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._look()
        self._thread.start()
        self._counters = Counters(self._server)

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._look()
        before, after = self._before | self.samples[0].reading, self._own(self._unsampled()) | self.samples[-1].reading
        self.totals = {name: after[name] - before[name] for name in before.keys() & after.keys()}
        self.totals |= self._counters.close()
        self.absent |= self._counters.absent
        for probe in self._probes:
            self.absent |= probe.absent

    def begin_gap(self, is_short: bool = False) -> None:
        """The tree has just been frozen, and the caller holds its lock. A short turn cannot pay for a reading."""
        if self.cards and not self._at_turn:
            self._probes.pop()
            self.absent |= dict.fromkeys(CARD_SIGNALS, _SLOWER_THAN_TURNS)
        self._counters.leave_out(-1)
        if is_short and self.tree.clock() < self._due:
            self._has_unread_gaps = True
            return
        self._at_gap = self._counts()
        if self._has_unread_gaps:  # what the counters have gained is shared out by time
            passed, own = time.perf_counter() - self._turn_began[0], self.tree.clock() - self._turn_began[1]
            self._leave_out(self._at_turn, self._at_gap, 1 - own / passed)
        self._look_if_due()

    def end_gap(self, is_last: bool) -> None:
        self._is_in_turns = not is_last
        if self._at_gap:
            self._at_turn = self._counts()
            self._leave_out(self._at_gap, self._at_turn)
            self._at_gap, self._has_unread_gaps, self._turn_began = {}, False, (time.perf_counter(), self.tree.clock())
        self._counters.leave_out(1)

    def others_seconds(self) -> float:
        """A count of other processes' CPU time while the trial ran, for differences. It is frozen now."""
        own = self._own(self._at_gap)
        return own["busy_seconds"] - own["recorder_seconds"] - usage.cpu_of(self.tree.members())

    def _leave_out(self, earlier: Reading, later: Reading, share: float = 1) -> None:
        for name, value in later.items():
            self._left_out[name] += share * (value - earlier[name])

    def _look_if_due(self) -> None:
        if self.tree.clock() >= self._due:
            worked = time.thread_time()
            self._look()
            rest = max(FULL_SECONDS, _REST_FACTOR * (time.thread_time() - worked))
            # A card's driver spends milliseconds on each look, and so long a rest would leave its gauges unread.
            self._due = self.tree.clock() + (FULL_SECONDS if self.cards else rest)
        elif self.energy_samples and self.tree.clock() >= self.energy_samples[-1].moment + 0.9 * ENERGY_SECONDS:
            self._look_at_energy()

    def _counts(self) -> Reading:
        return self._host.counts() | self._energy() | self._unsampled()

    def _unsampled(self) -> Reading:
        return probes.hindrances() | {
            "trial_seconds": usage.cpu_of_ended_children() + (usage.cpu_of([self._server]) if self._server else 0),
            "recorder_seconds": time.process_time(),
        }

    def _own(self, reading: Reading) -> Reading:
        return {name: value - self._left_out[name] for name, value in reading.items()}

    def _energy(self) -> Reading:
        return {name: value for probe in self._probes for name, value in probe.energy().items()}

    def _look(self) -> None:
        self._look_at_energy()
        reading = {name: value for probe in self._probes for name, value in probe.read().items()}
        self.samples.append(Sample(self.tree.clock(), self._own(reading)))
        self._due = self.tree.clock() + FULL_SECONDS

    def _look_at_energy(self) -> None:
        if reading := self._energy():
            self.energy_samples.append(Sample(self.tree.clock(), self._own(reading)))

    def _sample(self) -> None:
        while not self._done.wait(ENERGY_SECONDS if self.energy_samples else self._rest()):
            with self.tree.lock:
                if not (self.tree.is_frozen or self._is_in_turns):
                    self._look_if_due()

    def _rest(self) -> float:
        return max(self._due - self.tree.clock(), FULL_SECONDS if self._at_gap or self._at_turn else 0)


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
