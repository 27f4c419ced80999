"""One trial on this machine, with its cards, its data and the sampling beside it."""

import errno
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from benchlib import devices
from benchlib.components import registry
from benchlib.core import settings
from benchlib.core.contracts import Failure
from benchlib.core.devices import first_gpu
from benchlib.core.tasks import Launcher, Outcome, Task
from benchlib.devices.probe import Card
from benchlib.run.telemetry import Recorder, add_disturbances, add_figures
from benchlib.store.paths import Store
from benchlib.store.records import announce

# Set to `off` under a spec's `env`, it lets a trial run with no sampling beside it.
TELEMETRY_SWITCH = "BENCHLIB_TELEMETRY"
_RETRY_SECONDS = 0.2


def gpus_of(task: Task) -> tuple[list[Card], Outcome | None]:
    """Its cards, or else the outcome of a trial that cannot have them."""
    if task.device == "cpu" or task.unsupported:
        return [], None
    device, first = devices.of(task.device), first_gpu(task.device)
    try:
        seen = device.find(settings.environment(task.settings))
    except Failure as error:
        return [], Outcome("error", str(error))
    if first + task.ranks > len(seen):
        wanted = (
            f"{task.ranks} GPUs from {device.name}:{first} on" if task.ranks > 1 else f"the GPU {device.name}:{first}"
        )
        return [], Outcome("unsupported", f"this needs {wanted}, and {device.name.upper()} sees {len(seen) or 'none'}")
    # Nothing says how many of them the user's own program will use.
    takes_all = registry.kind(task.kind).runs_program and task.device == device.name
    return seen if takes_all else seen[first : first + task.ranks], None


def steered(task: Task, cards: Sequence[Card]) -> Task:
    """A command that is not told its `{target}` would take the first GPU, so it is shown only the chosen one."""
    is_told = not registry.kind(task.kind).runs_program or "target" in settings.names_in(task.settings)
    if is_told or not (cards and ":" in task.device):
        return task
    variables = devices.of(task.device).showing_only(cards[0])
    return replace(task, settings=task.settings | {f"env.{name}": value for name, value in variables.items()})


@contextmanager
def held(gpus: Sequence[Card], store: Store) -> Iterator[None]:
    """The lock is a name in the kernel's table of sockets: all users share it, and a kill leaves no file."""
    with ExitStack() as locks:
        for _, gpu in sorted({gpu.uuid: gpu for gpu in gpus}.items()):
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


def run_here(task: Task, store: Store, run: Callable[..., Outcome]) -> tuple[Outcome, list[dict[str, str]]]:
    """Also gives the cards that it had."""
    cards, obstacle = gpus_of(task)
    if obstacle := Outcome("error", task.broken) if task.broken else obstacle:
        outcome = run(task, work=lambda *_: obstacle)
    else:
        outcome = _watched(steered(task, cards), cards, store, run)
    return outcome, [{"name": card.name, "uuid": card.identifier} for card in cards]


def _watched(task: Task, cards: list[Card], store: Store, run: Callable[..., Outcome]) -> Outcome:
    is_off = settings.environment(task.settings).get(TELEMETRY_SWITCH, "").lower() in ("off", "0", "false")
    recorder = None if is_off else Recorder(cards)
    work: Callable[[Task, Launcher], Outcome] = registry.kind(task.kind).run
    if task.data or task.held_out:
        from benchlib.run.conversion import on_its_data  # other trials need not wait for `ml` to load

        task, work = on_its_data(task, store)
    outcome = run(task, work=work, recorder=recorder)
    if recorder and recorder.totals:
        if outcome.status == "ok":
            add_figures(recorder, task.kind, outcome)
        add_disturbances(recorder, task, outcome)
    return outcome
