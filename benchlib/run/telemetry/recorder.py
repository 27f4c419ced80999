"""Sampling the probes while a trial's process runs."""

import threading
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

from benchlib.devices.cpu import host, usage
from benchlib.devices.cpu.counters import Counters
from benchlib.devices.cpu.rapl import Packages
from benchlib.devices.probe import Card, Cards, Probe, Reading

ENERGY_SECONDS, FULL_SECONDS = 0.1, 0.5
# A look at many processes or devices is slow. The rest after one is at least this many times its work.
_REST_FACTOR = 400


class Sample(NamedTuple):
    # On time.perf_counter, which all processes of a machine share.
    moment: float
    reading: Reading


class Recorder:
    def __init__(self, cards: Sequence[Card]) -> None:
        self.cards = cards
        self._host = host.Host()
        self._server: int | None = None
        self._probes: list[Probe] = [self._host, Packages(), *([Cards(cards)] if cards else [])]
        self._done = threading.Event()
        # With every signal; and those of the energy counters alone.
        self.samples: list[Sample] = []
        self.energy_samples: list[Sample] = []
        # Over the whole trial.
        self.totals: Reading = {}
        self.absent: dict[str, str] = {}

    def beside(self, servers: Collection[int], parent: int | None) -> Self:
        """Fork servers are no part of a trial, though one may be its parent."""
        self._host.ignored, self._server = servers, parent
        return self

    def __enter__(self) -> None:
        self._before = host.hindrances() | _own_cpu(self._server)
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._look()
        self._thread.start()
        self._counters = Counters(self._server)

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._look()
        before = self._before | self.samples[0].reading
        after = _own_cpu(self._server) | host.hindrances() | self.samples[-1].reading
        self.totals = {name: after[name] - before[name] for name in before.keys() & after.keys()}
        self.totals |= self._counters.close()
        self.absent |= self._counters.absent
        for each in self._probes:
            self.absent |= each.absent

    def _look(self) -> None:
        self._look_at_energy()
        reading = {name: value for probe in self._probes for name, value in probe.read().items()}
        self.samples.append(Sample(time.perf_counter(), reading))

    def _look_at_energy(self) -> None:
        if reading := {name: value for probe in self._probes for name, value in probe.energy().items()}:
            self.energy_samples.append(Sample(time.perf_counter(), reading))

    def _sample(self) -> None:
        due = time.perf_counter() + FULL_SECONDS
        while not self._done.wait(ENERGY_SECONDS if self.energy_samples else due - time.perf_counter()):
            if time.perf_counter() < due:
                self._look_at_energy()
                continue
            worked = time.thread_time()
            self._look()
            due = time.perf_counter() + max(FULL_SECONDS, _REST_FACTOR * (time.thread_time() - worked))


def _own_cpu(server: int | None) -> Reading:
    return {
        "trial_seconds": usage.cpu_of_ended_children() + (usage.cpu_of([server]) if server else 0),
        "recorder_seconds": time.process_time(),
    }
