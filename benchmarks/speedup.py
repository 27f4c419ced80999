"""How right `benchlib speedup` is: `python -m benchmarks.speedup [--runs N] [CASE…] [--script 'python main.py']`.

- clock: the step time of `kind: script` against the script's own clock, in the same runs and in a plain one.
- hand: the printed edits are made in the script's text, and the gain by its own clock is set against the interval.
- transform, optimizer, threads: a planted cause. It counts as mended if an advised edit is of the cause's sort.
- tuned: a script with nothing to mend. It counts if no edit is advised.
- stream, seed: workers would repeat an iterable dataset, or share a seed. It counts if workers are refused.
- script: the time that the whole answer takes for the command of `--script`, in the current folder.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

from benchlib.core import stats
from benchlib.core.tasks import TIMED

SCRIPT = """\
import os, sys, time
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

case = sys.argv[1]
if case == "threads":
    torch.set_num_threads(8 * os.cpu_count())
torch.manual_seed(0)
shapes = {"optimizer": (16, 60, 16), "tuned": (512, 4, 512), "clock": (512, 4, 512)}
width, depth, size = shapes.get(case, (128, 4, 256))
rows = torch.randn(200_000 if width < 512 else 8192, width)


class Rows(Dataset):
    def __len__(self):
        return len(rows)

    def __getitem__(self, index):
        time.sleep(0.001)
        return rows[index] + np.random.random()


class Stream(IterableDataset):
    def __iter__(self):
        return map(Rows().__getitem__, range(len(rows)))


def seed_alike(_):
    np.random.seed(0)


model = nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.LayerNorm(width))))
if case == "optimizer":
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
else:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
if case in ("transform", "stream", "seed"):
    data, prepare = Stream() if case == "stream" else Rows(), seed_alike if case == "seed" else None
    batches = DataLoader(data, 16, worker_init_fn=prepare)
else:
    batches = (rows[step % 16 * size :][:size] for step in range(10**6))
for step, batch in enumerate(batches):
    if "--stamped" in sys.argv:
        print("step at", time.perf_counter(), flush=True)
    if step == 10:
        started = time.perf_counter()
    if "--timed" in sys.argv and step > 30 and time.perf_counter() - started > 2:
        print((time.perf_counter() - started) / (step - 10))
        break
    optimizer.zero_grad()
    (model(batch) - batch.roll(1, 1)).square().mean().backward()
    optimizer.step()
"""
MENDS = {"transform": "workers", "optimizer": "fused", "threads": "threads"}
CASES = ["clock", "hand", *MENDS, "tuned", "stream", "seed"]
PAIRS = 5
# A tuned script is started with the allocator's settings too.
KEEPING_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "2000000000", "MALLOC_MMAP_MAX_": "0"}


def call(folder: Path, *words: str, **variables: str) -> str:
    done = subprocess.run(words, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def speedup(folder: Path, command: list[str], **variables: str) -> dict:
    with tempfile.TemporaryDirectory() as results:
        words = [sys.executable, "-m", "benchlib", "speedup", "--json", "-d", results, "--", *command]
        return json.loads(call(folder, *words, **variables))["speedup"]


def advised(answer: dict) -> list[dict]:
    return [change for change in answer["changes"] if change["fate"] == "advised"]


def own_clock(folder: Path, script: str, case: str, **variables: str) -> float:
    return float(call(folder, sys.executable, script, case, "--timed", **variables))


def edited(text: str, edits: list[dict]) -> tuple[str, dict[str, str]]:
    """The script and the command's variables, after doing just what each edit says at its line."""
    lines, variables = text.splitlines(), {}
    for edit in edits:
        action, place = edit["action"], (edit["line"] or 0) - 1
        if found := re.match(r"put `(.*)` before", action):
            variables |= dict(word.split("=") for word in found[1].split())
        elif found := re.match(r"pass (\S+) to this", action):
            lines[place] = f"{lines[place].removesuffix(')')}, {found[1]})"
        elif found := re.match(r"make this (.*)", action):
            lines[place] = re.sub(r"\S.*", found[1], lines[place])
        elif found := re.match(r"add `(.*)` after", action):
            lines[place] += f"; {found[1]}"
        else:
            sys.exit(f"this benchmark cannot make the edit: {action}")
    return "\n".join(lines), variables


