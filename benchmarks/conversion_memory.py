"""Each format's peak memory at ten times the samples: `python benchmarks/conversion_memory.py [LOADER…]`."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchlib.components import registry

SAMPLES = (5_000, 50_000)
# Photographs of 16 kB, cheap to make: 800 MB at the larger size.
DATASET = """
from benchlib.ml.datasets.random import Random

class Repeated:
    def __init__(self, samples):
        made = Random().open({"samples": 50, "size": 224, "classes": 10}, None)
        self.samples, self.items = samples, [made[index] for index in range(50)]
    def __len__(self):
        return self.samples
    def __getitem__(self, index):
        return self.items[index % 50]
"""


def peaks(loaders: list[str], samples: int, folder: Path) -> Counter[str]:
    """Private memory of the largest process that reads the dataset, or writes each format."""
    spec = {
        "kind": "loader",
        "dataset": {"name": "data.py:Repeated", "samples": samples},
        "matrix": {"loader": loaders},
    }
    (folder / "data.py").write_text(DATASET)
    (folder / "spec.yaml").write_text(json.dumps(spec))
    command = [sys.executable, "-m", "benchlib", "run", "spec.yaml", "--", "--until", "convert"]
    run, found = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), Counter()
    while run.poll() is None:
        time.sleep(0.02)
        with contextlib.suppress(psutil.Error, OSError):
            for process in run.children(recursive=True):
                if len(words := process.cmdline()) > 4 and words[3].startswith("benchlib.ml.conversion"):
                    step = "reading" if "reading" in words[3] else json.loads(Path(words[4]).read_text())["format"]
                    memory = process.memory_info()
                    found[step] = max(found[step], memory.rss - memory.shared)
    if len(list(folder.glob("results/data/*/facts.json"))) != len(found) - 1:
        sys.exit(f"a conversion failed: {[log.read_text()[-300:] for log in folder.glob('results/data/*.log')]}")
    return found


if __name__ == "__main__":
    results = []
    for count in SAMPLES:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(peaks(sys.argv[1:] or list(registry.builtin("loaders")), count, Path(scratch)))
    for name, (small, large) in ((name, [each[name] / 1e6 for each in results]) for name in results[0]):
        print(f"{name}: {small:.0f} MB, then {large:.0f} MB: {large / small:.2f} times")
