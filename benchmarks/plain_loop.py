"""benchlib's samples/s beside a hand-written loop over the same files: `python benchmarks/plain_loop.py`."""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

from benchlib.core.stats import paired_ratio

ROUNDS = 8
SPEC = "kind: loader\ndataset: {name: random, samples: 2000}\nepochs: 2\n"
LOOP = """
import glob, time, numpy, torch
from PIL import Image

class Images:
    files = glob.glob("results/data/*/payload/*/*")
    def __len__(self):
        return len(self.files)
    def __getitem__(self, index):
        pixels = numpy.asarray(Image.open(self.files[index]).convert("RGB"))
        return torch.from_numpy(pixels.transpose(2, 0, 1).copy()), 0

loader = torch.utils.data.DataLoader(Images(), 64, shuffle=True)
started = time.perf_counter()
samples = sum(len(inputs) for _ in range(2) for inputs, _ in loader)
print(samples / (time.perf_counter() - started))
"""


def python(folder: Path, *arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder, plain = Path(name), []
        (folder / "spec.yaml").write_text(SPEC)
        for repeats in range(1, ROUNDS + 1):  # each run adds one trial, so the two alternate
            python(folder, "-m", "benchlib", "run", "spec.yaml", "--set", f"repeats={repeats}")
            plain.append(float(python(folder, "-c", LOOP)))
        with (folder / "results/spec/trials.csv").open() as stream:
            ours = [float(row["samples_per_s"]) for row in csv.DictReader(stream)]
    print("benchlib ÷ plain loop: {:.3f} (95% interval {:.3f} to {:.3f})".format(*paired_ratio(ours, plain, 0.05)))
