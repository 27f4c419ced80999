"""Starting a program from a tiny process, so that the peak memory which Linux reports for it is its own.

A process's peak includes that of the memory which it had before its `exec`. For our own child that is all of Python.
So a shell forks a stub and is killed. We adopt the stub, and on a word from us it becomes the program.
"""

import os
import re
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from benchlib.devices.cpu.usage import descendants

# Without the last word, a shell need not fork. With `&` in its place, the program would ignore Ctrl-C.
_SHELL = ["/bin/sh", "-c", '(echo >&0; read -r BENCHLIB_WORD && exec "$@" </dev/null); :', "sh"]
# A shell drops or resets any other variable, such as the functions that bash exports.
_SURVIVES_A_SHELL = re.compile(r"(?!(IFS|OPTIND|PPID|LINENO)$)[A-Za-z_]\w*", re.ASCII)


class Stub(NamedTuple):
    pid: int
    line: socket.socket

    def become_program(self) -> None:
        with suppress(OSError):  # it was killed, which its exit status will show
            self.line.sendall(b"\n")


@contextmanager
def waiting_stub(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    outputs: Sequence[IO[bytes]],
    group: int,
    enter: Callable[[], None] | None,
) -> Iterator[Stub | None]:
    """None if there can be none. A program that cannot start gets none, so that the error is the system's own."""
    kept = {name: value for name, value in env.items() if _SURVIVES_A_SHELL.fullmatch(name)}
    others = [f"{name}={value}" for name, value in env.items() if name not in kept]
    restorer = shutil.which("env", path=os.defpath)
    if not _can_start(argv[0], cwd, env) or (others and ("=" in argv[0] or not restorer)):
        yield None
        return
    words = [*_SHELL, *([str(restorer), "--", *others] if others else []), *argv]
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            shell = subprocess.Popen(
                words,
                cwd=cwd,
                env=kept,
                process_group=group,
                preexec_fn=enter,
                stdin=theirs.fileno(),
                stdout=outputs[0],
                stderr=outputs[1],
            )
        with shell:
            try:
                forked = descendants(shell.pid) if ours.recv(1) else []
            finally:
                shell.kill()
        yield Stub(forked[0], ours) if forked and _is_adopted(forked[0]) else None


def _can_start(program: str, cwd: Path, env: Mapping[str, str]) -> bool:
    path = os.pathsep.join(str(cwd / entry) for entry in os.get_exec_path(env))
    return not program.startswith("-") and bool(shutil.which(cwd / program if "/" in program else program, path=path))


def _is_adopted(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # some sandboxes let no process adopt another
        return False
    return True
