"""Running epochs on the clock, with the page cache as the spec asks."""

import ctypes
import gc
import math
import mmap
import os
import re
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import FileIO
from itertools import groupby, islice
from operator import attrgetter, sub
from pathlib import Path
from statistics import fmean
from typing import Any

from benchlib.components.plugins import seed_libraries
from benchlib.core.clock import time
from benchlib.core.turns import TurnCommand, TurnStatus
from benchlib.devices.cpu import usage
from benchlib.measure import profiling
from benchlib.measure.clock import synchronised_clock
from benchlib.measure.ranks import Group
from benchlib.measure.turns import Turns, queued_seconds
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.loading import Source
from benchlib.ml.loading.consumers import Consumer
from benchlib.ml.loading.opening import Opener
from benchlib.ml.loading.tally import Audit, Delivery, Tally, audit, blocks_of

# A switch costs a loader with workers some 7 ms on its clock. Turns of 50 ms made it 14% slower than it is.
_TURN_SECONDS = 0.2
# A library may page in some of its code.
_NEGLIGIBLE_READ_BYTES = 1 << 20
_SMOKE_BATCHES = 8
_UNMAP_SIGNAL, _UNMAP_SECONDS = signal.SIGRTMIN + 5, 2
_MAPPING = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) (\S+) \S+ \S+ \S+ +(/.*)\n(?:.*\n)*?Rss: +(\d+)", re.MULTILINE)
# A loader is serial if the thread that iterates had this share of both the epoch's time and its CPU time.
_SERIAL_SHARE = 0.95


class _Pacer:
    """Cuts epochs into turns, between two batches. They go by the clock, since batches come in bursts."""

    def __init__(self, turns: Turns, source: Source, bound: int | None, epochs: int) -> None:
        batches = math.ceil((source.samples or 1) / (source.batch_size or 1))
        self._turns, self._expected, self._taken = turns, epochs * min(batches, bound or batches), 0
        self._due = time.perf_counter() + _TURN_SECONDS

    def in_turns(self, batches: Iterable[Any], gaps: dict[int, float]) -> Iterator[Any]:
        """An epoch's batches after its first. `gaps` gets the seconds away before each, by its place in the epoch."""
        self._taken += 1
        self._yield_if_due(1, gaps)
        for place, batch in enumerate(batches, 2):
            yield batch
            self._taken += 1
            self._yield_if_due(place, gaps)

    def _yield_if_due(self, place: int, gaps: dict[int, float]) -> None:
        if time.perf_counter() >= self._due:
            before = self._turns.away
            self._turns.wait(TurnStatus(min(self._taken / self._expected, 0.999)))
            gaps[place], self._due = self._turns.away - before, time.perf_counter() + _TURN_SECONDS

    def finish(self, read_bytes: int) -> None:
        objection = "the data did not stay in the page cache" if read_bytes > _NEGLIGIBLE_READ_BYTES else ""
        self._turns.wait(TurnStatus(1, objection=objection))


def warm(folder: Path) -> None:
    for stream in _opened(folder):
        while stream.read(1 << 20):
            pass


def evict(folder: Path) -> None:
    for stream in _opened(folder):
        os.fsync(stream)  # the kernel keeps pages that it has not written yet
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _opened(folder: Path) -> Iterator[FileIO]:
    """This precedes every epoch, and a list of millions of paths would be slow and count as the trial's memory."""
    for parent, _, names in os.walk(folder):
        for name in names:
            with FileIO(f"{parent}/{name}") as stream:
                yield stream


def unmap(folder: Path, has_links: bool = False) -> None:
    """Have this process and its workers let go of the pages that they map from a folder, which `evict` cannot drop."""
    prefix = f"{folder.resolve()}/"
    linked = {os.path.realpath(path) for path in folder.rglob("*") if path.is_symlink()} if has_links else set()

    def resident(pid: int) -> Iterator[tuple[int, int]]:
        with suppress(OSError):  # it has ended
            mappings = Path(f"/proc/{pid}/smaps").read_text(errors="surrogateescape")
            for start, end, permissions, name, kilobytes in _MAPPING.findall(mappings):
                # A private, writable mapping may hold changes that would be lost.
                if (name.startswith(prefix) or name in linked) and int(kilobytes) and not re.match(".w.p", permissions):
                    yield int(start, 16), int(end, 16)

    def let_go(*_: object) -> None:
        for start, end in resident(os.getpid()):
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)

    let_go()
    # Only a process itself can do it. Workers that outlive an epoch were forked after this, and have the handler.
    signal.signal(_UNMAP_SIGNAL, let_go)
    holders = [pid for pid in usage.descendants(os.getpid()) if any(resident(pid)) and _handles(pid, _UNMAP_SIGNAL)]
    for pid in holders:
        with suppress(ProcessLookupError):
            os.kill(pid, _UNMAP_SIGNAL)
    deadline = time.perf_counter() + _UNMAP_SECONDS
    while any(any(resident(pid)) for pid in holders) and time.perf_counter() < deadline:
        time.sleep(0.01)


