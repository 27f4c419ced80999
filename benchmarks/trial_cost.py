"""What one more trial costs, and what the timing loop adds to a batch or a call: `python -m benchmarks.trial_cost`."""

import sys
import tempfile
import time
from datetime import datetime
from itertools import repeat
from pathlib import Path
from statistics import median

import benchlib
from benchlib.store.files import read_json
from benchmarks.clock import in_turns

TRIALS, BATCHES = 40, 200_000
CODE = f"""
import itertools, torch, torchvision
from benchlib import Batch

def few(number):
    return [torch.zeros(4, 3)] * 4

def many(form):
    inputs, labels = torch.zeros(64, 3), torch.zeros(64)
    if form == "Batch with 64 ids":
        return [Batch(ids, inputs, labels) for ids in torch.arange({BATCHES}).split(64)]
    return itertools.repeat(inputs if form == "tensor" else (inputs, labels), {BATCHES})

def nothing(values):
    return values
"""
NUMBERS = list(range(1, TRIALS + 2))
NEARLY_NOTHING = {
    "your own loader": f"kind: loader\nloader: own.py:few\nmatrix: {{loader.number: {NUMBERS}}}",
    "a kernel": f"kind: kernel\nkernel: {{name: gemm, n: 8, k: 8}}\nmin_seconds: 0\nmatrix: {{kernel.m: {NUMBERS}}}",
    "`pytorch` on eight images": (
        f"kind: loader\ndataset: {{name: random, samples: 8, size: 8}}\nmatrix: {{batch_size: {NUMBERS}}}"
    ),
    "a step": (
        "kind: step\nmodel: {name: paradnn-fc, layers: 1, nodes: 32, inputs: 8, outputs: 8}\nmin_seconds: 0\n"
        f"matrix: {{batch_size: {NUMBERS}}}"
    ),
}


def run(text: str, folder: Path) -> benchlib.Results:
    (folder / "spec.yaml").write_text(text)
    results = benchlib.load(folder / "spec.yaml").run(tempfile.mkdtemp(dir=folder), quiet=True)
    assert results.ok, results.answer
    return results


def one_more_trial(text: str, folder: Path) -> float:
    """From the end of the first trial, which waits for the server, to the end of the last."""
    records = run(f"{text}\nrepeats: 1", folder).report.parents[1].glob("results/trials/*.json")
    ends = [datetime.fromisoformat(read_json(each)["finished"]) for each in records]
    return (max(ends) - min(ends)).total_seconds() / TRIALS


def bare_loop(call: bool) -> float:
    def nothing(values: object) -> object:
        return values

    started = time.perf_counter()
    for each in repeat(None, BATCHES):
        if call:
            nothing(each)
    return (time.perf_counter() - started) / BATCHES


def loops(folder: Path) -> None:
    text = "kind: loader\nloader: own.py:many\nbatch_size: 64\nshuffle: false\nrepeats: 3\n"
    text += "matrix: {loader.form: [tensor, pair, Batch with 64 ids]}"
    bare = median(bare_loop(call=False) for _ in range(5))
    for row in run(text, folder).summary.query("metric == 'samples_per_s'").to_dict("records"):
        print(f"the loop adds {1e6 * (64 / row['value'] - bare):.2f} µs to a batch that is a {row['loader.form']}")
    text = "kind: kernel\nkernel: {name: own.py:nothing, shapes: [[1]], flops: 1}\nrepeats: 3"
    (timed,) = run(text, folder).summary.query("metric == 'seconds_per_call'").value
    print(f"the loop adds {1e6 * (timed - median(bare_loop(call=True) for _ in range(5))):.2f} µs to a kernel's call")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "own.py").write_text(CODE)
        importing = {"import": ([sys.executable, "-c", "import torch, torchvision"], Path(scratch))}
        for title, spec in NEARLY_NOTHING.items():
            more, imported = one_more_trial(spec, Path(scratch)), in_turns(importing, 1)["import"].seconds
            print(f"{title}: {1000 * more:.0f} ms, 1/{imported / more:.0f} of {imported:.2f} s", flush=True)
        loops(Path(scratch))
