"""What reading existing tars in place costs: `python benchmarks/existing_shards.py rate` or `memory`.

rate: the `webdataset` loader, which recognises each row, against a hand-written pipeline over the same tars.
They take turns batch by batch, as in plain_loop.py. The aim is a ratio within 3% of 1.
memory: the largest process of the reading, and of a trial, at ten times the rows. The aim is at most 1.5 times.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import webdataset
from plain_loop import STEADY_HEAP, alternate

from benchlib.ml.datasets.random import Textures

ROWS_PER_SHARD = 500
ROUNDS = 16
BY_HAND = """
import glob, io, time, numpy, torch
import webdataset as wds
from PIL import Image

Image.preinit()

def prepare(row):
    return numpy.asarray(Image.open(io.BytesIO(row["jpg"]))).transpose(2, 0, 1).copy(), int(row["cls"])

rows = wds.WebDataset(sorted(glob.glob("shards/*.tar")), shardshuffle=100).shuffle(1000).map(prepare)
loader = wds.WebLoader(rows.batched(64, collation_fn=torch.utils.data.default_collate), batch_size=None)
"""


def start(folder: Path, rows: int, **spec: object) -> psutil.Popen:
    photos = [Textures(50, 224, 10)[index] for index in range(50)]
    (folder / "shards").mkdir()
    with webdataset.ShardWriter(f"{folder}/shards/%04d.tar", maxcount=ROWS_PER_SHARD, verbose=0) as writer:
        for number in range(rows):
            data, label = photos[number % len(photos)]
            # Bytes after a JPEG's end make each row differ, throughout the part that is looked at.
            writer.write({"__key__": str(number), "jpg": data + number.to_bytes(4) * 200, "cls": label})
    spec |= {"kind": "loader", "dataset": {"name": "webdataset", "path": "shards"}, "batch_size": 64}
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return psutil.Popen([sys.executable, "-m", "benchlib", "run", "spec.yaml"], cwd=folder, stdout=subprocess.DEVNULL)


def rate(folder: Path) -> None:
    if start(folder, 3000, loader="webdataset", repeats=1).wait():
        sys.exit("a trial failed")
    environment = os.environ | STEADY_HEAP | {"TMPDIR": str(folder), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, Path(__file__).absolute(), "--alternate"], cwd=folder, env=environment, check=True)


def peaks(folder: Path, rows: int) -> dict[str, int]:
    run, found = start(folder, rows, loader="webdataset", image_size=32, repeats=1, fork_server=False), {}
    while run.poll() is None:
        time.sleep(0.05)
        with contextlib.suppress(psutil.Error):
            for process in run.children(recursive=True):
                if len(words := process.cmdline()) > 3 and words[3].endswith((":read", ":measure")):
                    memory = process.memory_info()
                    found[words[3]] = max(found.get(words[3], 0), memory.rss - memory.shared)
    if run.returncode:
        sys.exit("a trial failed")
    return found


def memory(folder: Path) -> None:
    small, large = (peaks(Path(tempfile.mkdtemp(dir=folder)), rows) for rows in (3000, 30_000))
    for step in small:
        before, after = small[step] / 1e6, large[step] / 1e6
        print(f"{step}: {before:.0f} MB, then {after:.0f} MB: {after / before:.2f} times")


if __name__ == "__main__":
    if sys.argv[1] == "--alternate":
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # a virtual machine's cores differ in speed
        alternate("in place", BY_HAND, ROUNDS)
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        {"rate": rate, "memory": memory}[sys.argv[1]](Path(scratch))
