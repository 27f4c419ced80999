"""kind: kernel. The rate of one operator on one shape."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from benchlib.components import registry
from benchlib.components.needs import add_component, function_problems
from benchlib.core.contracts import DYNAMO, Metric, Needs
from benchlib.core.options import FLAG, TEXT, WORKER_OPTIONS, Option, choice, whole
from benchlib.core.settings import Settings, options_of
from benchlib.kinds._worker import WorkerKind
from benchlib.trial.options import ALIASES, HINTS, SHARED, offer_turns

_DIRECTION = choice(
    "forward",
    "backward",
    "input-gradient",
    "weight-gradient",
    backwarddata="input-gradient",
    backwardfilter="weight-gradient",
)


class KernelKind(WorkerKind):
    summary = "The rate of one operator, checked against a reference and set against the machine's peak."
    headline = Metric("tflops", "higher")
    energy: ClassVar = {"joules_per_call": "seconds_per_call"}
    aliases: ClassVar = ALIASES | {"op": "kernel", "kernel.direction": "direction"}
    hints: ClassVar = HINTS | {"pass": "direction", "implementation": "operator", "framework": "operator"}
    options: ClassVar = {
        "kernel": Option(TEXT, "A built-in kernel, or your own as file.py:name.", required=True, family="kernels"),
        "operator": Option(TEXT, "What computes a built-in kernel: torch, or your own as file.py:name.", "torch"),
        "direction": Option(_DIRECTION, "Which pass.", "forward"),
        "ranks": Option(whole(1, 256), "Processes of an all-reduce. Default: 2 for it, else 1."),
        "flush_l2": Option(FLAG, "Whether a GPU's L2 cache is emptied before each call.", True),
        **SHARED,
        **WORKER_OPTIONS,
    }

    def complete(self, settings: Settings, written: set[str], folder: Path) -> Settings:
        return settings | {"ranks": settings["ranks"] or (2 if is_collective(settings) else 1)}

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        if settings["operator"] != "torch":
            yield from function_problems("operator", settings, folder)
        yield from function_problems("kernel.reference", settings, folder)
        if is_collective(settings) and settings["ranks"] < 2:
            yield "ranks", "an all-reduce of one rank does nothing; give it 2 or more"
        if settings["ranks"] > 1 and not is_collective(settings):
            yield "ranks", f"{settings['kernel']} runs in one process; remove `ranks`, or vary `threads`"

    def needs(self, settings: Settings, folder: Path) -> Needs:
        needs, name = Needs(libraries=["torch"]), settings["kernel"]
        needs.preload = ["torch", f"{__name__}.rank"]
        if name not in registry.builtin("kernels") and not settings.get("kernel.flops"):
            needs.preload.append(DYNAMO)
        add_component(needs, "kernels", name, options_of(settings, "kernel"))
        needs.plugins += filter(None, [own_operator(settings), settings.get("kernel.reference")])
        directions = (
            registry.kernel(name).directions if name in registry.builtin("kernels") else ("forward", "backward")
        )
        if settings["direction"] not in directions:
            needs.unsupported = f"{name} has no {settings['direction']} pass; it has {', '.join(directions)}"
        offer_turns(needs, settings)
        return needs


def is_collective(settings: Settings) -> bool:
    return settings["kernel"] in registry.builtin("kernels") and registry.kernel(settings["kernel"]).is_collective


def own_operator(settings: Settings) -> str | None:
    return None if settings["operator"] == "torch" else str(settings["operator"])


COMPONENT = KernelKind()
