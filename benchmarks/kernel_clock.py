"""benchlib's time for a call over that of torch.utils.benchmark, and over a hand-written loop that waits for JAX.

python benchmarks/kernel_clock.py
JAX's part needs `benchlib install jax`. The two sides take turns in one process, since the machine's speed drifts.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.utils.benchmark import Timer

from benchlib.components import environments, registry
from benchlib.core import stats
from benchlib.core.compute import Operation
from benchlib.kinds.kernel import operation as operations
from benchlib.trial.clock import synchronised_clock
from benchlib.trial.ranks import Group
from benchlib.trial.timing import time_calls

CHECKOUT = Path(__file__).parents[1]
SIDES = (88, 200, 420, 900, 2000, 4200)
TURN_SECONDS, SECONDS_FOR_A_ROW, FEWEST_ROUNDS = 0.04, 15, 16


def ours(call: Callable[[], object], wait: Callable[[], object] = synchronised_clock) -> float:
    return time_calls(call, wait, Group(0, 1, Path()), TURN_SECONDS, 1).seconds


def show(title: str, first: Callable[[], float], second: Callable[[], float]) -> None:
    times, deadline = {first: [], second: []}, time.perf_counter() + SECONDS_FOR_A_ROW
    while len(times[first]) < FEWEST_ROUNDS or time.perf_counter() < deadline:
        for side in (first, second, second, first):
            times[side].append(side())
    ratio, seconds = stats.paired_ratio(times[first], times[second], stats.ALPHA), stats.typical(times[second]).value
    print(f"| {title} | {seconds * 1000:.3g} | {ratio.value:.3f} | {ratio.low:.3f} to {ratio.high:.3f} |", flush=True)


def gemm(side: int) -> tuple[Operation, list[torch.Tensor]]:
    operation = registry.kernel("gemm").build(dict.fromkeys("mnk", side) | {"transpose": "none"}, "forward", 1)
    return operation, operations.make_inputs(operation, "float32", "cpu")


def against_torch() -> None:
    for side in SIDES:
        operation, inputs = gemm(side)
        names = {"mm": torch.mm, "a": inputs[0], "b": inputs[1]}
        timer = Timer("mm(a, b)", globals=names, num_threads=torch.get_num_threads())
        call = operations.make_call(operation.function, inputs)
        number = max(round(TURN_SECONDS / ours(call)), 1)
        show(f"GEMM of {side}", partial(ours, call), lambda timer=timer, number=number: timer.timeit(number).mean)


def by_hand(call: Callable[[], object]) -> float:
    """The call itself must wait."""
    call()
    calls, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < TURN_SECONDS:
        call()
        calls += 1
    return seconds / calls


def against_jax() -> None:
    import jax
    import numpy as np

    sys.path.insert(0, str(CHECKOUT / "specs/studies/retired"))
    from step import subject_of

    product, inputs = jax.jit(jax.numpy.matmul), [jax.numpy.asarray(each.numpy()) for each in gemm(900)[1]]
    call = partial(product, *inputs)
    show(
        "JAX GEMM of 900", partial(ours, operations.awaited(call, call())), partial(by_hand, lambda: np.asarray(call()))
    )

    subject = subject_of("alexnet-r", 32)
    trainer = registry.framework("jax").open(subject.job, "cpu", torch.get_num_threads())
    step = partial(trainer.step, trainer.place(subject.batch(0)))

    def read_back() -> None:
        step()
        [np.array(each) for each in trainer.weights()]

    def not_waiting() -> float:
        trainer.wait()
        started = time.perf_counter()
        step()
        seconds = time.perf_counter() - started
        trainer.wait()
        return seconds

    show("JAX step", partial(ours, step, trainer.wait), partial(by_hand, read_back))
    show("JAX step, were it not waited for", not_waiting, partial(by_hand, read_back))


if __name__ == "__main__":
    if sys.argv[1:] == ["jax"]:
        against_jax()
    else:
        print("| call | ms | ratio | 95% interval |\n|---|---|---|---|", flush=True)
        against_torch()
        python = environments.python_of("jax") or sys.executable
        code = (
            f"import runpy, sys; sys.path.append({str(CHECKOUT)!r}); runpy.run_path({__file__!r}, run_name='__main__')"
        )
        subprocess.run([python, "-c", code, "jax"], check=True)
