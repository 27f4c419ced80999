"""benchlib's samples/s beside a hand-written loop over the same library and files.

python benchmarks/plain_loop.py [ROUNDS [LOADER…]]
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

from benchlib.core.stats import paired_ratio
from benchlib.support.environments import python_of

SPEC = "kind: loader\ndataset: {name: random, samples: 2000, size: 256}\nepochs: 2\nloader: "
START = """
import glob, io, time, numpy, torch
from PIL import Image

def pixels(file):
    return numpy.asarray(Image.open(file).resize((224, 224), Image.BILINEAR)).transpose(2, 0, 1).copy()

files = glob.glob("results/data/*/payload/*/*")
"""
LOADERS = {
    "pytorch": """
class Images:
    def __len__(self):
        return len(files)
    def __getitem__(self, index):
        return pixels(files[index]), 0

loader = torch.utils.data.DataLoader(Images(), 64, shuffle=True)
""",
    "webdataset": """
import webdataset as wds

samples = wds.WebDataset(glob.glob("results/data/*/payload/*.tar"), shardshuffle=24).shuffle(1000)
samples = samples.map(lambda sample: (pixels(io.BytesIO(sample["data"])), int(sample["cls"])))
loader = wds.WebLoader(samples.batched(64, collation_fn=torch.utils.data.default_collate), batch_size=None)
""",
    "torchdata": """
from torchdata import nodes

node = nodes.Batcher(nodes.SamplerWrapper(torch.utils.data.RandomSampler(files)), 64, drop_last=False)
node = nodes.Mapper(node, lambda indices: torch.utils.data.default_collate([(pixels(files[i]), 0) for i in indices]))
loader = nodes.Loader(node)
""",
}
END = """
started = time.perf_counter()
samples = sum(len(inputs) for _ in range(2) for inputs, _ in loader)
print(samples / (time.perf_counter() - started))
"""


def call(folder: Path, *command: str) -> str:
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def compare(loader: str, rounds: int, folder: Path) -> None:
    (folder / "spec.yaml").write_text(SPEC + loader)
    plain = []
    for repeats in range(1, rounds + 1):  # each run adds one trial, so the two alternate
        call(folder, sys.executable, "-m", "benchlib", "run", "spec.yaml", "--set", f"repeats={repeats}")
        plain.append(float(call(folder, python_of(loader) or sys.executable, "-c", START + LOADERS[loader] + END)))
    with (folder / "results/spec/trials.csv").open() as stream:
        ours = [float(row["samples_per_s"]) for row in csv.DictReader(stream)]
    ratio = "{:.3f} (95% interval {:.3f} to {:.3f})".format(*paired_ratio(ours, plain, 0.05))
    print(f"{loader}: benchlib ÷ plain loop: {ratio}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[2:] or LOADERS:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, int(sys.argv[1]) if sys.argv[1:] else 20, Path(scratch))
