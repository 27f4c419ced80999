"""kind: kernel. The rate of one operator on one shape."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from benchlib.components import registry
from benchlib.components.plugins import add_component, function_problems
from benchlib.core.contracts import DYNAMO, Metric, Needs
from benchlib.core.devices import NODES, node_problems, with_ranks
from benchlib.core.options import FLAG, MEMORY_FORMAT, POSITIVE, TEXT, WORKER_OPTIONS, Option, choice, whole
from benchlib.core.settings import Settings, options_of, revived
from benchlib.measure.errors import ERROR_FACTOR
from benchlib.measure.options import ALIASES, HINTS, SHARED, offer_turns
from benchlib.ml import catalog
from benchlib.ml.contracts.compute import Kernel
from benchlib.ml.origin import MlKind

_DIRECTION = choice(
    "forward",
    "backward",
    "input-gradient",
    "weight-gradient",
    backwarddata="input-gradient",
    backwardfilter="weight-gradient",
)


COMPILED = "compiled"
_PROBLEM = "{problem}"
# KernelBench's baseline has these. With None, only convolutions and recurrent layers round to TF32.
_TORCH_DEFAULTS = {"tf32": None, "cudnn_benchmark": False}
# Left to itself, JAX takes three quarters of a card, and rounds float32 products to TF32.
_JAX = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class KernelKind(MlKind):
    summary = "The rate of one operator, checked against a reference and set against the machine's peak."
    headline = Metric("tflops", "higher")
    spare_headline: ClassVar[Metric] = Metric("seconds_per_call", "lower")
    energy: ClassVar = {"joules_per_call": "seconds_per_call"}
    aliases: ClassVar = ALIASES | {"op": "kernel", "kernel.direction": "direction"}
    hints: ClassVar = HINTS | {"pass": "direction", "implementation": "operator", "framework": "operator"}
    hints |= {"make_inputs": "kernel.make_inputs", "tolerance": "error_factor", "rtol": "error_factor"}
    options: ClassVar = {
        "kernel": Option(TEXT, "A built-in kernel, or your own as file.py:name.", required=True, family="kernels"),
        "operator": Option(TEXT, "What computes it: torch, compiled, or your own as file.py:name.", "torch"),
        "direction": Option(_DIRECTION, "Which pass.", "forward"),
        "ranks": Option(whole(1, 256), "Processes of an all-reduce. Default: 2 for it, else 1."),
        "nodes": NODES,
        "flush_l2": Option(FLAG, "Whether a GPU's L2 cache is emptied before each call.", True),
        "fresh_inputs": Option(FLAG, "Whether each timed call gets inputs that no call has met.", True),
        "vary_inputs": Option(FLAG, "Whether it is also checked on inputs of other scales, means and tails.", True),
        "error_factor": Option(POSITIVE, "The error allowed, as a multiple of the reference's own.", ERROR_FACTOR),
        "memory_format": MEMORY_FORMAT,
        **SHARED,
        **WORKER_OPTIONS,
    }

    def headline_of(self, configurations: Sequence[Settings]) -> Metric:
        return self.headline if all(map(_may_have_flops, configurations)) else self.spare_headline

    def complete(self, settings: Settings, written: set[str], folder: Path) -> Settings:
        settings = with_ranks(settings, written)
        if "operator" not in written and not _builtin(settings):
            settings = settings | {"operator": settings["kernel"]}
        if is_problem(settings) and settings["target"] != "cpu":
            settings = settings | {name: value for name, value in _TORCH_DEFAULTS.items() if name not in written}
        return settings | {"ranks": settings["ranks"] or (2 if is_collective(settings) else 1)}

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        operator = own_operator(settings)
        yield from function_problems("operator", settings | {"operator": operator}, folder)
        if operator and is_problem(settings) and not operator.rpartition(":")[0].endswith(".py"):
            yield "operator", "a problem's candidate is a class in a file; write it like candidate.py:ModelNew"
        if not _builtin(settings):
            yield from _review_own(settings, folder)
        if is_collective(settings) and settings["ranks"] < 2:
            yield "ranks", "an all-reduce of one rank does nothing; give it 2 or more"
        if settings["ranks"] > 1 and not is_collective(settings):
            name = "nodes" if settings["nodes"] == settings["ranks"] else "ranks"
            yield name, f"{settings['kernel']} runs in one process; remove `{name}`, or vary `threads`"
        yield from node_problems(settings)

    def needs(self, settings: Settings, folder: Path) -> Needs:
        needs, name, kernel = Needs(libraries=["torch"]), settings["kernel"], _builtin(settings)
        needs.preload = ["torch", f"{__name__}.rank"]
        if settings["operator"] == COMPILED:  # counting operations needs it too, but only in the first trial
            needs.preload.append(DYNAMO)
        add_component(needs, "kernels", name, options_of(settings, "kernel"))
        needs.plugins += filter(None, [own_operator(settings), *(settings[option] for option in _functions(settings))])
        needs.plugins += [f"{settings['kernel.path']}:Model"] if is_problem(settings) else []
        needs.variables = _JAX | {"JAX_DEFAULT_MATMUL_PRECISION": "tensorfloat32" if settings["tf32"] else "highest"}
        directions = kernel.directions if kernel else ("forward", "backward")
        if settings["direction"] not in directions:
            needs.unsupported = f"{name} has no {settings['direction']} pass; it has {', '.join(directions)}"
        offer_turns(needs, settings)
        return needs


def _builtin(settings: Settings) -> Kernel | None:
    return catalog.kernel(settings["kernel"]) if settings["kernel"] in registry.builtin("kernels") else None


def is_collective(settings: Settings) -> bool:
    return bool((kernel := _builtin(settings)) and kernel.is_collective)


def is_problem(settings: Settings) -> bool:
    return bool(_builtin(settings) and settings.get("kernel.path"))


def own_operator(settings: Settings) -> str | None:
    if (operator := str(settings["operator"])) in ("torch", COMPILED, settings["kernel"]):
        return None
    return operator.replace(_PROBLEM, Path(settings["kernel.path"]).stem) if is_problem(settings) else operator


def counts_flops(settings: Settings) -> bool:
    """Whether torch is to count them."""
    return bool(not _builtin(settings) and settings["kernel.shapes"] and not settings["kernel.flops"])


def _may_have_flops(settings: Settings) -> bool:
    kernel = _builtin(settings)
    return kernel.has_flops if kernel else bool(settings["kernel.flops"] or counts_flops(settings))


def _functions(settings: Settings) -> list[str]:
    """The options of an own kernel that name functions."""
    names = [] if _builtin(settings) else [f"kernel.{key}" for key in ("reference", "make_inputs", "flops", "bytes")]
    return [name for name in names if re.match(registry.PLUGIN_PATTERN, str(settings[name]))]


def _review_own(settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
    options = {name: revived(value) for name, value in options_of(settings, "kernel").items() if value is not None}
    if "shapes" not in options and "make_inputs" not in options:
        yield "kernel.shapes", "`kernel.shapes` is missing; add it, or `make_inputs`"
    # Beside `shapes`, the others may be options of the user's function. Only a trial can tell.
    certain = {name: options[name] for name in options if "shapes" not in options or name in ("flops", "reference")}
    yield from ((f"kernel.{name}", problem) for name, problem in option_problems(certain))
    for name in _functions(settings):
        yield from function_problems(name, settings, folder)


def amount_in(value: object) -> float | None:
    with suppress(ValueError):
        return amount if 0 < (amount := float(str(value))) < math.inf else None
    return None


def option_problems(options: Settings) -> Iterator[tuple[str, str]]:
    """Of an own kernel."""
    for name in ("reference", "make_inputs", "flops", "bytes"):
        value, is_amount = options.get(name), name in ("flops", "bytes")
        if (
            value is not None
            and not (is_amount and amount_in(value))
            and not re.match(registry.PLUGIN_PATTERN, str(value))
        ):
            fix = f"write {'a number above 0, or a function' if is_amount else 'it'} like my_code.py:{name}"
            yield name, f"`{value}` names no {'amount' if is_amount else 'function'}; {fix}"
    outputs = options.get("outputs", [])
    if not (isinstance(outputs, list) and all(type(output) in (int, str) for output in outputs)):
        yield (
            "outputs",
            "`outputs` lists the positions or keywords of the arguments that are written; write it like [2]",
        )
    if "shapes" in options and "make_inputs" in options:
        yield "make_inputs", "the kernel has both `shapes` and `make_inputs`; keep one"


COMPONENT = KernelKind()
