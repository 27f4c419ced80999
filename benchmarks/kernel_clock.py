"""benchlib's time for a call over that of torch.utils.benchmark, and over a hand-written loop that waits for JAX.

python benchmarks/kernel_clock.py
JAX's part needs `benchlib install jax`. The two sides take turns in one process, since the machine's speed drifts.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import torch
from torch.utils.benchmark import Timer

from benchlib.components import extras
from benchlib.core import stats
from benchlib.kinds.kernel.arguments import drawer
from benchlib.kinds.kernel.passes import HostClock, Passes
from benchlib.measure.clock import synchronised_clock
from benchlib.measure.ranks import Group
from benchlib.measure.timing import time_calls
from benchlib.ml import catalog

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


def gemm(side: int, is_fresh: bool = False, function: Callable[..., object] = torch.mm) -> Passes:
    built = catalog.kernel("gemm").build(dict.fromkeys("mnk", side) | {"transpose": "none"}, "forward", 1)
    draw = drawer(built, {"precision": "float32", "memory_format": "contiguous"}, "cpu", 0, is_own=False)
    operation, given = replace(built, function=function), draw()
    passes = Passes(operation, draw, HostClock(), given, function(*given.args), is_random=False)
    if not is_fresh:
        passes.repeat(given)
    passes.sample_over(1)
    return passes


def in_passes(passes: Passes) -> float:
    return time_calls(int, synchronised_clock, Group(0, 1, Path()), TURN_SECONDS, 1, passes).seconds


def against_torch() -> None:
    for is_fresh, side in [*product([False], SIDES), *product([True], SIDES[:4])]:
        passes = gemm(side, is_fresh)
        names = dict(zip("ab", passes.draw().copy().args, strict=True), mm=torch.mm)
        timer = Timer("mm(a, b)", globals=names, num_threads=torch.get_num_threads())
        number = max(round(TURN_SECONDS / in_passes(passes)), 1)
        title = f"GEMM of {side}, {'fresh' if is_fresh else 'warm'} inputs"
        show(title, partial(in_passes, passes), lambda timer=timer, number=number: timer.timeit(number).mean)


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

    factors = [jax.numpy.asarray(each.numpy()) for each in gemm(900).draw().args]
    call = partial(jax.jit(jax.numpy.matmul), *factors)
    passes = gemm(900, function=lambda *_: call())
    show("JAX GEMM of 900", partial(in_passes, passes), partial(by_hand, lambda: np.asarray(call())))

    subject = subject_of("alexnet-r", 32)
    trainer = catalog.framework("jax").open(subject.job, "cpu", torch.get_num_threads())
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
        python = extras.python_of("jax") or sys.executable
        code = (
            f"import runpy, sys; sys.path.append({str(CHECKOUT)!r}); runpy.run_path({__file__!r}, run_name='__main__')"
        )
        subprocess.run([python, "-c", code, "jax"], check=True)
