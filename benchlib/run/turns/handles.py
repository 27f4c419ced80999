"""The round job's hold on one trial that takes turns."""

import json
import os
import select
import socket
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from pathlib import Path

from benchlib.core.turns import LONG_TURN_SECONDS, TurnCommand, TurnStatus
from benchlib.devices.cpu import usage
from benchlib.run.processes.freezing import Tree
from benchlib.run.telemetry.recorder import Recorder
from benchlib.run.turns.waits import only_computes

# A trial that dies closes its line at once, unless a child of it holds that open.
_LOOK_SECONDS = 0.25
# A program that waits keeps its turn, and is looked at this often.
_WAITING_SECONDS = 0.005


class TrialHandle:
    """For benchlib's own trials, which say when a turn is over."""

    def __init__(self, servers: Collection[int], meanwhile: Callable[["TrialHandle"], None]) -> None:
        self.tree, self._meanwhile = Tree(servers), meanwhile
        # Its last; None before the first, and once its process has ended.
        self.report: TurnStatus | None = None
        self.turns, self.resident_bytes = 0, 0
        # What it is told when its rivals have gone.
        self.last_command = TurnCommand.ALONE
        self._held = ExitStack()
        self._line: socket.socket | None = None

    def listen(self, path: Path) -> str:
        self._listener = self._held.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(path))
        self._listener.listen()
        return str(path)

    def close(self) -> None:
        self._held.close()

    def attend(self, recorder: Recorder | None, pid: int) -> None:
        """Let it get ready alone, and keep it frozen but for its turns until its rivals have finished."""
        self._recorder, self._pid = recorder, pid
        self.report = self._first_report()
        if self.report:
            self.resident_bytes = sum(usage.status_bytes(pid, "VmHWM") for pid in self.tree.pids())
            self._freeze()
            try:
                self._meanwhile(self)
            finally:
                self._thaw(self.last_command, is_last=True)

    def take_turn(self, word: TurnCommand) -> None:
        self._thaw(word)
        self.report, self.turns = self._next_report(), self.turns + 1
        self._freeze()

    def _first_report(self) -> TurnStatus | None:
        if not self._await(self._listener):
            return None
        self._line = self._held.enter_context(self._listener.accept()[0])
        return self._next_report()

    def _next_report(self) -> TurnStatus | None:
        """A report is sent in one piece, and nothing follows it before it is answered."""
        with suppress(OSError):
            if self._line and self._await(self._line) and (sent := self._line.recv(4096)):
                return TurnStatus(*json.loads(sent))
        return None

    def _await(self, line: socket.socket) -> bool:
        (poll := select.poll()).register(line, select.POLLIN)
        while not poll.poll(1000 * _LOOK_SECONDS):
            if usage.has_ended(self._pid):
                return False
        return True

    def _freeze(self) -> None:
        with self.tree.lock:
            self.tree.freeze()
            if self._recorder:
                self._recorder.begin_gap()

    def _thaw(self, word: TurnCommand, is_last: bool = False) -> None:
        with self.tree.lock:
            if not self.tree.is_frozen:  # a signal cut its turn short
                return
            if self._recorder:
                self._recorder.end_gap(is_last)
            self.tree.end_gap()
            if self._line:
                with suppress(OSError):  # it has died, which its launcher will report
                    self._line.sendall(json.dumps([word, self.tree.away]).encode() + b"\n")
            self.tree.thaw()


class ProgramHandle(TrialHandle):
    """For a command, which knows nothing of turns and is frozen wherever it has got to."""

    def __init__(
        self, servers: Collection[int], meanwhile: Callable[[TrialHandle], None], expected_seconds: float
    ) -> None:
        super().__init__(servers, meanwhile)
        self._expected, self._ended = expected_seconds, threading.Event()

    def _first_report(self) -> TurnStatus | None:
        self._started = self.tree.clock()
        threading.Thread(target=self._note_end, daemon=True).start()
        return self._next_report()

    def _note_end(self) -> None:
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
        self._ended.set()

    def _next_report(self) -> TurnStatus | None:
        rest = LONG_TURN_SECONDS
        while not self._ended.wait(rest):
            if only_computes([pid for pid in self.tree.pids() if pid != self.tree.guard]):
                return TurnStatus(min((self.tree.clock() - self._started) / self._expected, 0.99))
            rest = _WAITING_SECONDS
        return None
