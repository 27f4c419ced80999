"""How often `bisect` and `history` are right about 64 commits, in real runs.

python -m benchmarks.history [RUNS [AT_ONCE]]    20 runs of each of three cases, ten at a time, by default

The measured program is a shell script that sleeps for 200 ms, and for 220 ms from the planted commit on. The metric is
its wall time, so the step is a little under 10%, and the only noise is the machine's own, to which the
runs beside it add. The spec has five repeats and the default tolerance. Each run has a new repository, a new results
folder, and a place for the step that follows from the run's number. Every run counts.

A bisection is right if its answer names the planted commit. A history is right if it marks that commit as slower and
marks no other, or marks nothing where there is no step.
"""

import contextlib
import io
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchlib.plan.planner import make_plan
from benchlib.report.answer import recommendation
from benchlib.report.findings import Findings
from benchlib.spec.commit_range import bisect_spec, history_spec
from benchlib.spec.model import Spec
from benchlib.store.paths import Store
from benchlib.store.typed import read_typed
from benchlib.workflow import jobs
from benchlib.workflow.graph import Graph
from benchlib.workflow.staging import write_orders

COMMITS = 64
CASES = ("bisect", "history with a step", "history with no step")
SPEC = "kind: command\ncommand: [sh, work.sh]\nrepeats: 5\n"


def _git(*words: str, text: str = "") -> str:
    return subprocess.run(["git", *words], input=text, text=True, capture_output=True, check=True).stdout


def _plant(step: int) -> list[str]:
    """Gives the commits, the oldest first. Each changes a comment in the script."""
    stream = ""
    for place in range(COMMITS):
        script = f"# version {place}\nexec sleep {0.22 if place >= step else 0.2}\n"
        stream += f"commit refs/heads/main\ncommitter A <a@example.org> {place} +0000\ndata <<.\nVersion {place}\n.\n"
        stream += f"M 644 inline work.sh\ndata {len(script)}\n{script}\n"
    _git("init", "--initial-branch=main")
    _git("fast-import", text=stream)
    _git("reset", "--hard")
    Path("spec.yaml").write_text(SPEC)
    return _git("rev-list", "--reverse", "main").split()


def _run_jobs(spec: Spec) -> Findings:
    """The jobs that Snakemake would start, in its order, without the seconds that it takes to start each."""
    store, stage = Store(), 0
    graph = write_orders(make_plan([spec], store), store)
    while True:
        for name in graph.rounds:
            jobs.measure_round(name)
        if not graph.tables[spec.name].is_waiting:
            break
        jobs.advance(str(stage := stage + 1))
        graph = read_typed(store.stage_graph(stage), Graph)
    jobs.table(spec.name)
    return Findings(store, spec.name)


def one_run(numbered: tuple[int, str]) -> tuple[str, bool, str]:
    number, case = numbered
    step = COMMITS if case == CASES[2] else random.Random(f"{case} {number}").randrange(1, COMMITS)
    started, path, seed = time.monotonic(), Path("spec.yaml"), [f"seed={number}"]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        commits = _plant(step)
        spec = bisect_spec(path, seed, commits[0], "main") if case == "bisect" else history_spec(path, seed, "main")
        findings = _run_jobs(spec)
    answer = " ".join(recommendation(findings))
    if case == "bisect":
        is_right = answer.startswith(f'The commit "{commits[step][:7]} ')
    else:
        rows = findings.extra_tables["history"]
        marked = [(row["commit"], row["verdict"]) for row in rows if row["verdict"] in ("slower", "faster")]
        is_right = marked == [(commit, "slower") for commit in commits[step : step + 1]]
    effort = f"{findings.trial_count} trials, {time.monotonic() - started:.0f} s, load {os.getloadavg()[0]:.1f}"
    return case, is_right, f"run {number}, step at {step if step < COMMITS else 'none'}, {effort}: {answer}"


if __name__ == "__main__":
    runs, at_once = (int(each) for each in [*sys.argv[1:], *("20", "10")[len(sys.argv) - 1 :]])
    right = Counter[str]()
    with multiprocessing.Pool(at_once, maxtasksperchild=1) as pool:
        for case, is_right, told in pool.imap_unordered(one_run, [(n, case) for n in range(runs) for case in CASES]):
            right[case] += is_right
            print(f"{'right' if is_right else 'WRONG'}: {case}, {told}", flush=True)
    for case in CASES:
        print(f"| {case} | {right[case]} of {runs} |")
