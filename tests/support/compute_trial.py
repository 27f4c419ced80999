"""One step or kernel trial in a process of its own, without the workflow."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from statistics import fmean as mean

from project import CHECKOUT, SUPPORT

from benchlib.components import extras, registry
from benchlib.core.options import OWN_KERNEL
from benchlib.core.tasks import Outcome, Task


def settings_of(kind, **given):
    """With all defaults. Write `kernel.m` as `kernel__m`."""
    options = registry.kind(kind).options
    given = {name.replace("__", "."): value for name, value in given.items()}
    settings = {name: option.default for name, option in options.items()} | given
    for name, option in options.items():
        if option.family and settings[name]:
            is_builtin = settings[name] in registry.builtin(option.family)
            own = OWN_KERNEL if name == "kernel" else {}
            parts = registry.component(option.family, settings[name]).options if is_builtin else own
            settings = {f"{name}.{key}": each.default for key, each in parts.items()} | settings
    return registry.kind(kind).complete(settings, set(given), Path())


def measure(kind, threads=1, earlier=None, **given):
    """Code is looked for beside the tests."""
    task = Task(kind, settings_of(kind, **given), str(SUPPORT), earlier_metrics=earlier or {})
    python = extras.python_of(given.get("framework", "pytorch")) or sys.executable
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("task", "outcome", "imports")]
        files[0].write_text(json.dumps(asdict(task)))
        worker = [python, "-P", CHECKOUT / "benchlib/run/processes/worker.py", f"benchlib.kinds.{kind}.trial:measure"]
        variables = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        subprocess.run([*worker, *files], env=os.environ | variables | {"TMPDIR": folder}, check=True)
        return Outcome(**json.loads(files[1].read_text()))


def accounted(file, calls):
    """By the planted code's own account, the mean seconds of each run of so many calls. One such run was timed."""
    seconds = list(map(float, file.read_text().split()))
    return [mean(seconds[start : start + calls]) for start in range(len(seconds) - calls + 1)]
