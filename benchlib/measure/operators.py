"""torch's profiler, for a step's `profile` and for explanations."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.profiler import ProfilerActivity

from benchlib.core.profiles import BETWEEN_OPERATORS, Frame, Profile

TIMED_RANGE = "benchlib: timed"
# These names hold hashes and serial numbers, which would differ between rivals.
_NUMBERED = re.compile(r"^(?:## Call )?(CompiledFxGraph|Torch-Compiled Region)\b.*")
_ENGINE = "autograd::engine::evaluate_function: "


def profiler(on_gpu: bool) -> Any:
    return torch.profiler.profile(activities=[ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if on_gpu else [])])


def own_seconds(events: Sequence[Any], on_gpu: bool) -> Iterator[tuple[Any, float]]:
    """Each of the host's events, with the time that is in none inside it. On a GPU, that of the kernels it launched."""
    for event in (event for event in events if event.device_type.name == "CPU"):
        yield event, (event.self_device_time_total if on_gpu else event.self_cpu_time_total) / 1e6


def profile_of(events: Sequence[Any], calls: int, on_gpu: bool, seconds: float) -> Profile:
    """Of what began within the timed ranges, on any thread. They held so many calls, each of so many seconds."""
    timed = [event.time_range for event in events if event.name == TIMED_RANGE and event.device_type.name == "CPU"]
    edges = sorted(edge for span in timed for edge in (span.start, span.end))
    times, counts = defaultdict[tuple[str, ...], float](float), Counter[str]()
    for event, own in own_seconds(events, on_gpu):
        if event.name != TIMED_RANGE and bisect(edges, event.time_range.start) % 2:
            times[names := tuple(_lineage(event))[::-1]] += own
            if "::" in names[-1] and not any("::" in name for name in names[:-1]):
                counts[names[-1]] += 1
    if not times:
        return Profile()
    in_operators = sum(times.values())
    whole = max(calls * seconds if on_gpu else sum(span.elapsed_us() for span in timed) / 1e6, in_operators)
    times[BETWEEN_OPERATORS,] = whole - in_operators
    stacks = [(list(map(Frame, names)), own / whole) for names, own in times.items() if own > 0]
    return Profile(stacks, counts={f"calls of {name}": count / calls for name, count in counts.items()})


def _lineage(event: Any) -> Iterator[str]:
    """From the inside. A backward node and the engine's range around it count as one."""
    inner = ""
    while event and event.name != TIMED_RANGE:
        name = _NUMBERED.sub(r"\1", event.name.removeprefix(_ENGINE))
        if name != inner:
            yield name
        event, inner = event.cpu_parent, name
