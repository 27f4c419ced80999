"""The memory that a kernel's checks take beyond inputs and reference, which should be at most 3 times the result's.

python -m benchmarks.kernel_memory [--runs N] [--side N] [CASE…]

The figure is the most that torch's allocator holds during a whole trial on the CPU, less two calls' inputs, which
the sampled calls keep, and less the most that one float64 run of the reference holds with its own inputs.
Every result is made to wait for the reference's own error, since measuring that takes the most memory.
"""

import argparse
import os
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from unittest import mock

import torch
from torch.profiler import ProfilerActivity, profile

from benchlib.components import registry
from benchlib.core.options import OWN_KERNEL
from benchlib.core.tasks import Task
from benchlib.kinds.kernel import metrics, passes, rank, referee
from benchlib.measure.launch import MemoryGuard
from benchlib.measure.ranks import Group

CASES = {
    f"{name}-{precision}": (name, precision) for name in ("doubled", "outer") for precision in ("float32", "bfloat16")
}


def doubled(values):
    return 2 * values


def doubled_inputs(side, dtype):
    return (torch.randn(side, side, dtype=dtype),)


def outer(column, row):
    return column * row


def outer_inputs(side, dtype):
    return torch.randn(side, 1, dtype=dtype), torch.randn(1, side, dtype=dtype)


def peak_bytes(work: Callable[[], object]) -> int:
    os.environ["KINETO_LOG_LEVEL"] = "6"  # silent
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as watched:
        work()
    events = (event for event in watched.profiler.kineto_results.events() if event.name() == "[memory]")
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def multiple(name: str, precision: str, side: int) -> float:
    kind, here = registry.kind("kernel"), Path(__file__)
    settings = {key: option.default for key, option in kind.options.items()}
    settings |= {f"kernel.{key}": option.default for key, option in OWN_KERNEL.items()}
    settings |= {"kernel": f"{here.name}:{name}", "kernel.reference": f"{here.name}:{name}", "kernel.side": side}
    settings |= {"kernel.make_inputs": f"{here.name}:{name}_inputs", "precision": precision, "min_seconds": 0}
    task = Task("kernel", kind.complete(settings, set(), here.parent), str(here.parent))
    function, given = globals()[name], globals()[f"{name}_inputs"](side, getattr(torch, precision))
    reference = peak_bytes(lambda: function(*(tensor.double() for tensor in given)))

    def trial() -> None:
        outcome = rank.time_kernel(task, MemoryGuard(None), Group(0, 1, here.parent))
        assert "varied inputs" in outcome.checks, outcome

    # Each verdict comes only after two yardsticks, and the samples are as few as those of a large kernel.
    excesses = iter([2, 2, 0] * 100)
    with (
        mock.patch.object(referee, "_excess", lambda *_: next(excesses)),
        mock.patch.object(passes, "_SAMPLE_BYTES", 0),
        mock.patch.object(metrics, "peak_gb_per_s", lambda _: 1e9),
    ):
        whole = peak_bytes(trial)
    return (whole - 2 * sum(tensor.nbytes for tensor in given) - reference) / function(*given).nbytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--side", type=int, default=2048, help="of the square result")
    arguments = parser.parse_args()
    for case in arguments.cases * arguments.runs:
        print(f"{case}: {multiple(*CASES[case], arguments.side):.2f} times the result", flush=True)
