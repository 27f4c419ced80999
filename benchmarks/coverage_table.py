"""Run every loader in every mode on the landscape study's datasets, and write docs/coverage.md from what happened.

python benchmarks/coverage_table.py FOLDER

It needs all loaders and SeaweedFS's `weed`. FOLDER keeps the trials between runs.
"""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchlib.components import registry
from benchlib.results.sheets import read_sheet
from benchlib.testing import photos

CHECKOUT = Path(__file__).parents[1]
sys.path.append(str(CHECKOUT / "tests"))
import seaweed  # noqa: E402

SAMPLES = 101
DATASETS = {
    "RANDOM": {"name": "random", "samples": SAMPLES, "size": 64},
    "CIFAR-10": {"name": "cifar10", "path": "cifar", "split": "test"},
    "COCO": {"name": "coco", "path": "coco"},
}
MODES = {
    "local": {"cache": "cold"},
    "S3": {"data_dir": f"s3://{seaweed.BUCKET}/coverage"},
    "filter": {"filter": ["1", "3"]},
    "ranks": {"ranks": 2, "model": "model.py:Tiny"},
}
MODEL = """
import torch

class Tiny(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 10)

    def forward(self, images, boxes=None):
        outputs = super().forward(torch.stack(list(images)).mean((2, 3)))
        return outputs if boxes is None else {"loss": outputs.square().mean()}
"""
INTRODUCTION = f"""# Coverage

This table shows which loader works in which mode, and with which dataset. It is written by
`python benchmarks/coverage_table.py FOLDER`, which runs one checked trial for each combination, with {SAMPLES} samples
and two workers on the CPU. There are four modes:

- `local` reads from a cold disk.
- `S3` reads from a SeaweedFS server.
- `filter` delivers only some of the classes.
- `ranks` trains a small model under DistributedDataParallel on two ranks.

The CIFAR-10 and COCO data here are crops of photographs, stored in those datasets' layouts. A loader sees any dataset
only as encoded images with labels. The column for CIFAR-10 therefore also holds for MNIST and Fashion-MNIST, and the
column for RANDOM also holds for folders of images.

Each cell lists the modes that passed. A mode that did not pass is struck out, and a number refers to a note below.

"""


def write_data(folder: Path) -> None:
    photos.write_coco(folder / "coco", SAMPLES)
    rows = np.stack([np.asarray(each.resize((32, 32))).transpose(2, 0, 1).ravel() for each in photos.crops(SAMPLES)])
    (folder / "cifar").mkdir()
    labels = [number % 10 for number in range(SAMPLES)]
    (folder / "cifar" / "test_batch").write_bytes(pickle.dumps({"data": rows, "labels": labels}))
    (folder / "model.py").write_text(MODEL)


def measure(folder: Path, loaders: tuple[str, ...]) -> None:
    shared = {"kind": "loader", "workers": 2, "batch_size": 8, "image_size": 28, "diagnose": False, "repeats": 1}
    for title, dataset in DATASETS.items():
        for mode, settings in MODES.items():
            spec = shared | settings | {"dataset": dataset, "matrix": {"loader": loaders}}
            (folder / f"{title} {mode}.yaml").write_text(json.dumps(spec))
    (folder / "s3").mkdir(exist_ok=True)
    with seaweed.running(folder / "s3") as server:
        subprocess.run([sys.executable, "-m", "benchlib", "run", "."], cwd=folder, env=server.environment())


def page(folder: Path, loaders: tuple[str, ...]) -> str:
    notes: dict[str, int] = {}

    def entry(loader: str, title: str, mode: str) -> str:
        rows = read_sheet(folder / "results" / f"{title} {mode}" / "trials.csv")
        (row,) = (each for each in rows if each["loader"] == loader)
        uneven = [kind for kind in ("padded", "dropped") if float(row.get(f"{kind}_samples") or 0)]
        note = row["reason"] or "".join(f"One sample is {kind} to even out the ranks, and counted" for kind in uneven)
        mark = f"<sup>{notes.setdefault(note, len(notes) + 1)}</sup>" if note else ""
        return f"{mode}{mark}" if row["status"] == "ok" else f"~~{mode}~~{mark}"

    lines = [f"| library | {' | '.join(DATASETS)} |", "|---" * (1 + len(DATASETS)) + "|"]
    for loader in loaders:
        cells = (", ".join(entry(loader, title, mode) for mode in MODES) for title in DATASETS)
        lines.append(f"| `{loader}` | {' | '.join(cells)} |")
    return INTRODUCTION + "\n".join([*lines, "", *(f"{number}. {note}." for note, number in notes.items())]) + "\n"


if __name__ == "__main__":
    work = Path(sys.argv[1]).absolute()
    if not (work / "model.py").exists():
        write_data(work)
    measure(work, registry.builtin("loaders"))
    (CHECKOUT / "docs" / "coverage.md").write_text(page(work, registry.builtin("loaders")))
