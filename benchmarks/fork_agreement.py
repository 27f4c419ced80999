"""Forked trials over fresh interpreters, in shared rounds: `python -m benchmarks.fork_agreement [CASE…]`."""

import sys
import tempfile
from pathlib import Path

import benchlib
from benchlib.core import stats

ROUNDS = 50
_STEP = "kind: step\nmodel: alexnet-r\nbatch_size: 32"
_STEP_METRICS = ["seconds_per_batch", "first_step_seconds", "peak_memory_bytes"]
# glibc would give a step's memory back to the kernel, and fault it in again for the next.
_KEPT_HEAP = "env: {MALLOC_TRIM_THRESHOLD_: '4000000000', MALLOC_MMAP_THRESHOLD_: '33554432'}"
# Each with its headline, its start-up metric and its memory.
CASES = {
    "loader": (
        "kind: loader\ndataset: {name: random, samples: 1024, size: 224}\nworkers: 2\nepochs: 2\nbatch_size: 32",
        ["samples_per_s", "first_batch_seconds", "peak_memory_bytes"],
    ),
    "kernel": (
        "kind: kernel\nkernel: {name: gemm, m: 512, n: 512, k: 512}",
        ["tflops", "first_call_seconds", "peak_memory_bytes"],
    ),
    "step": (_STEP, _STEP_METRICS),
    "step-kept-heap": (f"{_STEP}\n{_KEPT_HEAP}", _STEP_METRICS),
    "train": (
        "kind: train\ndataset: digits\nmodel: convnet\nquality: 0.95\nbatch_size: 16",
        ["seconds_to_quality", "first_step_seconds"],
    ),
    "inference": ("kind: inference\ndataset: digits\nmodel: convnet", ["latency_ms", "setup_seconds"]),
}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        text, metrics = CASES[case]
        with tempfile.TemporaryDirectory() as scratch:
            rivals = f"matrix: {{fork_server: [false, true]}}\ncompare: {{axis: fork_server}}\nrepeats: {ROUNDS}"
            whole = "" if case in ("step", "train") else "turns: false"
            Path(scratch, "spec.yaml").write_text(f"{text}\n{rivals}\n{whole}")
            trials = benchlib.load(Path(scratch, "spec.yaml")).run(scratch, quiet=True).trials
        fresh, forked = (side.sort_values("repeat") for _, side in trials.groupby("fork_server"))
        for metric in metrics:
            ratio = stats.paired_ratio(list(forked[metric]), list(fresh[metric]), stats.ALPHA)
            interval = f"{ratio.value:.3f} ({ratio.low:.3f} to {ratio.high:.3f})"
            print(f"{case}, {metric}: {interval} of {fresh[metric].median():.4g}", flush=True)
