"""What-if answers against the same change, measured in the same rounds: `python -m benchmarks.predictions`."""

import sys
import tempfile
from pathlib import Path

import benchlib

CODE = """
import time
import torch

class SlowReads(torch.utils.data.Dataset):
    def __len__(self):
        return 384
    def __getitem__(self, index):
        time.sleep(0.008)
        return torch.zeros(3, 8, 8), index % 10

class Waiting(torch.nn.Sequential):
    '''It sleeps as if a device did the work, so that four ranks fit two cores.'''
    def __init__(self):
        super().__init__(torch.nn.Linear(512, 1024), torch.nn.Linear(1024, 10))
    def forward(self, inputs):
        time.sleep(0.2)
        return super().forward(inputs)
"""
LOADER = "kind: loader\nbatch_size: 16\nrepeats: 4\n"
READS = LOADER + "dataset: code_of_cases.py:SlowReads\n"
PHOTOS = LOADER + "dataset: {name: random, samples: 1536, size: 224}\nthreads: 1\n"
# By title: the spec, the axis, and the what-if that leads from each of its values to the next.
CASES = {
    "slow reads": (
        READS + "model: {name: emulated, samples_per_s: 600}\nmatrix: {workers: [0, 2, 4]}",
        "workers",
        ["2 workers", "4 workers"],
    ),
    "slow reads, 4 workers": (
        READS + "model: emulated\nworkers: 4\nmatrix: {model.samples_per_s: [300, 600]}",
        "model.samples_per_s",
        ["an accelerator twice as fast"],
    ),
    "JPEGs": (
        PHOTOS + "model: {name: emulated, samples_per_s: 5000}\nmatrix: {workers: [1, 2]}",
        "workers",
        ["2 workers"],
    ),
    "JPEGs, no workers": (
        PHOTOS + "model: emulated\nmatrix: {model.samples_per_s: [800, 1600]}",
        "model.samples_per_s",
        ["an accelerator twice as fast"],
    ),
    "JPEGs from a cold disk": (
        PHOTOS + "model: {name: emulated, samples_per_s: 5000}\nmatrix: {cache: [cold, warm]}",
        "cache",
        ["all the data fits in the cache"],
    ),
    "a step on 2 ranks": (
        "kind: step\nmodel: code_of_cases.py:Waiting\ninput_shape: [512]\nbatch_size: 8\nscaling: weak\nthreads: 1\n"
        "profile: true\nrepeats: 4\nmatrix: {ranks: [2, 4]}",
        "ranks",
        ["4 ranks, each with the same batch and hardware"],
    ),
}


def set_against_measurement(title: str, folder: Path) -> None:
    text, axis, changes = CASES[title]
    (folder / "case.yaml").write_text(f"{text}\ncompare: {{axis: {axis}}}")
    results = benchlib.load(folder / "case.yaml").run(folder, quiet=True)
    assert results.ok, results.answer
    rates = results.summary.query("metric == 'samples_per_s'").to_dict("records")
    predictions = results.tables["predictions"].set_index(["configuration", "what_if"]).predicted
    for before, after, change in zip(rates, rates[1:], changes, strict=False):
        predicted = predictions[before["configuration"], change]
        measured = f"{after['value']:,.0f} ({after['low']:,.0f} to {after['high']:,.0f})"
        cells = [f"{title}, {axis}={before[axis]}", change, f"{before['value']:,.0f}", f"{predicted:,.0f}", measured]
        print(f"| {' | '.join(cells)} | {predicted / after['value'] - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    print("| case | what if | before | predicted | measured | error |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "code_of_cases.py").write_text(CODE)
        for name in sys.argv[1:] or CASES:
            set_against_measurement(name, Path(scratch))
