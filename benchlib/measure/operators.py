"""torch's profiler, for a step's `profile` and for explanations."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.profiler_util import _filter_name
from torch.profiler import DeviceType, ProfilerActivity

from benchlib import devices
from benchlib.core.profiles import BETWEEN_OPERATORS, Frame, Profile

TIMED_RANGE = "benchlib: timed"
# These names hold hashes and serial numbers, which would differ between rivals.
_NUMBERED = re.compile(r"^(?:## Call )?(CompiledFxGraph|Torch-Compiled Region)\b.*")
_ENGINE = "autograd::engine::evaluate_function: "


def profiler(on_gpu: bool) -> Any:
    return torch.profiler.profile(activities=None if on_gpu else [ProfilerActivity.CPU])  # None is all that it supports


def own_seconds(events: Sequence[Any], on_gpu: bool) -> Iterator[tuple[Any, float]]:
    """Each of the host's events, with the time that is in none inside it. On a GPU, that of the kernels it launched."""
    # torch numbers a driver's calls apart from operators, yet gives each the kernels of the operator with its number.
    driver_calls = [pattern for device in devices.known().values() for pattern in device.driver_calls]
    for event in (event for event in events if event.device_type.name == "CPU"):
        if not on_gpu:
            yield event, event.self_cpu_time_total / 1e6
        elif not any(re.match(pattern, event.name) for pattern in driver_calls):
            yield event, event.self_device_time_total / 1e6


@dataclass(slots=True)
class _Span:
    """One of the host's events. Its ends are in microseconds, and its own time is in seconds."""

    names: tuple[str, ...]
    start: float
    end: float
    own: float
    # Whether it is an operator that no other has called.
    is_call: bool


def _raw_events(recorded: Any, on_gpu: bool) -> Iterator[tuple[int, float, float, str, float | None]]:
    """Thread, start, end, name, and on a GPU the seconds of its kernels.

    torch's `events` ties kernels to operators, but takes over ten times as long as small operators took to run.
    """
    if on_gpu:
        for event, own in own_seconds(recorded.events(), on_gpu):
            if not event.is_async:
                yield event.thread, event.time_range.start, event.time_range.end, event.name, own
        return
    results = recorded.profiler.kineto_results
    zero = results.trace_start_ns()
    for event in results.events():
        name, thread = event.name(), event.start_thread_id()
        is_async = event.is_async() or thread != event.end_thread_id()
        is_hidden = is_async or _filter_name(name)  # type: ignore[no-untyped-call]
        if event.device_type() == DeviceType.CPU and not is_hidden:
            yield thread, (event.start_ns() - zero) / 1e3, (event.end_ns() - zero) / 1e3, name, None


def _spans(recorded: Any, on_gpu: bool) -> list[_Span]:
    """With the names of the events around each. A backward node and the engine's range around it count as one."""
    spans: list[_Span] = []
    open_spans = defaultdict[int, list[_Span]](list)
    for thread, start, end, name, kernels in sorted(_raw_events(recorded, on_gpu), key=lambda raw: (raw[1], -raw[2])):
        around, name = open_spans[thread], _NUMBERED.sub(r"\1", name.removeprefix(_ENGINE))
        while around and (start >= around[-1].end or end > around[-1].end):
            around.pop()
        seconds = (end - start) / 1e6
        if around and kernels is None:
            around[-1].own -= seconds
        outer = around[-1].names if around and around[-1].names[-1] != TIMED_RANGE else ()
        names = outer if outer[-1:] == (name,) else (*outer, name)
        is_call = "::" in name and not any("::" in other for other in outer)
        around.append(_Span(names, start, end, seconds if kernels is None else kernels, is_call))
        spans.append(around[-1])
    return spans


def profile_of(recorded: Any, calls: int, on_gpu: bool, seconds: float) -> Profile:
    """Of what began within the timed ranges, on any thread. They held so many calls, each of so many seconds."""
    spans = _spans(recorded, on_gpu)
    timed = [span for span in spans if span.names[-1] == TIMED_RANGE]
    edges = sorted(edge for span in timed for edge in (span.start, span.end))
    times, counts = defaultdict[tuple[str, ...], float](float), Counter[str]()
    for span in spans:
        if span.names[-1] != TIMED_RANGE and bisect(edges, span.start) % 2:
            times[span.names] += span.own
            if span.is_call:
                counts[span.names[-1]] += 1
    if not times:
        return Profile()
    in_operators = sum(times.values())
    whole = max(calls * seconds if on_gpu else sum(span.end - span.start for span in timed) / 1e6, in_operators)
    times[BETWEEN_OPERATORS,] = whole - in_operators
    stacks = [(list(map(Frame, names)), own / whole) for names, own in times.items() if own > 0]
    return Profile(stacks, counts={f"calls of {name}": count / calls for name, count in counts.items()})
