"""What srun starts on each node: `python -m benchlib.run.nodes.part MEETING`. It runs that node's part of a trial."""

import os
import re
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from benchlib.core.nodes import PLACE_VARIABLE, Place
from benchlib.core.tasks import Outcome, Task
from benchlib.devices import machine
from benchlib.run.processes.launcher import execute
from benchlib.run.processes.leftovers import sweep_abandoned
from benchlib.run.processes.servers import Servers
from benchlib.run.watched import run_here
from benchlib.store.hashes import Hashes
from benchlib.store.paths import Store
from benchlib.store.sealing import read_order
from benchlib.store.typed import write_typed

TASK_FILE = "task.json"
ALIVE, DONE = "alive", "done"
SAID = re.compile(rf"(?P<node>\d+) (?P<word>{ALIVE}|{DONE}) (?P<host>\S+)\n")
_BEAT_SECONDS = 1


@dataclass
class Part:
    outcome: Outcome
    cards: list[dict[str, str]]
    machine: dict[str, Any]


def part_file(meeting: Path, node: int) -> Path:
    return meeting / f"{node}.json"


def part_log(meeting: Path, node: int) -> Path:
    return meeting / f"{node}.log"


def main(meeting: Path) -> None:
    node, store = int(os.environ["SLURM_PROCID"]), Store()
    signal.signal(signal.SIGTERM, _unwind)
    for work in (partial(_beat, node), _end_with_input):
        threading.Thread(target=work, daemon=True).start()
    sweep_abandoned()
    task = read_order(meeting / TASK_FILE, Task)
    task.variables[PLACE_VARIABLE] = Place(node, task.nodes, str(meeting)).text
    with closing(Servers()) as servers:
        run = partial(execute, log=part_log(meeting, node), hashes=Hashes(store.hashes), servers=servers)
        outcome, cards = run_here(task, store, run)
    write_typed(part_file(meeting, node), Part(outcome, cards, machine.describe() | {"host": _host()}))
    _say(node, DONE)


def _host() -> str:
    return os.environ["SLURMD_NODENAME"]


def _say(node: int, word: str) -> None:
    os.write(sys.stdout.fileno(), f"{node} {word} {_host()}\n".encode())


def _beat(node: int) -> None:
    """Slurm takes minutes to notice that a node has died."""
    with suppress(BrokenPipeError):
        while True:
            _say(node, ALIVE)
            time.sleep(_BEAT_SECONDS)


def _end_with_input() -> None:
    """The round job closes it to stop all nodes, and so does its death."""
    os.read(sys.stdin.fileno(), 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _unwind(number: int, _: object) -> NoReturn:
    """As an exception, the signal passes through the code that ends a trial's processes."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
