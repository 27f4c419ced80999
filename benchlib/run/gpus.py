"""Finding a trial's GPUs, and keeping benchlib's other runs off them."""

import errno
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache

from benchlib.core import placeholders
from benchlib.core.devices import first_gpu
from benchlib.core.tasks import Outcome, Task
from benchlib.devices.nvidia.driver import DriverError, Gpu, visible_gpus
from benchlib.devices.nvidia.nvml import Card
from benchlib.run.progress import announce
from benchlib.store.paths import Store

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_RETRY_SECONDS = 0.2


def gpus_of(task: Task) -> tuple[list[Gpu], Outcome | None]:
    """With the outcome of a trial that cannot have them."""
    if task.device == "cpu" or task.unsupported:
        return [], None
    try:
        seen = _visible(tuple(placeholders.environment(task.settings).items()))
    except DriverError as error:
        return [], Outcome("error", str(error))
    first = first_gpu(task.device)
    if first + task.ranks > len(seen):
        wanted = f"{task.ranks} GPUs from cuda:{first} on" if task.ranks > 1 else f"the GPU cuda:{first}"
        return [], Outcome("unsupported", f"this needs {wanted}, and CUDA sees {len(seen) or 'none'}")
    # Nothing says how many of them a command will use.
    return seen if task.kind == "command" and task.device == "cuda" else seen[first : first + task.ranks], None


@cache
def _visible(variables: tuple[tuple[str, str], ...]) -> list[Gpu]:
    return visible_gpus(os.environ | dict(variables))


def steered(task: Task, cards: Sequence[Card]) -> Task:
    """A command that is not told its `{target}` would take the first GPU, so it is shown only the chosen one."""
    if task.kind != "command" or ":" not in task.device or "target" in placeholders.names_in(task.settings):
        return task
    return replace(task, settings=task.settings | {f"env.{_VISIBLE}": cards[0].identifier}) if cards else task


@contextmanager
def held(gpus: Sequence[Gpu], store: Store) -> Iterator[None]:
    """The lock is a name in the kernel's table of sockets: all users share it, and a kill leaves no file."""
    with ExitStack() as locks:
        for gpu in sorted(gpus):
            lock, waited = locks.enter_context(socket.socket(socket.AF_UNIX)), False
            while not _bound(lock, f"\0benchlib-gpu-{gpu.uuid}"):
                if not waited:
                    announce(store, {"doing": f"waiting for {gpu.name}, which another benchlib run is using"})
                waited = True
                time.sleep(_RETRY_SECONDS)
        yield


def _bound(lock: socket.socket, name: str) -> bool:
    try:
        lock.bind(name)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
