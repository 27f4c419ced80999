"""Peak memory at ten times the corpus, which should be at most 1.5 times.

python benchmarks/token_memory.py [text|tokens…]

Each step's figure is the private memory of its largest process. Pages that are mapped from a file do not count, since
the kernel can drop them. The smaller corpora are 4 MB of JSON Lines, and a file of 10 million tokens.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from token_corpus import DOCUMENTS, json_lines, write_tokenizer

STEPS = {":read": "reading", ":write": "writing", ":measure": "the trial"}


def text(folder: Path, times: int) -> dict[str, str]:
    write_tokenizer(folder / "tokenizer")
    lines = json_lines(DOCUMENTS)
    (folder / "corpus.jsonl").write_text(lines * (times * 4_000_000 // len(lines)))
    return {"name": "text", "path": "corpus.jsonl", "tokenizer": "tokenizer"}


def tokens(folder: Path, times: int) -> dict[str, str]:
    np.random.default_rng(0).integers(50257, size=times * 10_000_000, dtype="uint16").tofile(folder / "train.bin")
    return {"name": "tokens", "path": "train.bin", "dtype": "uint16"}


def peaks(write, times: int, folder: Path) -> Counter[str]:
    spec = {"kind": "loader", "dataset": write(folder, times), "loader": "memmap", "repeats": 1, "fork_server": False}
    (folder / "spec.yaml").write_text(json.dumps(spec))
    run = psutil.Popen([sys.executable, "-m", "benchlib", "run", "spec.yaml"], cwd=folder, stdout=subprocess.DEVNULL)
    found = Counter()
    while run.poll() is None:
        time.sleep(0.02)
        with contextlib.suppress(psutil.Error):
            for process in run.children(recursive=True):
                words, memory = process.cmdline(), process.memory_info()
                for step in (step for end, step in STEPS.items() if words[3:] and words[3].endswith(end)):
                    found[step] = max(found[step], memory.rss - memory.shared)
    if run.returncode or len(found) < len(STEPS):
        sys.exit(f"the run failed, or a step went unseen: {dict(found)}")
    return found


if __name__ == "__main__":
    writers = {"text": text, "tokens": tokens}
    for name in sys.argv[1:] or writers:
        with tempfile.TemporaryDirectory() as scratch:
            small, large = (peaks(writers[name], times, Path(tempfile.mkdtemp(dir=scratch))) for times in (1, 10))
        for step in STEPS.values():
            before, after = small[step] / 1e6, large[step] / 1e6
            print(f"{name}, {step}: {before:.0f} MB, then {after:.0f} MB: {after / before:.2f} times", flush=True)
