"""torch's profiler, with each operator traced to its layer."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, record_function

from benchlib.ml.contracts.compute import Profile

_LAYER = "layer: "
_FUSED = ("mkldnn_rnn_layer", "aten::gru", "aten::lstm", "aten::rnn_", "scaled_dot_product")


def profiled(step: Callable[[], None], steps: int, module: torch.nn.Module | None, on_gpu: bool) -> Profile:
    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if on_gpu else [])]
    with _named_layers(module), torch.profiler.profile(activities=activities) as profiler:
        for _ in range(steps):
            step()
    events = profiler.events()
    # A backward operator carries the number of the forward one that it belongs to.
    forward = (event for event in events if event.sequence_nr >= 0 and not _is_backward(event))
    by_number = {event.sequence_nr: event for event in forward}
    profile = Profile(events=_trace(profiler))
    for event in events:
        microseconds = event.self_device_time_total if on_gpu else event.self_cpu_time_total
        if event.device_type.name == "CPU" and microseconds > 0 and not event.name.startswith(_LAYER):
            names = [ancestor.name for ancestor in _lineage(event, by_number)]
            profile.operators.append((_operator(names), _layer(names), microseconds / 1e6 / steps))
    return profile


def _is_backward(event: Any) -> bool:
    return bool(event) and (event.name.startswith("autograd::engine") or _is_backward(event.cpu_parent))


def _lineage(event: Any, by_number: dict[int, Any]) -> Iterator[Any]:
    """An event and those around it, from the inside; for a backward one, then those around its forward one."""
    while event:
        yield event
        event = by_number.get(event.sequence_nr) if event.name.startswith("autograd::engine") else event.cpu_parent


def _operator(names: list[str]) -> str:
    """The parts of a recurrent or attention layer count as that layer, whether or not torch has fused them."""
    return next((name for name in reversed(names) if any(part in name for part in _FUSED)), names[0])


def _layer(names: list[str]) -> str:
    if any(name.startswith("Optimizer.") for name in names):
        return "update"
    return next((name.removeprefix(_LAYER) for name in names if name.startswith(_LAYER)), "")


@contextmanager
def _named_layers(module: torch.nn.Module | None) -> Iterator[None]:
    ranges: list[ExitStack] = []

    def leave(*_: object) -> None:
        ranges.pop().close()

    with ExitStack() as hooks:
        for path, layer in module.named_modules() if module else ():
            name = _LAYER + (getattr(module, "layer_name", str)(path) or "loss")

            def enter(*_: object, name: str = name) -> None:
                ranges.append(ExitStack())
                ranges[-1].enter_context(record_function(name))

            if not isinstance(layer, torch.jit.ScriptModule):  # these take no hooks
                hooks.enter_context(layer.register_forward_pre_hook(enter))
                # Checkpointing ends a recomputation early, by an exception.
                hooks.enter_context(layer.register_forward_hook(leave, always_call=True))
        yield


def _trace(profiler: Any) -> list[dict[str, Any]]:
    file = Path(tempfile.mkdtemp(), "trace.json")
    profiler.export_chrome_trace(str(file))
    trace = json.loads(file.read_bytes())
    base = trace.get("baseTimeNanoseconds", 0) / 1000
    spans = (event for event in trace["traceEvents"] if event["ph"] == "X" and event.get("cat") != "Trace")
    return [span | {"ts": span["ts"] + base, "args": {}} for span in spans]
