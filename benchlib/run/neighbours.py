"""Noticing that a cluster has put several of a run's jobs on one node."""

import fcntl
import platform
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchlib.store.paths import Store

SHARED_NODE = (
    "another job of this run was on the same node meanwhile, and may have slowed it; "
    "let the profile ask for whole nodes, then measure again with `--fresh`"
)
_OWN_NAME = uuid.uuid4().hex
_ENDED: set[Path] = set()


@contextmanager
def present(store: Store) -> Iterator[None]:
    """The job holds the lock of a file in its node's folder, which the kernel frees even after a kill."""
    (folder := store.jobs_on(platform.node())).mkdir(parents=True, exist_ok=True)
    with (draft := folder / _OWN_NAME).open("w") as sign:
        fcntl.flock(sign, fcntl.LOCK_EX)
        draft.rename(draft.with_suffix(".job"))
        yield


def watch(store: Store) -> Callable[[], bool]:
    """Gives a test of whether another job has been here since now."""

    def others() -> set[Path]:
        return {sign for sign in store.jobs_on(platform.node()).glob("*.job") if sign.stem != _OWN_NAME} - _ENDED

    _ENDED.update(filter(_has_ended, others()))
    return lambda: bool(others())


def _has_ended(sign: Path) -> bool:
    try:
        with sign.open() as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
