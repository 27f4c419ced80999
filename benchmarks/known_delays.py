"""TTFT and TPOT as benchlib reports them, beside those of a server whose delays are known.

python benchmarks/known_delays.py

The truth is the server's own note of when it got each request and sent its first and last token, since a server
that sleeps wakes a little late. The aim is a difference within 2% or 1 ms, whichever is more, in every trial.
"""

import csv
import json
import runpy
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

SERVER = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/known_server.py"))
TTFT_MS, TPOT_MS, TOKENS, TRIALS = 200, 20, 48, 3


def compare(folder: Path, streams: int, tokens_per_chunk: int) -> None:
    requests, stamps = 4 * streams, folder / "stamps.jsonl"
    flags = ["--ttft-ms", TTFT_MS, "--tpot-ms", TPOT_MS, "--tokens-per-chunk", tokens_per_chunk, "--stamps", stamps]
    spec = {"kind": "serve", "server": SERVER["command"](*flags), "model": "known", "tokenizer": "tokenizer.json"}
    spec |= {"concurrency": streams, "requests": requests, "output_tokens": TOKENS, "repeats": TRIALS}
    (folder / "spec.yaml").write_text(json.dumps(spec))
    (folder / "tokenizer.json").write_text(SERVER["tokenizer_json"]())
    subprocess.run([sys.executable, "-m", "benchlib", "run", "spec.yaml"], cwd=folder, capture_output=True)
    trials = list(csv.DictReader((folder / "results/spec/trials.csv").read_text().splitlines()))
    noted = SERVER["stamps_in"](stamps)
    # Each trial begins with a request for one token, and then warms up.
    starts = [at + 1 + streams for at, each in enumerate(noted) if each["tokens"] == 1]
    for trial, start in zip(sorted(trials, key=lambda row: row["started"]), starts, strict=True):
        print(f"streams {streams}, tokens to a chunk {tokens_per_chunk}:", end=" ")
        if trial["status"] != "ok":
            print(f"{trial['status']}: {trial['reason']}")
            continue
        truths = SERVER["delays"](noted[start : start + requests], tokens_per_chunk)
        for name, truth in zip(("ttft_ms", "tpot_ms"), truths, strict=True):
            error = float(trial[name]) - truth
            verdict = "holds" if abs(error) <= max(0.02 * truth, 1) else "MISSES"
            print(f"{name} {truth:.2f} {error:+.2f} ({error / truth:+.2%}, {verdict});", end=" ")
        print(f"client's lag {float(trial['client_lag_ms']):.2f} ms")


if __name__ == "__main__":
    for case in product((1, 256), (1, 3)):
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch), *case)
