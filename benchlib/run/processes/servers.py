"""A round job's fork servers: one for each interpreter, environment and set of imports."""

import json
import os
import signal
import socket
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import SubprocessError
from typing import Any

from benchlib.core.contracts import Failure
from benchlib.core.settings import digest
from benchlib.core.tasks import Task
from benchlib.devices.cpu.cgroups import usable_cores
from benchlib.run.processes import leftovers, process
from benchlib.run.processes.environment import environment, shared_part
from benchlib.run.processes.freezing import Tree
from benchlib.run.processes.isolation import harness_folders, isolated

# Each holds some hundred MB.
_MOST_SERVERS = 6


class Server:
    """The other end is `forking.py`."""

    def __init__(self, key: str) -> None:
        self.key, self.pid, self.is_in_use, self._held = key, 0, False, ExitStack()
        self.scratch = self._held.enter_context(leftovers.scratch())
        self._log = self.scratch.folder / "log"

    def start(self, task: Task, under: process.Supervision) -> None:
        folder = self.scratch.folder
        # Its forks share this view.
        self.view = self._held.enter_context(isolated(task, folder, is_for_forks=True))
        under = under._replace(enter=self.view.enter)
        self._line, theirs = socket.socketpair()
        self._answers = self._held.enter_context(self._held.enter_context(self._line).makefile("rb"))
        argv = process.worker_command(task, "serve", str(theirs.fileno()), str(folder), *task.preload)
        with theirs, self._log.open("wb") as log:
            variables = environment(task, folder)
            self._importer = process.start(argv, task.folder, variables, (log, log), under, [theirs.fileno()])

    def await_imports(self) -> None:
        if not self._importer.wait():
            self.pid = int(self._answers.readline() or 0)

    @property
    def last_words(self) -> str:
        return "".join(self._log.read_text(errors="replace").splitlines()[-1:]) or "it ended"

    def fork(
        self,
        command: Sequence[str],
        variables: dict[str, str],
        outputs: process.Outputs,
        under: process.Supervision,
        view: Sequence[str] = (),
    ) -> process.Finished:
        """`view` are the links of a view that is the fork's own."""
        request = {"arguments": process.worker_arguments(command), "variables": variables, "group": under.group}
        started, was_in_use, self.is_in_use = under.tree.clock(), self.is_in_use, True
        status = None
        try:
            if pid := self._ask(request | {"outputs": [output.name for output in outputs], "view": view}):
                under.attend(pid)
                status = self._ask({"wait for": pid})
        finally:
            self.is_in_use = was_in_use
        code = -signal.SIGKILL if status is None else os.waitstatus_to_exitcode(status)
        return process.Finished(code, under.tree.clock() - started, under.expired.is_set())

    def _ask(self, request: dict[str, Any]) -> int | None:
        """None if the server itself has been killed."""
        with suppress(OSError, ValueError):
            self._line.sendall(json.dumps(request).encode() + b"\n")
            return int(self._answers.readline())
        return None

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
        # Those that no repeat has used yet.
        self._spare: list[Server] = []
        self._refusals: dict[str, str] = {}
        # Always the same object, since a trial that takes turns outlives the start of its rivals' servers.
        self.pids: set[int] = set()

    def renew(self, tasks: Iterable[Task], repeats_left: int = 1) -> None:
        """Begin a repeat with interpreters of its own, so that hash seeds and addresses vary between repeats.

        Nothing is timed now, so servers can import side by side, also for the next of `repeats_left`, which counts
        this repeat too. Whatever goes wrong, `of` meets it again.
        """
        self._close(list(self._running.values()))
        wanted: dict[str, Task] = {}
        with suppress(Failure, OSError, ValueError, SubprocessError):
            with leftovers.scratch() as scratch:
                for task in (task for task in tasks if task.forks and not task.unsupported):
                    wanted.setdefault(_key(task, environment(task, scratch.folder), scratch.folder), task)
            self._close([server for server in self._spare if server.key not in wanted])
            had = {*self._refusals, *(server.key for server in self._spare)}
            missing = [(key, task) for key, task in wanted.items() if key not in had]
            copies = max(min(usable_cores() // max(len(missing), 1), repeats_left), 1)
            if len(starting := (copies * missing)[: _MOST_SERVERS - len(self._spare)]) > 1:
                self._start(starting)

    def of(self, task: Task, variables: dict[str, str], scratch: Path) -> Server:
        """Raises Failure where the task's imports leave a process unfit to fork."""
        key = _key(task, variables, scratch)
        servers = [*self._running.values(), *self._spare]
        self._close([server for server in servers if server.key == key and not server.is_alive])
        if key not in {*self._running, *self._refusals, *(server.key for server in self._spare)}:
            idle = [server for server in [*self._running.values(), *self._spare] if not server.is_in_use]
            self._close(idle[: max(len(self.pids) + 1 - _MOST_SERVERS, 0)])
            self._refusals |= self._start([(key, task)])
        if key in self._refusals:
            raise Failure(self._refusals[key])
        if not (server := self._running.pop(key, None)):
            self._spare.remove(server := next(spare for spare in self._spare if spare.key == key))
        self._running[key] = server
        return server

    def _start(self, tasks: list[tuple[str, Task]]) -> dict[str, str]:
        """Adds spare servers, and gives the last words of those that did not start."""
        timeouts, tree = [task.settings["timeout"] for _, task in tasks], Tree(self.pids)
        timeout, servers = max(timeouts) if all(timeouts) else None, [Server(key) for key, _ in tasks]
        try:
            with process.supervised(timeout, tree, *(server.scratch for server in servers)) as supervision:
                for server, (_, task) in zip(servers, tasks, strict=True):
                    server.start(task, supervision)
                for server in servers:
                    server.await_imports()
                    if server.pid:
                        self.pids.add(server.pid)
                        self._spare.append(server)
            return {server.key: server.last_words for server in servers if not server.pid}
        finally:
            for server in servers:
                if server not in self._spare:
                    server.close()

    def _close(self, servers: list[Server]) -> None:
        self._running = {key: server for key, server in self._running.items() if server not in servers}
        self._spare = [server for server in self._spare if server not in servers]
        for server in servers:
            self.pids.remove(server.pid)
            server.close()

    def close(self) -> None:
        self._close([*self._running.values(), *self._spare])


def _key(task: Task, variables: dict[str, str], scratch: Path) -> str:
    command, folders = process.worker_command(task, *task.preload), list(map(str, harness_folders(task)))
    return digest([command, shared_part(variables, scratch), folders])
