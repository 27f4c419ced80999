"""Wall time for 200 trials of a short torch workload: `python -m benchmarks.peers [CONFIGURATIONS]`.

It needs benchlib's extra `peers`, and hyperfine on PATH. Harnesses that import torch for each trial take about ten
minutes each. With a number below 40, they run one configuration and that many, and the line is extended to 40.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.clock import BENCHLIB, SNAKEMAKE, cost

SIZES, REPEATS, SECONDS = list(range(64, 104)), 5, 0.02
WORK = f"""
import sys, time, torch

def seconds_per_call(size):
    first, second = torch.rand(2, size, size)
    first @ second
    calls, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < {SECONDS}:
        first @ second
        calls += 1
    return seconds / calls

if __name__ == "__main__":
    print(seconds_per_call(int(sys.argv[1])))
"""
PYPERF = """
import pyperf, work
runner = pyperf.Runner(processes=%d, values=1, warmups=0, loops=1)
for size in %s:
    runner.bench_time_func(str(size), lambda loops, size: work.seconds_per_call(size), size)
"""
SNAKEFILE = """
rule all:
    input: expand("times/{size}-{repeat}", size=%s, repeat=range(%d))
rule trial:
    output: "times/{size}-{repeat}"
    threads: workflow.cores
    shell: "%s work.py {wildcards.size} > {output}"
"""
BENCHOPT = {
    "objective.py": """
from benchopt import BaseObjective
class Objective(BaseObjective):
    name, sampling_strategy = "time", "run_once"
    def set_data(self): pass
    def get_objective(self): return {}
    def evaluate_result(self, seconds): return {"value": seconds}
    def get_one_result(self): return {"seconds": 0}
""",
    "datasets/simulated.py": """
from benchopt import BaseDataset
class Dataset(BaseDataset):
    name = "simulated"
    def get_data(self): return {}
""",
    "solvers/product.py": """
from benchopt import BaseSolver
from benchmark_utils.work import seconds_per_call
class Solver(BaseSolver):
    name, parameters = "product", {"size": SIZES}
    def set_objective(self): pass
    def run(self, _): self.seconds = seconds_per_call(self.size)
    def get_result(self): return {"seconds": self.seconds}
""",
    "benchmark_utils/__init__.py": "",
    "benchmark_utils/work.py": WORK,
}
Setup = tuple[list[str], dict[str, str]]


def kernel(sizes: list[int]) -> Setup:
    kernels = [{"name": "gemm", "m": size, "n": size, "k": size} for size in sizes]
    spec = {"kind": "kernel", "min_seconds": SECONDS, "matrix": {"kernel": kernels}, "repeats": REPEATS}
    return [*BENCHLIB, "run", "spec.yaml"], {"spec.yaml": json.dumps(spec)}


def command(sizes: list[int]) -> Setup:
    spec = {"kind": "command", "command": [sys.executable, "work.py", "{size}"], "matrix": {"size": sizes}}
    return [*BENCHLIB, "run", "spec.yaml"], {"spec.yaml": json.dumps(spec | {"repeats": REPEATS})}


def pyperf(sizes: list[int]) -> Setup:
    return [sys.executable, "bench.py", "--quiet"], {"bench.py": PYPERF % (REPEATS, sizes)}


def rebench(sizes: list[int]) -> Setup:
    suite = {"gauge_adapter": "PlainSecondsLog", "command": "work.py %(benchmark)s", "location": "."}
    configuration = {
        "default_experiment": "all",
        "runs": {"invocations": REPEATS},
        "benchmark_suites": {"work": suite | {"benchmarks": list(map(str, sizes))}},
        "executors": {"python": {"path": str(Path(sys.executable).parent), "executable": Path(sys.executable).name}},
        "experiments": {"all": {"suites": ["work"], "executions": ["python"]}},
    }
    program = [sys.executable, "-m", "rebench.rebench", "--no-denoise", "rebench.conf"]
    return program, {"rebench.conf": json.dumps(configuration)}


def snakefile(sizes: list[int]) -> Setup:
    return SNAKEMAKE, {"Snakefile": SNAKEFILE % (sizes, REPEATS, sys.executable)}


def hyperfine(sizes: list[int]) -> Setup:
    listed = ["--parameter-list", "size", ",".join(map(str, sizes))]
    return ["hyperfine", "--shell=none", "--runs", str(REPEATS), *listed, f"{sys.executable} work.py {{size}}"], {}


def benchopt(sizes: list[int]) -> Setup:
    program = [str(Path(sys.executable).with_name("benchopt")), "run", ".", "-r", str(REPEATS), "--no-plot"]
    return program, {name: text.replace("SIZES", str(sizes)) for name, text in BENCHOPT.items()}


def seconds(harness: Callable[[list[int]], Setup], count: int) -> float:
    program, files = harness(SIZES[:count])
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in (files | {"work.py": WORK}).items():
            Path(scratch, name).parent.mkdir(exist_ok=True)
            Path(scratch, name).write_text(text)
        return cost(program, Path(scratch)).seconds


def for_all(harness: Callable[[list[int]], Setup], count: int) -> float:
    if count == len(SIZES) or harness is benchopt:
        return seconds(harness, len(SIZES))
    one, several = seconds(harness, 1), seconds(harness, count)
    return one + (several - one) * (len(SIZES) - 1) / (count - 1)


if __name__ == "__main__":
    ours = seconds(kernel, len(SIZES))
    print(f"benchlib: {ours:.0f} s", flush=True)
    for peer in (benchopt, pyperf, rebench, snakefile, hyperfine, command):
        theirs = for_all(peer, int(sys.argv[1]) if sys.argv[1:] else len(SIZES))
        print(f"{peer.__name__}: {theirs:.0f} s; benchlib takes {ours / theirs:.3f} of that", flush=True)
