"""`compile_mode`: how torch.compile works, in a step or in inference."""

from collections.abc import Callable

from benchlib import devices
from benchlib.core.options import Option, choice
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome

_WITH_GRAPHS = ("reduce-overhead", "max-autotune")
COMPILE_MODE = Option(
    choice(
        "default",
        *_WITH_GRAPHS,
        "max-autotune-no-cudagraphs",
        **dict.fromkeys(("cudagraph", "cudagraphs"), "reduce-overhead"),
    ),
    "The mode of torch.compile. On a GPU, reduce-overhead and max-autotune replay CUDA graphs.",
)
# torch runs a graph's kernels one by one in its first call, and records them in its second.
CALLS_UNTIL_REPLAY = 3


def uses_graphs(settings: Settings) -> bool:
    return settings["compile_mode"] in _WITH_GRAPHS and settings["target"] != "cpu"


def check_mode(settings: Settings, is_compiled: bool, call: Callable[[], object], outcome: Outcome) -> None:
    """Where torch cannot record a graph it carries on without one, so one more call shows whether any is replayed."""
    mode = settings["compile_mode"]
    if mode and not is_compiled:
        outcome.caveats.append("does not go through benchlib's torch.compile, so `compile_mode` changed nothing")
    elif uses_graphs(settings):
        from torch._dynamo.utils import counters

        if not devices.of(settings["target"]).replayed_graphs(call):
            outcome.caveats.append("ran without CUDA graphs, since torch could record none; its log says why")
        elif counters["inductor"]["cudagraph_skips"]:
            outcome.caveats.append("ran partly outside CUDA graphs, since torch could not record all; its log says why")
        else:
            outcome.checks.append("CUDA graphs")
    elif mode == "reduce-overhead":
        outcome.caveats.append(
            "ran without CUDA graphs, which are all that reduce-overhead adds, since it is on the CPU"
        )
