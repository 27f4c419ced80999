"""benchlib's tokens/s beside a hand-written loop over the same library and files. The aim is a ratio within 3% of 1.

python benchmarks/token_rate.py [ROUNDS [CASE…]]

A real run converts the data and leaves its trial's order. In each round, that trial and the loop then run one epoch
each, in forks of one process and in alternating order. The loop delivers only tokens, and checks nothing.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from plain_loop import STEADY_HEAP

from benchlib.components import registry
from benchlib.components.environments import python_of
from benchlib.core.stats import paired_ratio
from benchlib.core.tasks import Task
from benchlib.kinds.loader.trial import measure
from benchlib.ml import catalog
from benchlib.store.files import read_json

LENGTH, BATCH_SIZE = 1024, 64
# Each with its loader, workers and blocks.
CASES = {
    "memmap": ("memmap", 0, 32768),
    "memmap-worker": ("memmap", 1, 16384),
    "webdataset": ("webdataset", 0, 3072),
}


def memmap(payload: Path, workers: int):
    import torch

    rows = np.asarray(np.memmap(payload / "data.bin", "uint16", "r")).reshape(-1, LENGTH)

    class Blocks:
        def __len__(self):
            return len(rows)

        def __getitems__(self, indices):
            return rows[indices].astype("int64")

    options = {"num_workers": workers, "persistent_workers": bool(workers)}
    return torch.utils.data.DataLoader(Blocks(), BATCH_SIZE, shuffle=True, collate_fn=torch.from_numpy, **options)


def webdataset(payload: Path, workers: int):
    import webdataset as wds
    from torch.utils.data import default_collate

    rows = wds.WebDataset(sorted(map(str, payload.glob("*.tar"))), shardshuffle=24).shuffle(1000)
    rows = rows.map(lambda row: np.frombuffer(row["data"], "uint16").astype("int64"))
    return wds.WebLoader(rows.batched(BATCH_SIZE, collation_fn=default_collate), batch_size=None, num_workers=workers)


def by_hand(task: Task) -> float:
    make = {"memmap": memmap, "webdataset": webdataset}[task.settings["loader"]]
    loader = make(Path(task.data, "payload"), task.settings["workers"])
    tokens, started = 0, time.perf_counter()
    for batch in loader:
        tokens += batch.numel()
    seconds = time.perf_counter() - started
    assert tokens == task.settings["dataset.tokens"]
    return tokens / seconds


def ours(task: Task) -> float:
    return measure(task).metrics["tokens_per_s"]


def in_a_fork(work) -> float:
    context = get_context("fork")
    near, far = context.Pipe()
    (process := context.Process(target=lambda: far.send(work()))).start()
    far.close()
    rate = near.recv()
    process.join()
    return rate


def alternate(case: str, rounds: int) -> None:
    (order,) = Path("results/.state/run/round").glob("*.json")
    task = Task(**read_json(order)[0]["task"])
    importlib.import_module("torch")
    registry.import_libraries(catalog.loader(task.settings["loader"]))
    rates = {ours: [], by_hand: []}
    for number in range(rounds):
        for side in list(rates)[:: -1 if number % 2 else 1]:
            rates[side].append(in_a_fork(partial(side, replace(task, seed=number))))
    ratio = "{:.3f} (95% interval {:.3f} to {:.3f})".format(*paired_ratio(*rates.values(), 0.05))
    print(f"{case}: benchlib ÷ the loop: {ratio}, at {geometric_mean(rates[by_hand]) / 1e6:.0f} million tokens/s")


def compare(case: str, rounds: str, folder: Path) -> None:
    loader, workers, blocks = CASES[case]
    dataset = {"name": "random-tokens", "tokens": blocks * LENGTH, "sequence_length": LENGTH}
    spec = {"kind": "loader", "dataset": dataset, "loader": loader, "workers": workers, "batch_size": BATCH_SIZE}
    (folder / "spec.yaml").write_text(json.dumps(spec | {"repeats": 1}))
    subprocess.run([sys.executable, "-m", "benchlib", "run", "spec.yaml"], cwd=folder, check=True, capture_output=True)
    here = Path(__file__).absolute()
    variables = STEADY_HEAP | {"PYTHONPATH": str(here.parents[1]), "TMPDIR": str(folder), "OMP_NUM_THREADS": "1"}
    command = [python_of(loader) or sys.executable, here, "--alternate", case, rounds]
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alternate"]:
        alternate(sys.argv[2], int(sys.argv[3]))
        sys.exit()
    for name in sys.argv[2:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, sys.argv[1] if sys.argv[1:] else "30", Path(scratch))
