"""What the Snakemake on a login node does for a cluster's executor."""

import atexit
import os
import signal
import sys
import time
import traceback
from typing import Any

from snakemake_interface_executor_plugins.settings import SharedFSUsage

from benchlib.core.contracts import Refusal
from benchlib.store.files import write_text
from benchlib.store.paths import Store
from benchlib.workflow import batch, lifetime
from benchlib.workflow.schedulers import SCHEDULERS, ask, why_stuck

_SHARED = {SharedFSUsage.INPUT_OUTPUT, SharedFSUsage.SOURCES, SharedFSUsage.SOFTWARE_DEPLOYMENT}
_LOOK_SECONDS, _FIRST_QUEUE_SECONDS, _LONGEST_QUEUE_SECONDS = 0.5, 5, 60


def remote_executor(workflow: Any) -> str | None:
    """Its name, if it can serve. Snakemake tells the workflow only later, after it has asked for a storage provider."""
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "args_to_api")
    plugin = next((frame.f_locals.get("executor_plugin") for frame in frames), None)
    if not (workflow.is_main_process and plugin and plugin.common_settings.non_local_exec):
        return None
    if plugin.common_settings.implies_no_shared_fs:
        cause, fix = f"the executor {plugin.name} has none", "use profiles/slurm or profiles/generic on a cluster"
    elif not set(workflow.storage_settings.shared_fs_usage) >= _SHARED:
        cause, fix = "`--shared-fs-usage` says that there is none", "leave that out, if the nodes do share one"
    else:
        return str(plugin.name)
    raise Refusal(f"the jobs need benchlib and this folder on a shared file system, and {cause}; {fix}")


def attend(executor: str, store: Store) -> None:
    """Ends the run as soon as the cluster turns out not to hold one of its jobs."""
    os.environ["BENCHLIB_PYTHON"] = sys.executable  # for the commands in profiles/generic
    root, pause, due = os.getcwd(), _FIRST_QUEUE_SECONDS, time.monotonic()

    def is_refused() -> bool:
        nonlocal pause, due
        if executor == "slurm" and time.monotonic() > due:
            _cancel_stuck(root, store)
            pause, due = min(pause + 1, _LONGEST_QUEUE_SECONDS), time.monotonic() + pause
        return store.refusal.exists()

    def tidy_up() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.chdir(root)  # Snakemake has left it
        batch.cancel_unfinished()
        if store.refusal.exists():
            print(store.refusal.read_text(), file=sys.stderr)

    if lifetime.STAGED in os.environ:  # `benchlib run` stops us with this signal, which a shell's `&` turns off
        signal.signal(signal.SIGINT, signal.default_int_handler)
    atexit.register(tidy_up)
    lifetime.signal_when(is_refused, _LOOK_SECONDS, signal.SIGINT)


def _cancel_stuck(root: str, store: Store) -> None:
    """Slurm's own executor would wait for these. It gives its jobs the comment rule_NAME."""
    _, queue = ask("squeue", "--me", "--noheader", "--states=PENDING", "--format=%i|%T %r|%k|%Z")
    jobs = (line.split("|", 3) for line in queue.splitlines() if line.endswith(f"|{root}"))
    for job_id, status, comment, _ in jobs:
        if comment.startswith(("rule_round", "rule_convert")) and (why := why_stuck(SCHEDULERS["slurm"], status)):
            ask("scancel", job_id)
            write_text(store.refusal, why)
