"""One run to a folder, and no job that outlives its run."""

import fcntl
import os
import signal
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from benchlib.core.contracts import Refusal
from benchlib.core.threads import keep_shell_threads
from benchlib.store.files import is_out_of_room, read_cache, write_json
from benchlib.store.paths import Store
from benchlib.store.secrets import hand_over

# A process is told its starter's id, since asking for its parent comes too late if that has died already.
_STARTER = "BENCHLIB_STARTER"
# Reaches a cluster's jobs with the rest of the environment.
_RUN = "BENCHLIB_RUN"
# Set for Snakemake by `benchlib run`, which locks the folder and stages the plan itself.
STAGED = "BENCHLIB_STAGED"
_LOOK_SECONDS, _SHARED_DISK_LOOK_SECONDS = 0.25, 2
# The Snakemake of a killed run holds the lock until it has noticed.
_PATIENCE_SECONDS = 2


def lock(store: Store) -> int:
    """Claim a working folder for as long as the returned descriptor is open. The kernel frees it after a kill."""
    try:
        store.state.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(store.state / "lock", os.O_CREAT | os.O_RDWR, 0o666)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not _locked(descriptor):
            if time.monotonic() > deadline:
                raise Refusal(
                    f"{store.root.absolute()}: another run is using this folder; wait, or use another with -d"
                )
            time.sleep(_LOOK_SECONDS)
    except OSError as error:
        if is_out_of_room(error):
            raise
        raise Refusal(f"{store.results}: cannot write here: {error.strerror}; choose another folder with -d") from None
    return descriptor


def _locked(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def begin_run(store: Store, secrets: Iterable[str]) -> None:
    """Jobs that an earlier run left on a cluster see this, and end."""
    hand_over(secrets)
    keep_shell_threads()
    os.environ[_RUN] = uuid.uuid4().hex
    write_json(store.run_name, os.environ[_RUN])


def is_superseded(store: Store) -> bool:
    current = read_cache(store.run_name)
    return bool(current) and os.environ.get(_RUN, current) != current


def release(snakemake: "subprocess.Popen[bytes]") -> None:
    """Say that the plan is staged."""
    assert snakemake.stdin
    with suppress(BrokenPipeError), snakemake.stdin as pipe:  # it may have refused its arguments
        pipe.write(b".")


def await_release() -> None:
    if not os.read(0, 1):
        raise Refusal("the run that started Snakemake has ended")


def become_starter() -> None:
    os.environ[_STARTER] = str(os.getpid())


def end_with_starter(how: signal.Signals) -> None:
    starter = int(os.environ.get(_STARTER) or os.getppid())

    def has_gone() -> bool:
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(starter).status() == psutil.STATUS_ZOMBIE
        return True

    signal_when(has_gone, _LOOK_SECONDS, how)


def end_with_run(store: Store) -> None:
    signal_when(lambda: is_superseded(store), _SHARED_DISK_LOOK_SECONDS, signal.SIGTERM)


def signal_when(condition: Callable[[], bool], pause: float, how: signal.Signals) -> None:
    def watch() -> None:
        while not condition():
            time.sleep(pause)
        # Sent to the process, it might reach another thread, and leave the main one waiting.
        signal.pthread_kill(threading.main_thread().ident or 0, how)

    threading.Thread(target=watch, daemon=True).start()
