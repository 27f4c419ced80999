"""The round job's side of a trial on several nodes: starting its parts with srun, and waiting for them."""

import os
import select
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from benchlib.core.tasks import Outcome, Task
from benchlib.run.nodes import part
from benchlib.run.nodes.merging import first_cause, merged, merged_machine
from benchlib.run.nodes.part import Part
from benchlib.store.paths import Store
from benchlib.store.sealing import write_order
from benchlib.store.typed import read_typed

_SILENCE_SECONDS = 30
# After one node has failed, the others have this long to tell a better cause.
_GRACE_SECONDS = 5
_TIDYING_SECONDS = 5
_LOOK_SECONDS = 0.5
# The others describe the step that the round job itself runs in, which has one node.
_KEPT_VARIABLES = ("SLURM_JOB_ID", "SLURM_CONF", "SLURM_CLUSTER_NAME")


def run_on_nodes(
    task: Task, name: str, store: Store, log_file: Path
) -> tuple[Outcome, list[dict[str, str]], dict[str, Any]]:
    """The trial's outcome, its cards, and its machine if all nodes told theirs."""
    meeting = (store.scratch / "nodes" / name).absolute()
    shutil.rmtree(meeting, ignore_errors=True)  # after a pause, a trial starts again under its name
    write_order(meeting / part.TASK_FILE, task)
    log_file.parent.mkdir(exist_ok=True)
    with log_file.open("wb", buffering=0) as log:
        parts, fault = _attend(task.nodes, meeting, log)
        for node in range(task.nodes):
            with suppress(FileNotFoundError):
                log.write(f"\n=== node {node}\n".encode() + part.part_log(meeting, node).read_bytes())
    shutil.rmtree(meeting, ignore_errors=True)
    ordered = [parts[node] for node in sorted(parts)]
    cards = [card for share in ordered for card in share.cards]
    # A lost node makes the others fail, so it is the cause.
    outcome = Outcome("error", fault) if fault else first_cause(ordered) or merged(ordered, task.kind)
    return outcome, cards, merged_machine(ordered) if len(parts) == task.nodes else {}


def _attend(nodes: int, meeting: Path, log: IO[bytes]) -> tuple[dict[int, Part], str]:
    if "SLURM_JOB_ID" not in os.environ:
        return {}, "`nodes` needs a Slurm job, and this profile's executor started none"
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "SRUN_"))}
    variables |= {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    shape = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", *_cores()]
    argv = ["srun", "--overlap", "--kill-on-bad-exit=0", *shape, sys.executable, "-P", "-m", part.__name__, meeting]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "bufsize": 0}
    with subprocess.Popen(list(map(str, argv)), env=variables, **pipes) as srun:
        assert srun.stdin and srun.stdout
        try:
            return _listen(srun.stdout, nodes, meeting)
        finally:
            for stop in (srun.stdin.close, srun.terminate, srun.kill):
                stop()
                with suppress(subprocess.TimeoutExpired):
                    srun.wait(_TIDYING_SECONDS)


def _cores() -> list[str]:
    """Each part gets what a trial on one node gets."""
    asked = os.environ.get("SLURM_CPUS_PER_TASK")
    return [f"--cpus-per-task={asked}"] if asked else ["--whole"]


def _listen(lines: IO[bytes], nodes: int, meeting: Path) -> tuple[dict[int, Part], str]:
    """Until all nodes are done, or one has failed or fallen silent."""
    parts, hosts = dict[int, Part](), {node: f"number {node}" for node in range(nodes)}
    heard, failed = dict.fromkeys(range(nodes), time.monotonic()), None
    while heard:
        quietest = min(heard, key=heard.__getitem__)
        if time.monotonic() - heard[quietest] > _SILENCE_SECONDS and not _has_more(lines, 0):
            return parts, f"node {hosts[quietest]} gave no sign of life for {_SILENCE_SECONDS} s"
        if failed and heard[quietest] > failed + _GRACE_SECONDS:
            break
        if not _has_more(lines, _LOOK_SECONDS):
            continue
        if not (line := lines.readline()):
            return parts, f"node {hosts[quietest]} ended without a result; see the log"
        if not (said := part.SAID.fullmatch(line.decode(errors="replace"))):  # a site's prolog may print too
            continue
        node = int(said["node"])
        hosts[node], heard = said["host"], heard | ({node: time.monotonic()} if node in heard else {})
        if said["word"] == part.DONE:
            parts[node] = read_typed(part.part_file(meeting, node), Part)
            failed = failed or (time.monotonic() if parts[node].outcome.status != "ok" else None)
            del heard[node]
    return parts, ""


def _has_more(lines: IO[bytes], seconds: float) -> bool:
    return bool(select.select([lines], [], [], seconds)[0])
