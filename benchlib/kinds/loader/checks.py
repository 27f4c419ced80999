"""The check of `resume: true`: stop halfway, go on in new processes, and see that nothing is repeated or lost.

The checks of ids, labels and content are in ml/loading, since a training run needs them too.
"""

import pickle
import tempfile
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from benchlib.core.clock import time
from benchlib.core.contracts import Invalid, Unsupported
from benchlib.core.tasks import Outcome, Task
from benchlib.measure.launch import run_ranks
from benchlib.measure.ranks import Group
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.loading import Resumable, Source
from benchlib.ml.loading.checks import some, tell_twins_apart, verify_content
from benchlib.ml.loading.opening import Opener
from benchlib.ml.loading.tally import Audit, Delivery, Tally, audit, blocks_of
from benchlib.ml.loading.timing import Epoch, Lap, Run, close, set_page_cache


@dataclass
class _Stop:
    """What one rank leaves for its successor."""

    state: bytes
    delivered: Delivery
    # How many samples the rank's epoch has when nothing interrupts it. Unknown if `batches` cuts it short.
    whole: int | None


def stop_and_resume(task: Task) -> Outcome:
    """The caller must be able to fork, and must never have opened the loader."""
    folder, ranks = Path(tempfile.mkdtemp()), task.settings["ranks"] or 1
    stopped = run_ranks(ranks, partial(_stop, task, folder))
    return stopped if stopped.status != "ok" else run_ranks(ranks, partial(_resume, task, folder))


def _opener(task: Task, group: Group) -> Opener:
    opener = Opener(task, Converted.of(task), group)
    group.join(task.settings["target"], even_alone=bool(opener.own_loader and task.settings["ranks"]))
    return opener


def _resumable(task: Task, source: Source) -> Resumable:
    if not source.resumable:
        how = "a loader needs `state_dict` and `load_state_dict`, as torchdata's StatefulDataLoader has"
        raise Unsupported(f"{task.settings['loader']} offers no saved state; for `resume`, {how}")
    return source.resumable()


def _stop(task: Task, folder: Path, group: Group) -> Outcome:
    opener, bound = _opener(task, group), task.settings["batches"]
    whole = _uninterrupted(opener, bound and 2 * bound)
    # All ranks stop after the same step, as a training run's do.
    count = min(group.gather(len(whole.sizes))) // 2
    if not count:
        raise Unsupported("an epoch of one batch has no middle to resume from; use more samples or a smaller batch")
    source = opener.open()
    loader, tally = _resumable(task, source), Tally(source, task.settings["count"])
    batches = iter(loader)  # held, since a library may reset its state when the iteration ends
    for batch in islice(batches, count):
        tally.add(batch)
    is_cut = bound and max(group.gather(len(whole.sizes))) == 2 * bound
    stop = _Stop(pickle.dumps(loader.state_dict()), tally.finish(), None if is_cut else sum(whole.sizes))
    (folder / str(group.rank)).write_bytes(pickle.dumps(stop))
    group.wait()
    del batches, loader
    close(source)
    return Outcome()


def _uninterrupted(opener: Opener, bound: int | None) -> Delivery:
    source = opener.open()
    tally = Tally(source, opener.task.settings["count"])
    for batch in islice(_resumable(opener.task, source), bound):
        tally.add(batch)
    opener.group.wait()
    close(source)
    return tally.finish()


def _resume(task: Task, folder: Path, group: Group) -> Outcome:
    opener, outcome = _opener(task, group), Outcome()
    stop: _Stop = pickle.loads((folder / str(group.rank)).read_bytes())
    if opener.data and opener.data.content != "in place" and not task.remote:
        set_page_cache(opener.data, task.settings["cache"] == "cold", group)
    source = opener.open()
    tally = Tally(source, task.settings["count"])
    group.wait()
    started = time.perf_counter()
    loader = _resumable(task, source)
    loader.load_state_dict(pickle.loads(stop.state))
    first = list(islice(batches := iter(loader), 1))
    seconds = source.startup_seconds + time.perf_counter() - started
    # No sound epoch has more batches than samples, and a faulty one might never end.
    rest = _noted(islice(chain(first, batches), stop.whole or len(stop.delivered.sizes)), tally)
    audited = audit(source, rest) if blocks_of(source) and stop.delivered.ids else None
    deque(rest, maxlen=0)
    ranks: list[tuple[_Stop, Delivery, Audit | None, float]] = group.gather((stop, tally.finish(), audited, seconds))
    del batches, loader
    close(source)
    stops, after, audits, waits = zip(*ranks, strict=True)
    tell_twins_apart(_as_run(source, [*(stop.delivered for stop in stops), *after]))
    _check(stops, Delivery.of_all(list(after)), source, outcome)
    group.leave()
    if not group.local_rank:  # on each node, so that none goes on alone
        try:  # a loader may restore its count of ids, and not its place in the data
            verify_content(opener, replace(_as_run(source, after), audits=list(filter(None, audits))), Outcome())
        except Invalid as fault:
            raise Invalid(f"{fault}; seen after a resume at batch {len(stop.delivered.sizes)}") from None
    outcome.metrics = {
        "resume_seconds": max(waits),
        "resume_after_batches": len(stop.delivered.sizes),
        "resume_state_bytes": sum(len(stop.state) for stop in stops),
    }
    return outcome


def _noted(batches: Iterable[Any], tally: Tally) -> Iterator[Any]:
    for batch in batches:
        tally.add(batch)
        yield batch


def _as_run(source: Source, parts: Sequence[Delivery]) -> Run:
    return Run(source, None, 0, [Epoch(list(map(Lap, parts)))])


def _check(stops: Sequence[_Stop], after: Delivery, source: Source, outcome: Outcome) -> None:
    before = Delivery.of_all([stop.delivered for stop in stops])
    where = f"after a resume at batch {len(stops[0].delivered.sizes)}"
    ids, count = before.ids + after.ids, sum(before.sizes) + sum(after.sizes)
    whole = None if stops[0].whole is None else sum(stop.whole or 0 for stop in stops)
    if len(ids) - len(set(ids)) > source.may_pad:
        repeated = [sample_id for sample_id, times in Counter(ids).items() if times > 1]
        raise Invalid(
            f"repeated samples: {where}, {len(repeated)} came again ({some(repeated)}); is the state restored?"
        )
    if whole is not None and count > whole + source.may_pad:
        raise Invalid(f"repeated samples: {where}, the epoch had {count} in place of {whole}; is the state restored?")
    if not after.sizes or (whole is not None and (len(set(ids)) or count) < whole - source.may_pad):
        raise Invalid(f"lost samples: {where}, the epoch ended after {count}; does the state count prefetched batches?")
    if whole is None:
        cause = "`batches` cut the epoch short, so a lost sample would not show"
        outcome.unchecked["resume"] = cause if ids else f"{cause}, and the batches carry no ids"
    elif not ids:
        outcome.unchecked["resume"] = "the batches carry no ids, so only their number was checked"
    else:
        outcome.checks.append("resume")
