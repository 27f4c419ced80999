"""A round job's fork servers: one for each interpreter, environment and set of imports."""

import json
import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack

from benchlib.core.contracts import Failure
from benchlib.core.settings import digest
from benchlib.core.tasks import Task
from benchlib.run.processes import leftovers, process
from benchlib.run.processes.environment import environment

# Each holds some hundred MB.
_MOST_SERVERS = 6


class Server:
    """The other end is `forking.py`."""

    def __init__(self) -> None:
        self.pid, self._held = 0, ExitStack()

    def start(self, task: Task, command: list[str], timeout: float | None, spared: set[int]) -> None:
        self.scratch = self._held.enter_context(leftovers.scratch())
        folder, (self._line, theirs) = self.scratch.folder, socket.socketpair()
        self._answers = self._held.enter_context(self._held.enter_context(self._line).makefile("rb"))
        argv = process.worker_command(command[0], "serve", str(theirs.fileno()), str(folder), *command[1:])
        with (folder / "log").open("w+b") as log, process.supervised(timeout, spared, self.scratch) as supervision:
            with theirs:
                variables = environment(task, folder)
                ended = process.run(argv, task.folder, variables, (log, log), supervision, [theirs.fileno()])
            if ended.returncode or not (pid := self._answers.readline()):
                raise Failure("".join((folder / "log").read_text(errors="replace").splitlines()[-1:]) or "it ended")
            self.pid = int(pid)
            spared.add(self.pid)

    def fork(
        self, command: Sequence[str], variables: dict[str, str], outputs: process.Outputs, under: process.Supervision
    ) -> process.Finished:
        request = {"arguments": process.worker_arguments(command), "variables": variables, "group": under.group}
        started = time.perf_counter()
        self._line.sendall(json.dumps(request | {"outputs": [each.name for each in outputs]}).encode() + b"\n")
        status = self._answers.readline() or signal.SIGKILL  # the server itself has been killed
        return process.Finished(
            os.waitstatus_to_exitcode(int(status)), time.perf_counter() - started, under.expired.is_set()
        )

    @property
    def is_alive(self) -> bool:
        return not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def close(self) -> None:
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        self._held.close()


class Servers:
    def __init__(self) -> None:
        # The one used longest ago comes first.
        self._running: dict[str, Server] = {}
        self._refusals: dict[str, Failure] = {}

    @property
    def pids(self) -> set[int]:
        return {each.pid for each in self._running.values()}

    def of(self, task: Task, variables: dict[str, str], command: list[str], timeout: float | None) -> Server:
        """`command` is an interpreter and its imports. Raises Failure where they leave it unfit to fork."""
        if (key := digest([command, variables])) in self._refusals:
            raise self._refusals[key]
        if (server := self._running.pop(key, None)) and not server.is_alive:
            server.close()
            server = None
        if not server and len(self._running) >= _MOST_SERVERS:
            self._running.pop(next(iter(self._running))).close()
        self._running[key] = server or self._started(key, task, command, timeout)
        return self._running[key]

    def _started(self, key: str, task: Task, command: list[str], timeout: float | None) -> Server:
        server = Server()
        try:
            server.start(task, command, timeout, self.pids)
        except BaseException as obstacle:
            server.close()
            if isinstance(obstacle, Failure):
                self._refusals[key] = obstacle
            raise
        return server

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].close()
