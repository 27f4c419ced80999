"""Runs in a retired tool's own Python, and carries out step.py's orders."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np


def serve(tool: str, folder: Path) -> None:
    job, weights = json.loads((folder / "job.json").read_text()), dict(np.load(folder / "weights.npz"))
    inputs, targets = np.load(folder / "batches.npz").values()
    port = importlib.import_module(f"in_{tool}").Port(job, weights, folder)
    batches = [port.place(*batch) for batch in zip(inputs, targets)]
    for order in map(str.split, sys.stdin):
        if order[0] == "step":
            port.step(batches[int(order[1])])
        elif order[0] == "result":
            np.savez(folder / "result.npz", **port.result())
        else:
            np.savez(folder / "weights.npz", **port.weights())
        print("\ndone", flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
