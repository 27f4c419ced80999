"""The latency that benchlib reports for a model that sleeps, beside the time that it is told to sleep.

python benchmarks/known_latency.py
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

SLEEP_MS = 20
# At half of its capacity, a server with a fixed service time queues for half of that time on average.
SPEC = f"""
kind: inference
dataset: {{name: random, samples: 100, size: 32}}
model: {{name: emulated, seconds_per_batch: {SLEEP_MS / 1000}}}
rate: {500 / SLEEP_MS}
matrix: {{scenario: [sequential, SingleStream, Server]}}
repeats: 3
"""
EXPECTED_MS = {"sequential": SLEEP_MS, "SingleStream": SLEEP_MS, "Server": 1.5 * SLEEP_MS}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "spec.yaml").write_text(SPEC)
        command = [sys.executable, "-m", "benchlib", "run", "spec.yaml"]
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        for row in csv.DictReader(Path(scratch, "results/spec/summary.csv").read_text().splitlines()):
            if row["metric"] == "latency_mean_ms":
                ratios = (float(row[name]) / EXPECTED_MS[row["scenario"]] for name in ("value", "low", "high"))
                print("{}: measured ÷ expected: {:.3f} ({:.3f} to {:.3f})".format(row["scenario"], *ratios))