def _handles(pid: int, number: int) -> bool:
    with suppress(OSError):
        caught = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
        return bool(int(caught, 16) >> (number - 1) & 1)
    return False


@dataclass
class Lap:
    """One rank's epoch."""

    delivery: Delivery
    # On the clock of the node that holds this object.
    started: float = 0
    finished: float = 0
    waits: list[float] = field(default_factory=list)
    # Spent in the consumer's steps.
    step_seconds: float = 0
    cpu_seconds: float = 0
    # The part of that which its worker processes used.
    workers_cpu_seconds: float = 0
    storage_bytes: int | None = None
    network_bytes: int = 0
    # For how long it was frozen for its rivals' turns, or held for the profiler.
    away: float = 0
    # Spent on benchlib's notes for the checks, if the loader stood still meanwhile.
    paused: float = 0
    node: int = 0


@dataclass
class Epoch:
    laps: list[Lap]

    def __post_init__(self) -> None:
        self.started = min(lap.started for lap in self.laps)
        self.finished = max(lap.finished for lap in self.laps)
        self.seconds = self.finished - self.started - self.laps[0].away - self.laps[0].paused
        self.ranks = [lap.delivery for lap in self.laps]
        self.delivery = Delivery.of_all(self.ranks)

    @property
    def network_bytes(self) -> int:
        """A node's ranks all read the same counter."""
        by_node = groupby(self.laps, attrgetter("node"))
        return sum(max(lap.network_bytes for lap in laps) for _, laps in by_node)


@dataclass
class Run:
    """All the epochs of one configuration, as every rank sees them."""

    source: Source
    bound: int | None
    startup_seconds: float
    epochs: list[Epoch] = field(default_factory=list)
    # Each rank's processes, seen off the clock.
    afterwards: list[usage.Snapshot] = field(default_factory=list)
    # What each rank found in one more pass over tokens.
    audits: list[Audit] = field(default_factory=list)

    @property
    def spans(self) -> list[tuple[float, float]]:
        return [(epoch.started, epoch.finished) for epoch in self.epochs]

    @property
    def epoch_seconds(self) -> float:
        return fmean(epoch.seconds for epoch in self.epochs)


def run_epochs(
    opener: Opener, source: Source, consumer: Consumer, sampler: usage.Sampler | None = None, turns: Turns | None = None
) -> Run:
    """Closes the source."""
    task, group = opener.task, opener.group
    cold, bound = task.settings["cache"] == "cold", task.settings["batches"]
    if task.smoke and not source.stored:
        bound = min(bound or _SMOKE_BATCHES, _SMOKE_BATCHES)
    run = Run(source, bound, max(group.gather(source.startup_seconds)))
    seed_libraries(task.seed)
    epochs = 1 if task.smoke else task.settings["epochs"]
    pacer = _Pacer(turns, source, bound, epochs) if turns and turns.wait(TurnStatus()) == TurnCommand.GO else None
    (recording := profiling.claim()).start()
    if group.size == 1:  # other ranks would go on meanwhile
        recording.hold_forks()
    for number in range(epochs):
        if number and opener.for_each_epoch:
            close(source)
            source = replace(opener, task=replace(task, seed=task.seed + number)).open()
        if source.stored and not task.remote:
            set_page_cache(source.stored, cold, group)
        on_first_batch = sampler.wake if sampler and not number else lambda: None
        tally = Tally(source, task.settings.get("count"))
        lap = _lap(source.epoch(number), tally, bound, consumer, group.wait, on_first_batch, pacer)
        run.epochs.append(Epoch(_laps_of_all(lap, group)))
    recording.stop()
    if pacer:
        pacer.finish(sum(epoch.laps[0].storage_bytes or 0 for epoch in run.epochs))
    seen = [usage.own_snapshot()]
    if sampler and blocks_of(source) and run.epochs[0].delivery.ids and not task.is_vetted:
        run.audits = group.gather(audit(source, islice(source.epoch(epochs), bound)))
    # A user's loader may not bear another pass; a DataLoader with workers does.
    is_unsampled = run.epoch_seconds < 2 * usage.FIRST_REST_SECONDS or group.nodes > 1
    if sampler and is_unsampled and (source.workers or not opener.own_loader):
        seen.append(_while_loading(source, epochs + bool(run.audits)))
    run.afterwards = group.gather(max(seen, key=lambda snapshot: (len(snapshot.affinities), snapshot.memory_bytes)))
    group.wait()
    close(source)
    return run


