"""Forked trials over fresh interpreters, in shared rounds: `python -m benchmarks.fork_agreement [KIND…]`."""

import sys
import tempfile
from pathlib import Path

import benchlib
from benchlib.core import stats

ROUNDS = 15
# Each with its headline, its start-up metric and its memory.
CASES = {
    "loader": (
        "dataset: {name: random, samples: 1024, size: 224}\nworkers: 2\nepochs: 2\nbatch_size: 32",
        ["samples_per_s", "first_batch_seconds", "peak_memory_bytes"],
    ),
    "kernel": ("kernel: {name: gemm, m: 512, n: 512, k: 512}", ["tflops", "first_call_seconds", "peak_memory_bytes"]),
    "step": ("model: alexnet-r\nbatch_size: 32", ["seconds_per_batch", "first_step_seconds", "peak_memory_bytes"]),
    "train": (
        "dataset: digits\nmodel: convnet\nquality: 0.95\nbatch_size: 16",
        ["seconds_to_quality", "first_step_seconds"],
    ),
    "inference": ("dataset: digits\nmodel: convnet", ["latency_ms", "setup_seconds"]),
}

if __name__ == "__main__":
    for kind in sys.argv[1:] or CASES:
        text, metrics = CASES[kind]
        with tempfile.TemporaryDirectory() as scratch:
            rivals = f"matrix: {{fork_server: [false, true]}}\ncompare: {{axis: fork_server}}\nrepeats: {ROUNDS}"
            Path(scratch, "spec.yaml").write_text(f"kind: {kind}\n{text}\n{rivals}")
            trials = benchlib.load(Path(scratch, "spec.yaml")).run(scratch, quiet=True).trials
        fresh, forked = (side.sort_values("repeat") for _, side in trials.groupby("fork_server"))
        for metric in metrics:
            ratio = stats.paired_ratio(list(forked[metric]), list(fresh[metric]), stats.ALPHA)
            interval = f"{ratio.value:.3f} ({ratio.low:.3f} to {ratio.high:.3f})"
            print(f"{kind}, {metric}: {interval} of {fresh[metric].median():.4g}", flush=True)
