"""Making a change as an edit to the script would, and seeing whether it took effect."""

import ctypes
import gc
import inspect
import os
import sys
from collections import defaultdict
from typing import Any

from benchlib import devices
from benchlib.core.contracts import Unsupported
from benchlib.core.scripts import (
    COLLECTOR_THRESHOLD,
    TRIM_BYTES,
    Changes,
    ModelFacts,
    OptimizerFacts,
    Site,
    Survey,
)
from benchlib.core.tasks import INAPPLICABLE
from benchlib.kinds.script.steps import Steps
from benchlib.kinds.script.subject import calling_site, wrap

# mallopt's names for MALLOC_TRIM_THRESHOLD_ and MALLOC_MMAP_MAX_.
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4
_ALREADY = "the script has it already"
_WHY_NOT = {
    "workers": "no DataLoader with another number of workers feeds the steps",
    "prefetch": "no DataLoader with workers and another prefetch factor feeds the steps",
    "persistent_workers": "no DataLoader whose workers start anew feeds the steps",
    "pin_memory": "no DataLoader without it feeds steps on a card",
    "fused": "no optimizer that lacks it can take it",
    "foreach": "no optimizer that lacks it can take it",
    "channels_last": "the model has no filters in another layout",
    "compile": "torch compiled nothing, or the script compiles already",
    "allocator": "the allocator is not glibc's, or has settings already",
    "collector": "the script sets the collector itself",
    "cudnn_benchmark": f"the model is on no card, or {_ALREADY}",
    "tf32": f"the model is on no card, or {_ALREADY}",
    "bfloat16": f"the model is not in float32, or {_ALREADY}",
    "threads": _ALREADY,
}


