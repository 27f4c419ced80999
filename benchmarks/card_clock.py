"""A kernel's time on a GPU by benchlib's trial, by the profiler's record of the device, and by Triton's two clocks.

python benchmarks/card_clock.py [--json]
The profiler and `do_bench` flush the L2 cache before each call, as a default trial does. A graph's replay cannot.
"""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

import torch
from kernel_trials import measure_all
from torch.profiler import ProfilerActivity, profile
from triton.testing import do_bench, do_bench_cudagraph

SIDES, SECONDS = (64, 1024, 2048, 4096, 8192), 0.3


def profiled(call, seconds_each: float, flushes: bool) -> float:
    filler = torch.empty(2 * torch.cuda.get_device_properties().L2_cache_size, dtype=torch.int8, device="cuda")
    calls = min(round(SECONDS / seconds_each), 1000)
    with profile(activities=[ProfilerActivity.CUDA]) as record:
        for _ in range(calls):
            if flushes:
                filler.zero_()
            call()
        torch.cuda.synchronize()
    return sum(each.device_time_total for each in record.key_averages() if "Fill" not in each.key) / calls / 1e6


def rows() -> list[dict]:
    common = {"target": "cuda", "precision": "bfloat16", "min_seconds": SECONDS}
    cases = {
        (side, flushes): common | {"kernel": {"name": "gemm"} | dict.fromkeys("mnk", side), "flush_l2": flushes}
        for side in SIDES
        for flushes in (True, False)
    }
    found = []
    for (side, flushes), outcome in measure_all(cases).items():
        first, second = torch.randn(2, side, side, dtype=torch.bfloat16, device="cuda")
        call, seconds = (lambda first=first, second=second: first @ second), outcome.metrics["seconds_per_call"]
        triton = (do_bench if flushes else do_bench_cudagraph)(call, rep=200 if flushes else 20) / 1000
        row = {"side": side, "flushed": flushes, "benchlib": seconds, "profiler": profiled(call, seconds, flushes)}
        found.append(row | {"triton": triton, "launch": outcome.metrics["launch_seconds"]})
    return found


if __name__ == "__main__":
    if "--json" in sys.argv:
        print(json.dumps(rows()))
    else:
        print("| side | flushed | benchlib, µs | profiler, µs | Triton, µs | launch, µs |\n|---|---|---|---|---|---|")
        for side, flushed, *times in (row.values() for row in rows()):
            print(f"| {side} | {'yes' if flushed else 'no'} |", *(f"{each * 1e6:,.1f} |" for each in times))
