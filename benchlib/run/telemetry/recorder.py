"""Sampling the probes while a trial's process runs."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

from benchlib.devices.cpu import host, usage
from benchlib.devices.cpu.counters import Counters
from benchlib.devices.cpu.rapl import Packages
from benchlib.devices.probe import CARD_SIGNALS, Card, Cards, Probe, Reading
from benchlib.run.processes.freezing import Tree

ENERGY_SECONDS, FULL_SECONDS = 0.1, 0.5
# A look at many processes or devices is slow. The rest after one is at least this many times its work.
_REST_FACTOR = 400
_SLOWER_THAN_TURNS = "a card's sensors cannot tell one turn from the next; set `turns: false`"


class Sample(NamedTuple):
    # By the clock of the trial's tree. Without turns that is time.perf_counter, which all processes share.
    moment: float
    reading: Reading


class Recorder:
    """Its clock and its counters stand still while the trial is frozen."""

    def __init__(self, cards: Sequence[Card]) -> None:
        self.cards = cards
        self.tree = Tree()
        self._host = host.Host()
        self._server: int | None = None
        self._probes: list[Probe] = [self._host, Packages(), *([Cards(cards)] if cards else [])]
        self._done = threading.Event()
        # Then the looks fall between the turns, where they disturb nothing.
        self._is_in_turns = False
        self._due = 0.0
        # What each counter gained during the trial's gaps, and what it read when the last of those began.
        self._left_out: defaultdict[str, float] = defaultdict(float)
        self._at_gap: Reading = {}
        # With every signal; and those of the energy counters alone.
        self.samples: list[Sample] = []
        self.energy_samples: list[Sample] = []
        # Over the whole trial.
        self.totals: Reading = {}
        self.absent: dict[str, str] = {}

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

    def begin_gap(self) -> None:
        """The tree has just been frozen, and the caller holds its lock."""
        if self.cards and not self._at_gap:
            self._probes.pop()
            self.absent |= dict.fromkeys(CARD_SIGNALS, _SLOWER_THAN_TURNS)
        self._counters.leave_out(-1)
        self._at_gap = self._counts()
        self._look_if_due()

    def end_gap(self, is_last: bool) -> None:
        self._is_in_turns = not is_last
        for name, value in self._counts().items():
            self._left_out[name] += value - self._at_gap[name]
        self._counters.leave_out(1)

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
        return host.hindrances() | {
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
        return max(self._due - self.tree.clock(), FULL_SECONDS if self._at_gap else 0)