class Changer:
    def __init__(self, torch: Any, steps: Steps, changes: Changes) -> None:
        self._torch, self._steps, self._changes = torch, steps, changes
        # For each change, the ids of the optimizers and models that got it, or the sites of the loaders.
        self._reached: dict[str, set[int | Site]] = defaultdict(set)
        self._models: set[int] = set()
        self._own_threads = torch.get_num_threads()
        self._threads_site: Site | None = None
        self._graphs_before: int | None = None
        steps.on_model.append(self._change_model)
        steps.loaders.on_made = self._change_loader
        for kind in vars(torch.optim).values():
            if isinstance(kind, type) and "__init__" in vars(kind) and set(_switches_of(kind)) & changes.keys():
                wrap(kind, "__init__", self._make_optimizer)
        if "threads" in changes:
            torch.set_num_threads(changes["threads"])
        wrap(torch, "set_num_threads", self._set_threads)
        self._pid, self._has_allocator = os.getpid(), "allocator" in changes and _keep_freed_memory()
        if "collector" in changes:
            gc.set_threshold(COLLECTOR_THRESHOLD)

    def verify_effect(self) -> None:
        """After some steps."""
        steps, changes = self._steps, self._changes
        in_use = {*steps.optimizers, *steps.models, *(feed.facts.site for feed in steps.loaders.feeds)}
        effects = {name: bool(reached & in_use) for name, reached in self._reached.items()}
        effects["pin_memory"] = effects.get("pin_memory", False) and self._device() != "cpu"
        effects["compile"] = self._graphs_before == 0 and _compiled_graphs() > 0 and effects.get("compile", False)
        effects["threads"] = self._own_threads != changes.get("threads") == self._torch.get_num_threads()
        effects["allocator"] = self._has_allocator
        effects["collector"] = gc.isenabled() and gc.get_threshold()[0] == COLLECTOR_THRESHOLD
        for name in changes:
            if not effects.get(name):
                raise Unsupported(f"`{name}` {INAPPLICABLE}{_WHY_NOT[name]}")

    def survey(self, script: str) -> Survey:
        steps = self._steps
        optimizers = [
            OptimizerFacts(type(optimizer).__name__, steps.sites.get(key, Site()), self._lacks(optimizer))
            for key, optimizer in steps.optimizers.items()
        ]
        models = [
            ModelFacts(type(model).__name__, steps.sites[key], self._has_plain_filters(model))
            for key, model in steps.models.items()
        ]
        loaders, threads = [feed.facts for feed in steps.loaders.feeds], self._torch.get_num_threads()
        is_compiled = _compiled_graphs() > 0
        return Survey(script, loaders, optimizers, models, self._device(), threads, self._threads_site, is_compiled)

    def _device(self) -> str:
        return next((weight.device.type for weight in self._steps.weights.values() if not weight.is_cpu), "cpu")

    def _set_threads(self, set_threads: Any, count: int) -> None:
        if os.getpid() == self._pid:  # a loader's workers set their own
            self._own_threads, self._threads_site = count, calling_site()
            count = self._changes.get("threads", count)
        set_threads(count)

    def _change_loader(self, loader: Any, site: Site) -> None:
        changes, workers = self._changes, self._changes.get("workers", loader.num_workers)
        wanted = {
            "workers": ("num_workers", workers),
            "prefetch": ("prefetch_factor", changes.get("prefetch", loader.prefetch_factor or 2) if workers else None),
            "persistent_workers": (
                "persistent_workers",
                bool(workers) and ("persistent_workers" in changes or loader.persistent_workers),
            ),
            "pin_memory": ("pin_memory", "pin_memory" in changes or loader.pin_memory),
        }
        for name, (attribute, value) in wanted.items():
            if getattr(loader, attribute) != value:
                vars(loader)[attribute] = value  # it refuses some of them once it is made
                self._reached[name].add(site)

    def _make_optimizer(self, make: Any, optimizer: Any, /, *arguments: Any, **keywords: Any) -> None:
        name = "fused" if "fused" in self._changes and "fused" in _switches_of(type(optimizer)) else "foreach"
        is_wanted = name in self._changes and name in _switches_of(type(optimizer))
        if is_wanted and not (keywords.get(name) or keywords.get("fused")):
            keywords |= {"foreach": None, name: True}
            self._reached[name].add(id(optimizer))
        make(optimizer, *arguments, **keywords)

    def _lacks(self, optimizer: Any) -> list[str]:
        has = optimizer.defaults
        # On a card, torch chooses `foreach` unless it is told otherwise.
        has_foreach = has.get("foreach") or (has.get("foreach") is None and self._device() != "cpu")
        names = [] if has.get("fused") else _switches_of(type(optimizer))
        return [name for name in names if name == "fused" or not has_foreach]

    def _has_plain_filters(self, model: Any) -> bool:
        layout = self._torch.channels_last
        return any(
            weight.dim() == 4 and not weight.is_contiguous(memory_format=layout) for weight in model.parameters()
        )

    def _change_model(self, model: Any, _: object) -> None:
        if id(model) in self._models:
            return
        self._models.add(id(model))
        torch, changes, weight = self._torch, self._changes, next(model.parameters())
        device, made = weight.device.type, []
        arithmetic = known.arithmetic(torch) if (known := devices.known().get(device)) else {}
        if "channels_last" in changes and self._has_plain_filters(model):
            model.to(memory_format=torch.channels_last)
            made.append("channels_last")
        if "cudnn_benchmark" in changes and arithmetic.get("cudnn_benchmark") == "off":
            torch.backends.cudnn.benchmark = True
            made.append("cudnn_benchmark")
        if "tf32" in changes and arithmetic.get("tf32") in ("off", "on for convolutions"):
            torch.set_float32_matmul_precision("high")
            made.append("tf32")
        if "bfloat16" in changes and weight.dtype == torch.float32 and not torch.is_autocast_enabled(device):
            wrap(model, "forward", lambda *arguments, **keywords: self._in_bfloat16(device, *arguments, **keywords))
            made.append("bfloat16")
        if "compile" in changes and not (hasattr(model, "_orig_mod") or model._compiled_call_impl):
            self._graphs_before = _compiled_graphs() if self._graphs_before is None else self._graphs_before
            model.compile()
            made.append("compile")
        for name in made:
            self._reached[name].add(id(model))

    def _in_bfloat16(self, device: str, forward: Any, /, *arguments: Any, **keywords: Any) -> Any:
        torch = self._torch
        with torch.autocast(device, torch.bfloat16):
            outputs = forward(*arguments, **keywords)
        return torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda output: output.float() if output.dtype == torch.bfloat16 else output, outputs
        )


def _switches_of(kind: type) -> list[str]:
    """Only torch's own optimizers are known to mean the same by them."""
    is_torchs = kind.__module__.startswith("torch.optim")
    return [name for name in ("fused", "foreach") if is_torchs and name in inspect.signature(kind).parameters]


def _compiled_graphs() -> int:
    return int(sys.modules["torch._dynamo.utils"].counters["stats"]["unique_graphs"])


def _keep_freed_memory() -> bool:
    is_set = "MALLOC_TRIM_THRESHOLD_" in os.environ or "malloc" in os.environ.get("LD_PRELOAD", "")
    if is_set or not (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        return False
    return bool(mallopt(_TRIM_THRESHOLD, TRIM_BYTES) and mallopt(_MMAP_MAX, 0))
