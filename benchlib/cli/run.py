"""benchlib run"""

import os
import signal
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import benchlib
from benchlib.cli.common import specs_of
from benchlib.cli.plan import totals
from benchlib.cli.progress import follow
from benchlib.cli.summary import print_summary
from benchlib.plan.planner import make_plan
from benchlib.support.store import Store
from benchlib.workflow.staging import STAGED, lock, stage

_LOG_LINES_SHOWN = 30


def main(arguments: Namespace) -> int:
    specs, store = specs_of(arguments), Store(arguments.directory)
    held = lock(store)
    plan = make_plan(specs, store)
    stage(plan, store)
    print(totals(plan), flush=True)

    profile = Path(benchlib.WORKFLOW).parent / "profiles" / "default"
    command = [sys.executable, "-P", "-m", "snakemake", "--snakefile", benchlib.WORKFLOW, "--cores", "all"]
    command += ["--directory", str(store.root.absolute()), "--workflow-profile", str(profile), *arguments.snakemake]
    with store.snakemake_log.open("w") as log:
        environment = os.environ | {STAGED: "1"}
        snakemake = subprocess.Popen(command, stdout=log, stderr=log, env=environment, pass_fds=[held])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        follow(plan, store, snakemake)
    finally:
        # Snakemake would wait for the round to end. Killed, its jobs notice and end their trials at once.
        snakemake.kill()
        snakemake.wait()

    if not store.job_log("all", "status").exists():
        lines = store.snakemake_log.read_text(errors="replace").splitlines()
        if snakemake.returncode == 0:  # it was asked for something else, such as a dry run
            print(*lines, sep="\n")
            return 0
        print(*lines[-_LOG_LINES_SHOWN:], sep="\n", file=sys.stderr)
        print(f"Snakemake failed before the report; its whole log is {store.snakemake_log}", file=sys.stderr)
        return 2 if snakemake.returncode == 2 else 1
    print_summary(list(plan.entries), store)
    return 1 if snakemake.returncode else 0
