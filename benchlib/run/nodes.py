"""A trial whose ranks lie on several nodes of a Slurm job.

The round job has srun start `python -m benchlib.run.nodes MEETING` on each node, which runs that node's part. Their
outcomes then become one.
"""

import os
import re
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn

from benchlib.components import registry
from benchlib.core.devices import PLACE_VARIABLE, Place
from benchlib.core.tasks import Outcome, Task
from benchlib.devices import machine
from benchlib.run.processes.launcher import execute
from benchlib.run.processes.leftovers import sweep_abandoned
from benchlib.run.processes.servers import Servers
from benchlib.run.telemetry import OVER_NODES
from benchlib.run.trial import run_here
from benchlib.store.files import Hashes
from benchlib.store.paths import Store
from benchlib.store.typed import read_order, read_typed, write_order, write_typed

_TASK_FILE = "task.json"
_ALIVE, _DONE = "alive", "done"
_SAID = re.compile(rf"(?P<node>\d+) (?P<word>{_ALIVE}|{_DONE}) (?P<host>\S+)\n")
_BEAT_SECONDS = 1
_SILENCE_SECONDS = 30
# After one node has failed, the others have this long to tell a better cause.
_GRACE_SECONDS = 5
_TIDYING_SECONDS = 5
_LOOK_SECONDS = 0.5
# The others describe the step that the round job itself runs in, which has one node.
_KEPT_VARIABLES = ("SLURM_JOB_ID", "SLURM_CONF", "SLURM_CLUSTER_NAME")
# How the backends of torch.distributed say that another rank has gone.
_LOST_PEER = re.compile(r"(reset|closed) by (remote )?peer|Broken pipe|remote process exit", re.IGNORECASE)


@dataclass
class Part:
    outcome: Outcome
    cards: list[dict[str, str]]
    machine: dict[str, Any]


def run_on_nodes(
    task: Task, name: str, store: Store, log_file: Path
) -> tuple[Outcome, list[dict[str, str]], dict[str, Any]]:
    """The trial's outcome, its cards, and its machine if all nodes told theirs."""
    meeting = (store.scratch / "nodes" / name).absolute()
    shutil.rmtree(meeting, ignore_errors=True)  # after a pause, a trial starts again under its name
    write_order(meeting / _TASK_FILE, task)
    log_file.parent.mkdir(exist_ok=True)
    with log_file.open("wb", buffering=0) as log:
        parts, fault = _attend(task.nodes, meeting, log)
        for node in range(task.nodes):
            with suppress(FileNotFoundError):
                log.write(f"\n=== node {node}\n".encode() + _part_log(meeting, node).read_bytes())
    shutil.rmtree(meeting, ignore_errors=True)
    ordered = [parts[node] for node in sorted(parts)]
    cards = [card for share in ordered for card in share.cards]
    # A lost node makes the others fail, so it is the cause.
    outcome = Outcome("error", fault) if fault else first_cause(ordered) or merged(ordered, task.kind)
    return outcome, cards, _merged_machine(ordered) if len(parts) == task.nodes else {}


