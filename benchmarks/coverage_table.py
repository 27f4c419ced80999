"""Run every loader on every sort of data and in every mode, and write docs/reference/coverage.md from what happened.

python benchmarks/coverage_table.py FOLDER [--sorts]

It needs all loaders, ffmpeg and SeaweedFS's `weed`. FOLDER keeps the trials between runs. With --sorts, only the
first table is made again.
"""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchlib.components import extras, registry
from benchlib.results.csv_files import read_csv
from benchlib.testing import samples

CHECKOUT = Path(__file__).parents[1]
sys.path.append(str(CHECKOUT / "tests"))
import seaweed  # noqa: E402
import shard_writers  # noqa: E402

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
MASKS = {"name": "table", "path": "masks/index.csv", "files": ["image", "mask"], "label": "class"}
SORTS = {
    "images": {"dataset": DATASETS["RANDOM"], "image_size": 28},
    "boxes": {"dataset": DATASETS["COCO"], "image_size": 28},
    "tokens": {"dataset": {"name": "tokens", "path": "train.bin", "dtype": "uint16", "sequence_length": 64}},
    "masks": {"dataset": MASKS, "image_size": 28, "transform": "train"},
    "audio": {"dataset": MASKS | {"path": "audio/index.csv", "files": ["audio"]}},
    "video": {"dataset": MASKS | {"path": "video/index.csv", "files": ["video"]}, "image_size": 28},
    "resuming": {"dataset": MASKS, "image_size": 28, "resume": True},
}
# Each dataset of existing shards, with the loader of its format and the function that writes it with that library.
SHARDS = {
    "webdataset": ("webdataset", "tars"),
    "parquet": ("datasets", "parquet"),
    "arrow": ("datasets", "arrow"),
    "mds": ("streaming", "mds"),
    "litdata": ("litdata", "litdata"),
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

These tables show what each loader has been seen to do. `python benchmarks/coverage_table.py FOLDER` writes them from
one checked trial for each combination, with about {SAMPLES - 1} samples and two workers on the CPU. A number refers to
a note below its table.

## By sort of data

- `images` are JPEGs with a class, and `boxes` are in COCO's layout.
- `tokens` come from a flat file of `uint16`.
- [`masks`, `audio` and `video`](../guides/files.md) are listed in a CSV file. The masks are PNGs, under
  a random crop and flip.
  ffmpeg wrote the audio as WAV, FLAC, MP3 and Ogg, and the video as H.264, VP8, Motion JPEG and MPEG-4.
- `resuming` [stops and goes on](../guides/loaders.md#resuming) in the middle of an epoch of images with masks.
- `in place` lists the [existing shards](../guides/existing-data.md) of images that the loader read where they lay,
  as its library's own writer had left them. Any other shards are converted for it.

"""
BY_MODE = """
## By mode

`local` reads from a cold disk, `S3` from a SeaweedFS server, and `filter` delivers only some classes. `ranks` trains a
small model under DistributedDataParallel on two ranks. A mode that did not pass is struck out.

The CIFAR-10 and COCO data are crops of photographs in those datasets' layouts. A loader sees only encoded images with
labels, so the results also hold for MNIST, Fashion-MNIST and folders of images.

"""


def write_data(folder: Path) -> None:
    samples.write_coco(folder / "coco", SAMPLES)
    rows = np.stack([np.asarray(each.resize((32, 32))).transpose(2, 0, 1).ravel() for each in samples.crops(SAMPLES)])
    (folder / "cifar").mkdir()
    labels = [number % 10 for number in range(SAMPLES)]
    (folder / "cifar" / "test_batch").write_bytes(pickle.dumps({"data": rows, "labels": labels}))
    for name in ("masks", "audio", "video"):
        getattr(samples, f"write_{name}")(folder / name, SAMPLES)
    np.random.default_rng(0).integers(0, 50_000, 64 * SAMPLES, np.uint16).tofile(folder / "train.bin")
    (folder / "model.py").write_text(MODEL)


def write_specs(folder: Path, loaders: tuple[str, ...], with_modes: bool) -> list[str]:
    every = {"matrix": {"loader": loaders}}
    specs = {sort: settings | every for sort, settings in SORTS.items()}
    for name, (loader, writer) in SHARDS.items():
        if not (folder / writer).exists():
            shard_writers.write(extras.python_of(loader), folder, writer)
        specs[f"{name} in place"] = {"dataset": {"name": name, "path": writer}, "loader": loader}
    for title, dataset in DATASETS.items():
        for mode, settings in MODES.items() if with_modes else ():
            specs[f"{title} {mode}"] = settings | {"dataset": dataset, "image_size": 28} | every
    shared = {"kind": "loader", "workers": 2, "batch_size": 8, "diagnose": False, "repeats": 1}
    for name, spec in specs.items():
        (folder / f"{name}.yaml").write_text(json.dumps(shared | spec))
    return [f"{name}.yaml" for name in specs]


def measure(folder: Path, specs: list[str]) -> None:
    (folder / "s3").mkdir(exist_ok=True)
    with seaweed.running(folder / "s3") as server:
        subprocess.run([sys.executable, "-m", "benchlib", "run", *specs], cwd=folder, env=server.environment())


class Table:
    def __init__(self, folder: Path) -> None:
        self._results, self._notes = folder / "results", dict[str, int]()

    def entry(self, spec: str, loader: str, passed: str, failed: str = "") -> str:
        rows = read_csv(self._results / spec / "trials.csv")
        (row,) = (each for each in rows if each.get("loader", loader) == loader)
        uneven = [kind for kind in ("padded", "dropped") if float(row.get(f"{kind}_samples") or 0)]
        note = row["reason"] or "".join(f"One sample is {kind} to even out the ranks, and counted" for kind in uneven)
        note = note.replace(f"{loader} offers", "It offers").replace("its saved", "Its saved")
        mark = f"<sup>{self._notes.setdefault(note, len(self._notes) + 1)}</sup>" if note else ""
        if row["status"] not in ("ok", "unsupported"):
            return f"**{row['status']}**{mark}"
        return (passed if row["status"] == "ok" else failed or f"~~{passed}~~") + mark

    def text(self, columns: list[str], rows: dict[str, list[str]]) -> str:
        lines = [f"| library | {' | '.join(columns)} |", "|---" * (1 + len(columns)) + "|"]
        lines += [f"| `{loader}` | {' | '.join(cells)} |" for loader, cells in rows.items()]
        return "\n".join([*lines, "", *(f"{number}. {note}." for note, number in self._notes.items())]) + "\n"


def by_sort(folder: Path, loaders: tuple[str, ...]) -> str:
    table, rows = Table(folder), {}
    for loader in loaders:
        own = (table.entry(f"{name} in place", loader, f"`{name}`") for name in SHARDS if SHARDS[name][0] == loader)
        rows[loader] = [*(table.entry(sort, loader, "yes", "no") for sort in SORTS), ", ".join(own)]
    return INTRODUCTION + table.text([*SORTS, "in place"], rows)


def by_mode(folder: Path, loaders: tuple[str, ...]) -> str:
    table = Table(folder)
    rows = {
        loader: [", ".join(table.entry(f"{title} {mode}", loader, mode) for mode in MODES) for title in DATASETS]
        for loader in loaders
    }
    if all(len(set(cells)) == 1 for cells in rows.values()):
        return BY_MODE + table.text([", ".join(DATASETS)], {loader: cells[:1] for loader, cells in rows.items()})
    return BY_MODE + table.text(list(DATASETS), rows)


if __name__ == "__main__":
    work, names = Path(sys.argv[1]).absolute(), registry.builtin("loaders")
    if not (work / "model.py").exists():
        write_data(work)
    page, with_modes = CHECKOUT / "docs/reference/coverage.md", "--sorts" not in sys.argv
    measure(work, write_specs(work, names, with_modes))
    modes = by_mode(work, names) if with_modes else "".join(page.read_text().partition(BY_MODE)[1:])
    page.write_text(by_sort(work, names) + modes)