def _laps_of_all(own: Lap, group: Group) -> list[Lap]:
    """Each node has a clock of its own. All left one barrier together, so their first ranks started at one moment."""
    laps = group.gather(replace(own, node=group.node))
    starts = [lap.started for lap in laps[:: group.local_size]]
    shifts = [starts[group.node] - start for start in starts]
    return [replace(e, started=e.started + shifts[e.node], finished=e.finished + shifts[e.node]) for e in laps]


def _while_loading(source: Source, number: int) -> usage.Snapshot:
    """Where no sampler sees them all: the processes at the first batch of one more, off the clock."""
    iterator = iter(source.epoch(number))
    _held = next(iterator, None)
    return usage.own_snapshot()


def set_page_cache(data: Converted, cold: bool, group: Group) -> None:
    if cold:
        unmap(data.payload, has_links=bool(data.existing))
    group.wait()
    if group.local_rank == 0:
        (evict if cold else warm)(data.payload)


def close(source: Source) -> None:
    """End its workers and free its files. What it promised stays on record."""
    source.close()
    source.epoch, source.close = lambda number: (), lambda: None
    gc.collect()


def _lap(
    batches: Iterable[Any],
    tally: Tally,
    bound: int | None,
    consumer: Consumer,
    wait_for_peers: Callable[[], None],
    on_first_batch: Callable[[], None],
    pacer: _Pacer | None,
) -> Lap:
    """From starting the workers to the end of the iteration, and of the last step."""
    arrivals, ends = list[float](), list[float]()
    step = consumer.step if consumer.computes or consumer.group.device != "cpu" else None
    wait_for_peers()
    cpu, storage, network = usage.cpu_seconds(), usage.storage_read_bytes(), usage.network_read_bytes()
    own_cpu, thread_cpu, queued = time.process_time(), time.thread_time(), queued_seconds()
    gaps, held, started = dict[int, float](), profiling.held_seconds(), synchronised_clock()
    with consumer.epoch(), profiling.timed():
        iterator = iter(batches)  # held, so that winding down an unfinished epoch is not timed
        wanted = islice(iterator, bound)
        tally.take(islice(wanted, 1), step, arrivals, ends)
        on_first_batch()
        tally.take(pacer.in_turns(wanted, gaps) if pacer else wanted, step, arrivals, ends)
    finished = synchronised_clock()
    cpu, thread_cpu = usage.cpu_seconds() - cpu, time.thread_time() - thread_cpu
    workers_cpu = max(cpu - (time.process_time() - own_cpu), 0)
    if storage is not None:
        storage = max((usage.storage_read_bytes() or 0) - storage, 0)
    network = usage.network_read_bytes() - network
    gaps[0] = gaps.get(0, 0) + profiling.held_seconds() - held
    waits, stepping = list(map(sub, arrivals, [started, *ends])), sum(map(sub, ends, arrivals))
    waits = [wait - gaps.get(place, 0) for place, wait in enumerate(waits)]
    away, queued = sum(gaps.values()), queued_seconds() - queued
    # A loader that works ahead, or waits for something that does, would be given that time for nothing.
    is_serial = thread_cpu >= _SERIAL_SHARE * max(cpu, finished - started - away - queued)
    pauses = is_serial and consumer.group.size == 1 and not step
    paused, stepping = (stepping + tally.recognising_seconds, 0.0) if pauses else (0.0, stepping)
    used = cpu * (1 - paused / (finished - started - away)), workers_cpu, storage, network
    return Lap(tally.finish(), started, finished, waits, stepping, *used, away, paused)