def _attend(nodes: int, meeting: Path, log: IO[bytes]) -> tuple[dict[int, Part], str]:
    if "SLURM_JOB_ID" not in os.environ:
        return {}, "`nodes` needs a Slurm job, and this profile's executor started none"
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "SRUN_"))}
    variables |= {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    shape = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", *_cores()]
    argv = ["srun", "--overlap", "--kill-on-bad-exit=0", *shape, sys.executable, "-P", "-m", __name__, meeting]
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
        if not (said := _SAID.fullmatch(line.decode(errors="replace"))):  # a site's prolog may print too
            continue
        node = int(said["node"])
        hosts[node], heard = said["host"], heard | ({node: time.monotonic()} if node in heard else {})
        if said["word"] == _DONE:
            parts[node] = read_typed(_part_file(meeting, node), Part)
            failed = failed or (time.monotonic() if parts[node].outcome.status != "ok" else None)
            del heard[node]
    return parts, ""


def _has_more(lines: IO[bytes], seconds: float) -> bool:
    return bool(select.select([lines], [], [], seconds)[0])


def first_cause(parts: Sequence[Part]) -> Outcome | None:
    """The failure that the others follow from."""
    failed = [part for part in parts if part.outcome.status != "ok"]
    if not failed:
        return None
    cause = min(failed, key=lambda part: (bool(_LOST_PEER.search(part.outcome.reason)), part.outcome.status == "error"))
    is_local = len({part.outcome.reason for part in parts}) > 1 or not parts[1:]
    return replace(cause.outcome, reason=f"on {cause.machine['host']}: " * is_local + cause.outcome.reason)


def merged(parts: Sequence[Part], kind: str) -> Outcome:
    """The first node's outcome holds the result, and each has its own telemetry."""
    outcome, others = parts[0].outcome, [part.outcome for part in parts[1:]]
    power = "gpu_watts" if parts[0].cards else "cpu_watts"
    own_watts = outcome.metrics.get(power)
    for name, combine in OVER_NODES.items():
        if all(name in node.metrics for node in (outcome, *others)):
            outcome.metrics[name] = combine([node.metrics[name] for node in (outcome, *others)])
        elif outcome.metrics.pop(name, None) is not None:
            whys = (other.unmeasured.get(name, "it was not measured") for other in others if name not in other.metrics)
            outcome.unmeasured[name] = f"on another node {next(whys)}"
    if own_watts:
        _scale_energy(outcome, kind, power, own_watts)
    for part in parts[1:]:
        own = (text for text in part.outcome.warnings if text not in parts[0].outcome.warnings)
        outcome.warnings += [f"on {part.machine['host']}: {text}" for text in own]
        outcome.caveats += [text for text in part.outcome.caveats if text not in outcome.caveats]
        outcome.unsteady += [name for name in part.outcome.unsteady if name not in outcome.unsteady]
        outcome.imports, outcome.files = part.outcome.imports | outcome.imports, part.outcome.files | outcome.files
        outcome.used = part.outcome.used | outcome.used
        outcome.written += [name for name in part.outcome.written if name not in outcome.written]
    outcome.paused_seconds = max(node.paused_seconds for node in (outcome, *others))
    return outcome


def _scale_energy(outcome: Outcome, kind: str, power: str, own_watts: float) -> None:
    """So far it is the first node's power, times the time that a unit of work took."""
    for name in registry.kind(kind).energy:
        for figures in (metrics for metrics in (outcome.metrics, outcome.at_least) if name in metrics):
            figures[name] *= outcome.metrics.get(power, 0) / own_watts
        if power not in outcome.metrics and outcome.metrics.pop(name, None) is not None:
            outcome.unmeasured[name] = outcome.unmeasured[power]


def _merged_machine(parts: Sequence[Part]) -> dict[str, Any]:
    machines = [part.machine for part in parts]
    return machines[0] | {"host": "+".join(machine["host"] for machine in machines), "nodes": machines}


def main(meeting: Path) -> None:
    node, store = int(os.environ["SLURM_PROCID"]), Store()
    signal.signal(signal.SIGTERM, _unwind)
    for work in (partial(_beat, node), _end_with_input):
        threading.Thread(target=work, daemon=True).start()
    sweep_abandoned()
    task = read_order(meeting / _TASK_FILE, Task)
    task.variables[PLACE_VARIABLE] = Place(node, task.nodes, str(meeting)).text
    with closing(Servers()) as servers:
        run = partial(execute, log=_part_log(meeting, node), hashes=Hashes(store.hashes), servers=servers)
        outcome, cards = run_here(task, store, run)
    write_typed(_part_file(meeting, node), Part(outcome, cards, machine.describe() | {"host": _host()}))
    _say(node, _DONE)


def _host() -> str:
    return os.environ["SLURMD_NODENAME"]


def _say(node: int, word: str) -> None:
    os.write(sys.stdout.fileno(), f"{node} {word} {_host()}\n".encode())


def _beat(node: int) -> None:
    """Slurm takes minutes to notice that a node has died."""
    with suppress(BrokenPipeError):
        while True:
            _say(node, _ALIVE)
            time.sleep(_BEAT_SECONDS)


def _end_with_input() -> None:
    """The round job closes it to stop all nodes, and so does its death."""
    os.read(sys.stdin.fileno(), 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _unwind(number: int, _: object) -> NoReturn:
    """As an exception, the signal passes through the code that ends a trial's processes."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


def _part_file(meeting: Path, node: int) -> Path:
    return meeting / f"{node}.json"


def _part_log(meeting: Path, node: int) -> Path:
    return meeting / f"{node}.log"


if __name__ == "__main__":
    main(Path(sys.argv[1]))
