"""A data-parallel step on more processes, by replaying its merged trace with longer transfers, as dPRO does."""

import re
from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

from benchlib import devices

_BACKENDS = "|".join(device.collectives for device in devices.known().values())
_COLLECTIVE = re.compile(rf"^gloo:all_reduce|^({_BACKENDS}).*AllReduce")
_UPDATE = "Optimizer.step"


class _Span(NamedTuple):
    start: float
    end: float


def added_seconds(trace: dict[str, Any], ranks: int, more: int) -> float | None:
    """What a step gains in time when `more` ranks each do what `ranks` did. None if the trace shows no transfer."""
    transfers, updates = defaultdict(list), []
    for event in sorted((event for event in trace["traceEvents"] if event["ph"] == "X"), key=lambda event: event["ts"]):
        if _COLLECTIVE.search(event["name"]):
            transfers[event["pid"]].append(_Span(event["ts"], event["ts"] + event["dur"]))
        elif event["name"].startswith(_UPDATE) and event["pid"] == 1 and event.get("cat") == "user_annotation":
            updates.append(event["ts"])
    if not (updates and len(transfers) == ranks):
        return None
    # A bucket of gradients can travel once the last rank has it.
    buckets = [
        _Span(max(span.start for span in spans), spans[0].end) for spans in zip(*transfers.values(), strict=False)
    ]
    # In a ring each rank sends 2 (n - 1) / n of the gradients.
    stretch = (more - 1) / more / ((ranks - 1) / ranks)
    steps = [
        [bucket for bucket in buckets if after < bucket.start < update] for after, update in pairwise([-1.0, *updates])
    ]
    return sum(_delay(step, stretch) for step in steps) / len(steps) / 1e6


def _delay(buckets: list[_Span], stretch: float) -> float:
    """Buckets share one link, so each waits for the one before. Only the last one's end holds up the update."""
    measured = replayed = 0.0
    for ready, end in buckets:
        taken = max(end - max(ready, measured), 0)
        measured, replayed = max(ready, measured) + taken, max(ready, replayed) + stretch * taken
    return replayed - measured
