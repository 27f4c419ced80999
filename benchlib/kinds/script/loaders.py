"""Watching the script's DataLoaders: which of them feed its steps, and what the start of an epoch costs."""

import mmap
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from benchlib.core.clock import time
from benchlib.core.scripts import LoaderFacts, Site
from benchlib.kinds.script.subject import calling_site, wrap

_POLL_SECONDS = 0.001


@dataclass(eq=False)
class Feed:
    """The loaders that one line makes for one sort of dataset. Some scripts make one for each epoch."""

    facts: LoaderFacts
    # Its batches in an epoch, or 0; and those that the steps have taken.
    length: int
    taken: int = 0
    # The seconds of each epoch until its first batch, and after its last.
    starts: list[float] = field(default_factory=list)
    stops: list[float] = field(default_factory=list)
    # Of the present epoch: its batches, and the backward passes before it.
    delivered: int = 0
    passes_before: int = 0
    # The last of them, for a trace. Otherwise it must be free to end with its workers.
    loader: Any = None

    @property
    def epoch_seconds(self) -> float:
        """What starting and ending its workers costs an epoch."""
        starts = self.starts[1:] or ([] if self.facts.is_persistent else self.starts)
        return fmean(starts or [0]) + fmean(self.stops or [0])


class Loaders:
    def __init__(self, torch: Any, count_passes: Callable[[], int], on_evaluation: Callable[[], None]) -> None:
        self._torch, self._count_passes, self._on_evaluation = torch, count_passes, on_evaluation
        self.on_made: Callable[[Any, Site], None] = lambda *_: None
        self.on_batch: Callable[[Any], None] = lambda _: None
        self.keeps_loaders = False
        # A sum of the seconds in which workers started or ended.
        self.restart_seconds = 0.0
        self._sites: dict[int, Site] = {}
        self._feeds: dict[tuple[Site, int], Feed] = {}
        self._in_step, self._steps = Counter[Feed](), 0
        self._pid, self._gate, self._has_gate = os.getpid(), mmap.mmap(-1, 1), True
        data = torch.utils.data
        wrap(data.DataLoader, "__init__", self._make)
        wrap(data.DataLoader, "__iter__", self._begin)
        wrap(data.dataloader._BaseDataLoaderIter, "__next__", self._next)
        wrap(data.dataloader._MultiProcessingDataLoaderIter, "_shutdown_workers", self._shut_down)
        for fetcher in (data._utils.fetch._MapDatasetFetcher, data._utils.fetch._IterableDatasetFetcher):
            wrap(fetcher, "fetch", self._fetch)

    @property
    def feeds(self) -> list[Feed]:
        """Those of the training."""
        feeds = [feed for feed in self._feeds.values() if feed.taken]
        for feed in feeds:
            feed.facts.epoch_steps = round(feed.length * self._steps / feed.taken)
        return feeds

    @property
    def restart_seconds_per_step(self) -> float:
        """Spread over the whole epoch, so that it does not matter whether a restart fell among the timed steps."""
        return sum(feed.epoch_seconds / feed.length * feed.taken / self._steps for feed in self.feeds if feed.length)

    @property
    def queued_steps(self) -> int:
        """How many steps the workers' queues can supply."""
        sizes = (feed.facts.workers * feed.facts.prefetch * self._steps / feed.taken for feed in self.feeds)
        return round(max(sizes, default=0))

    def end_step(self, is_plain: bool) -> None:
        for feed, batches in self._in_step.items() if is_plain else ():
            feed.taken += batches
        self._steps += is_plain
        self._in_step.clear()

    def let_run_ahead(self) -> None:
        """Until now workers ran only while the script waited for them.

        They would else fill their queues during the slow first steps, and the timed ones would live off that.
        """
        self._has_gate, self._gate[0] = False, 0

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._gate[0] = 0
        try:
            yield
        finally:
            self._gate[0] = self._has_gate and os.getpid() == self._pid

    def _fetch(self, fetch: Any, *arguments: Any) -> Any:
        while self._gate[0] and os.getppid() == self._pid:
            time.sleep(_POLL_SECONDS)
        return fetch(*arguments)

    def _shut_down(self, shut_down: Any, iterator: Any) -> None:
        with self._waiting():
            shut_down(iterator)

    def _make(self, make: Any, loader: Any, *arguments: Any, **keywords: Any) -> None:
        make(loader, *arguments, **keywords)
        site = calling_site(loader)
        # Accelerate and Lightning make the user's loader anew.
        known = self._sites.get(id(loader.dataset)) if site.through else None
        self._sites[id(loader)] = self._sites[id(loader.dataset)] = known or site
        self.on_made(loader, known or site)

    def _feed_of(self, loader: Any) -> Feed:
        length, site = 0, self._sites.get(id(loader), Site())
        with suppress(TypeError, NotImplementedError):  # a stream
            length = len(loader._index_sampler if loader._dataset_kind == 0 else loader)
        is_iterable = isinstance(loader.dataset, self._torch.utils.data.IterableDataset)
        workers = loader.num_workers, loader.prefetch_factor or 0, loader.persistent_workers
        facts = LoaderFacts(site, *workers, loader.pin_memory, is_iterable)
        return self._feeds.setdefault((site, length), Feed(facts, length))

    def _begin(self, begin: Any, loader: Any) -> Any:
        started = time.perf_counter()
        with self._waiting():
            iterator = begin(loader)
        iterator.benchlib_feed = feed = self._feed_of(loader)
        if self._count_passes() > feed.passes_before and feed.delivered:  # a script may cut its epochs short
            feed.length = feed.delivered
        feed.delivered, feed.passes_before = 0, self._count_passes()
        if feed.facts.workers and self.keeps_loaders:
            feed.loader = loader
        if feed.facts.workers:
            feed.starts.append(self._set_aside(started))
        return iterator

    def _next(self, take: Any, iterator: Any) -> Any:
        if not (feed := getattr(iterator, "benchlib_feed", None)) or os.getpid() != self._pid:
            return take(iterator)
        started = time.perf_counter()
        try:
            with self._waiting():
                batch = take(iterator)
        except StopIteration:
            feed.stops += [self._set_aside(started)] if feed.facts.workers else []
            if self._count_passes() == feed.passes_before:
                self._on_evaluation()
            raise
        if feed.facts.workers and not feed.delivered:
            feed.starts[-1] += self._set_aside(started)
        feed.delivered += 1
        self._in_step[feed] += 1
        self.on_batch(batch)
        return batch

    def _set_aside(self, started: float) -> float:
        self.restart_seconds += (seconds := time.perf_counter() - started)
        return seconds
