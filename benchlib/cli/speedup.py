"""benchlib speedup"""

import math
import multiprocessing
import os
import signal
import sys
import tempfile
from argparse import Namespace
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchlib.cli import main as command_line
from benchlib.core.contracts import Refusal
from benchlib.core.settings import literal
from benchlib.core.text import printable
from benchlib.devices.cpu.cgroups import usable_cores
from benchlib.spec.load import load_text
from benchlib.spec.writing import unsaved_text
from benchlib.speedup.answer import as_json
from benchlib.speedup.search import Search
from benchlib.speedup.stages import Stages
from benchlib.store.files import write_text
from benchlib.store.paths import Store

# A script that never steps must not run for an hour. Compiling may take long.
_TIMEOUT_SECONDS, _COMPILING_TIMEOUT_SECONDS = 600, 3600
# The search sets these for each of its stages.
_OWN_KEYS = (
    *("kind", "command", "matrix", "include", "exclude", "compare", "repeats", "tune", "metric", "revision"),
    *("changes", "trace", "trace_against", "turns", "timed_steps", "split_step"),
)


def main(arguments: Namespace) -> int:
    if not arguments.rest:
        raise Refusal("name the script after `--`, as in: benchlib speedup -- python train.py --batch-size 64")
    if not 0 < arguments.max_seconds < math.inf:
        raise Refusal(f"--max-seconds is {arguments.max_seconds:g}; give a number above zero")
    for assignment in arguments.set:
        if (key := assignment.partition("=")[0].partition(".")[0]) in _OWN_KEYS:
            raise Refusal(f"--set {key}: `benchlib speedup` chooses this itself; write a spec of `kind: script` for it")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # As torch counts them, which knows nothing of a container's quota.
    physical = min(psutil.cpu_count(logical=False) or sys.maxsize, len(os.sched_getaffinity(0)))
    asked = os.environ.get("OMP_NUM_THREADS", "")
    with tempfile.TemporaryDirectory() as name:
        folder, store = Path(name), Store(arguments.directory)
        shared = {
            "kind": "script",
            "command": list(map(literal, arguments.rest)),
            "threads": int(asked) if asked.isdecimal() and int(asked) else physical,
            "timeout": _COMPILING_TIMEOUT_SECONDS if arguments.compile else _TIMEOUT_SECONDS,
            # Compiled code is kept from trial to trial.
            "env": {"TORCHINDUCTOR_CACHE_DIR": str(folder / "compiled")},
        }
        (folder / "compiled").mkdir()
        stages = Stages(store, partial(_run, folder, arguments), shared)
        say = partial(print, file=sys.stderr, flush=True)
        search = Search(stages, folder, min(physical, usable_cores()), arguments.compile, arguments.max_seconds, say)
        if failure := search.survey_script().failure:
            arguments.error = f"The script cannot be measured: {failure.reason}"
            say(printable(arguments.error), f"Its log is {store.log(failure.name)}", sep="\n")
            return 1
        search.find_edits()
    answer = as_json(search)
    print("", *map(printable, answer["answer"].splitlines()), sep="\n")
    if arguments.answers is not None:
        arguments.answers.append(answer)
    return 0


def _run(folder: Path, arguments: Namespace, name: str, spec: dict[str, Any]) -> None:
    """In a process of its own, since a run takes a lock, handles signals and adopts orphans."""
    text, path = unsaved_text(spec), folder / f"{name}.yaml"
    try:
        load_text(text, path, arguments.set)
    except Refusal as refusal:  # the user has never seen this file
        raise Refusal(*(line.removeprefix(str(path)).lstrip(":0123456789 ") for line in refusal.args)) from None
    write_text(path, text)
    words = ["run", str(path), f"--directory={arguments.directory}", "--is-race", "--quiet", "--fresh"]

    def run() -> None:
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            sys.exit(command_line.main([*words, *(f"--set={assignment}" for assignment in arguments.set)]))

    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    try:
        process.join()
    finally:
        process.terminate()
        process.join()
    if process.exitcode not in (0, 1) or not Store(arguments.directory).job_log("all", "status").exists():
        raise Refusal("the measuring ended before its results, for the reason above")
