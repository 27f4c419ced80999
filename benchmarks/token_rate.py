"""benchlib's tokens/s beside a hand-written loop over the same library and files. The aim is a ratio within 3% of 1.

python benchmarks/token_rate.py [ROUNDS [CASE…]]

A real run converts the data and leaves its trial's order. That trial and the loop then run in forks of one process.
Without workers they take turns as in plain_loop.py. A worker would work on in the other's turn, so with one they
alternate in whole epochs. The loop delivers only tokens, and checks nothing.
"""

import importlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import plain_loop

from benchlib.components import registry
from benchlib.components.extras import python_of
from benchlib.core.stats import paired_ratio
from benchlib.core.tasks import Task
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


def by_hand(task: Task, pass_turn) -> float:
    make = {"memmap": memmap, "webdataset": webdataset}[task.settings["loader"]]
    loader = make(Path(task.data, "payload"), task.settings["workers"])
    tokens, started = 0, time.perf_counter()
    for batch in loader:
        tokens += batch.numel()
        pass_turn()
    seconds = time.perf_counter() - started
    assert tokens == task.settings["dataset.tokens"]
    return tokens / seconds


def ours(task: Task, pass_turn) -> float:
    return plain_loop.ours(task, pass_turn) * LENGTH


def alternate(case: str, rounds: int) -> None:
    (order,) = Path("results/.state/run/round").glob("*.json")
    task = Task(**read_json(order)[0]["task"])
    importlib.import_module("torch")
    registry.import_libraries(catalog.loader(task.settings["loader"]))
    if task.settings["workers"]:
        plain_loop.SHORTEST_TURN_SECONDS = math.inf
    rates = plain_loop.in_rounds([partial(ours, task), partial(by_hand, task)], rounds)
    ratio = "{:.3f} (95% interval {:.3f} to {:.3f})".format(*paired_ratio(*rates, 0.05))
    print(f"{case}: benchlib ÷ the loop: {ratio}, at {geometric_mean(rates[1]) / 1e6:.0f} million tokens/s")


def compare(case: str, rounds: str, folder: Path) -> None:
    loader, workers, blocks = CASES[case]
    dataset = {"name": "random-tokens", "tokens": blocks * LENGTH, "sequence_length": LENGTH}
    spec = {"kind": "loader", "dataset": dataset, "loader": loader, "workers": workers, "batch_size": BATCH_SIZE}
    (folder / "spec.yaml").write_text(json.dumps(spec | {"repeats": 1}))
    subprocess.run([sys.executable, "-m", "benchlib", "run", "spec.yaml"], cwd=folder, check=True, capture_output=True)
    here = Path(__file__).absolute()
    variables = plain_loop.STEADY_HEAP | {
        "PYTHONPATH": str(here.parents[1]),
        "TMPDIR": str(folder),
        "OMP_NUM_THREADS": "1",
    }
    command = [python_of(loader) or sys.executable, here, "--alternate", case, rounds]
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alternate"]:
        alternate(sys.argv[2], int(sys.argv[3]))
        sys.exit()
    for name in sys.argv[2:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, sys.argv[1] if sys.argv[1:] else "30", Path(scratch))