def clock(folder: Path) -> tuple[bool, str]:
    """A plain run shows what the hooks cost. It shares one core with the trials, so the host's speed cancels."""
    command, output = [sys.executable, "train.py", "clock", "--stamped"], folder / "plain.log"
    spec = {"kind": "script", "command": command, "repeats": 1, "min_seconds": 2, "split_step": False}
    (folder / "spec.yaml").write_text(json.dumps(spec))
    pinned = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    ours, inside, plain = [], [], []
    with ExitStack() as running:
        stream, variables = running.enter_context(output.open("w")), os.environ | {"OMP_NUM_THREADS": "1"}
        process = subprocess.Popen([*pinned, *command], cwd=folder, env=variables, stdout=stream)
        running.callback(running.enter_context(process).kill)
        for _ in range(PAIRS):
            printed = call(folder, *pinned, sys.executable, "-m", "benchlib", "run", "spec.yaml", "--fresh", "--json")
            ours.append(json.loads(printed)["specs"][0]["values"][0]["value"])
            log = max(folder.glob("results/trials/*.log"), key=os.path.getmtime)
            ((start, end),) = json.loads(log.with_suffix(".json").read_text())["series"][TIMED]
            last = stamps(log)[-1]  # a trial ends with its timed steps
            for steps, file in ((inside, log), (plain, output)):
                within = [moment for moment in stamps(file) if last - (end - start) <= moment <= last]
                steps.append((within[-1] - within[0]) / (len(within) - 1))
    ratios = [stats.paired_ratio(ours, theirs, stats.ALPHA) for theirs in (inside, plain)]
    said = "ours ÷ its own, in the same runs {} and in a plain one {}"
    figures = ("{:.3f} ({:.3f} to {:.3f})".format(*ratio) for ratio in ratios)
    return all(abs(ratio.value - 1) <= 0.03 for ratio in ratios), said.format(*figures)


def stamps(output: Path) -> list[float]:
    return list(map(float, re.findall(r"^step at (\S+)\n", output.read_text(), re.MULTILINE)))


def hand(folder: Path, case: str) -> tuple[bool, str]:
    answer = speedup(folder, [sys.executable, "train.py", case])
    if not (advice := answer["together"] or next(iter(advised(answer)), None)):
        return False, f"{case}: no advice"
    text, variables = edited(SCRIPT, advice["edits"])
    (folder / "edited.py").write_text(text)
    ratios = [
        own_clock(folder, "edited.py", case, **variables) / own_clock(folder, "train.py", case) for _ in range(PAIRS)
    ]
    ratio, promised = geometric_mean(ratios), f"{advice['ratio']:.3f} ({advice['low']:.3f} to {advice['high']:.3f})"
    return advice["low"] <= ratio <= advice["high"], f"{advice['change']}: {ratio:.3f} by hand, promised {promised}"


def once(case: str, run: int, folder: Path, script: str) -> tuple[bool, str]:
    if case == "clock":
        return clock(folder)
    if case == "hand":
        return hand(folder, ("optimizer", "transform")[run % 2])
    if case == "script":
        started, answer = time.perf_counter(), speedup(Path(), shlex.split(script))
        return time.perf_counter() - started < 300, "\n" + answer["answer"]
    answer = speedup(folder, [sys.executable, "train.py", case], **KEEPING_MEMORY if case == "tuned" else {})
    advice = " ".join(change["change"] for change in advised(answer))
    fates = "; ".join(f"{change['change']}: {change['fate']}" for change in answer["changes"])
    if case in MENDS:
        return MENDS[case] in advice, fates
    is_refused = any(change["fate"] == "refused" for change in answer["changes"]) and "workers" not in advice
    return not advice if case == "tuned" else is_refused, fates


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of {', '.join(CASES)}")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--script", default="")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    for case in [*arguments.cases, *["script"] * bool(arguments.script)] or CASES:
        hits = 0
        for run in range(arguments.runs):
            with tempfile.TemporaryDirectory() as name:
                Path(name, "train.py").write_text(SCRIPT)
                started = time.perf_counter()
                is_hit, found = once(case, run, Path(name), arguments.script)
            hits += is_hit
            print(f"{case}, run {run + 1}: {is_hit}, in {time.perf_counter() - started:.0f} s; {found}", flush=True)
        print(f"{case}: {hits} of {arguments.runs}", flush=True)


if __name__ == "__main__":
    main()
