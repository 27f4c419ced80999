"""The server's process, from its start to the end of its last child."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import IO

from benchlib.components import command_line
from benchlib.core.clock import time
from benchlib.core.contracts import Failure
from benchlib.core.settings import environment, names_in
from benchlib.core.tasks import Task
from benchlib.core.text import plain_text
from benchlib.devices.cpu.usage import descendants
from benchlib.kinds.serve import PORT
from benchlib.measure.launch import ending

_LOOPBACK = "127.0.0.1"
_TIDYING_SECONDS = 5
_KEPT_LOG_BYTES = 1 << 19
_LISTENING = "0A"


class Server:
    def __init__(self, task: Task, log: IO[bytes]) -> None:
        with socket.create_server((_LOOPBACK, 0)) as probe:
            self._port = probe.getsockname()[1]
        self.url, self._log = f"http://{_LOOPBACK}:{self._port}", log
        settings = task.settings | {PORT: self._port}
        if "target" not in names_in(settings):  # then the runner shows it only the chosen card
            settings["target"] = settings["target"].partition(":")[0]
        # A list that stands for several words may hold the port too.
        words = command_line.filled(settings["server"], settings, task.folder)
        argv = [word.replace(f"{{{PORT}}}", str(self._port)) for word in words]
        told = {name: value for name, value in environment(settings).items() if str(self._port) in value}
        self.started = time.perf_counter()
        try:
            self._process = subprocess.Popen(
                argv, cwd=task.folder, env=os.environ | told, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        except OSError as error:
            raise Failure(f"cannot start {argv[0]}: {error.strerror}") from None

    def check_alive(self, after_seconds: float = 0) -> None:
        with suppress(subprocess.TimeoutExpired):
            code = self._process.wait(after_seconds)
            raise Failure(f"the server ended early: {ending(code) if code else 'exited with status 0'}")

    def is_exposed(self) -> bool:
        tables = (table.read_text() for table in Path("/proc/net").glob("tcp*"))
        return any(listens_beyond_loopback(table, self._port) for table in tables)

    def log_end(self) -> str:
        """Whole lines, since half a secret would not be recognised."""
        skipped = max(os.fstat(self._log.fileno()).st_size - _KEPT_LOG_BYTES, 0)
        # The server shares the file's position, so that must not move.
        text = os.pread(self._log.fileno(), _KEPT_LOG_BYTES, skipped).decode(errors="replace")
        return plain_text(text.partition("\n")[2] if skipped else text)

    def end(self) -> None:
        """It is asked first, since only it can end what is no child of its own, such as a container."""
        family = descendants(self._process.pid) if self._process.poll() is None else []
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_TIDYING_SECONDS)
        self._process.kill()
        self._process.wait()
        for pid in family:  # the runner finds those that have left the family
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)


@contextmanager
def running(task: Task) -> Iterator[Server]:
    with tempfile.TemporaryFile() as log:
        server = Server(task, log)
        try:
            yield server
        finally:
            server.end()


def listens_beyond_loopback(table: str, port: int) -> bool:
    """The kernel's table of sockets writes an address as words of 32 bits, in the machine's byte order."""
    for _, local, _, state, *_ in map(str.split, table.splitlines()[1:]):
        digits, _, its_port = local.partition(":")
        if state == _LISTENING and int(its_port, 16) == port:
            words = (int(digits[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(digits), 8))
            address = ip_address(b"".join(words))
            if not (getattr(address, "ipv4_mapped", None) or address).is_loopback:
                return True
    return False
