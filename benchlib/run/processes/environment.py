"""The variables that a task's process starts with."""

import os
import shlex
from pathlib import Path
from urllib.parse import urlsplit

from benchlib import devices
from benchlib.components.interpreters import PYTHON_NAMES, command_path, python_path, worker_python
from benchlib.core import settings
from benchlib.core.tasks import Task
from benchlib.core.threads import THREAD_VARIABLES
from benchlib.devices.cpu.cgroups import usable_cores
from benchlib.run.processes.leftovers import TAG
from benchlib.store.files import user_cache
from benchlib.store.git import LOCATING_VARIABLES

_TEMPORARY_VARIABLES = ("TMPDIR", "TMP", "TEMP", "TEMPDIR")
_CACHE_VARIABLES = ["XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR"]
_CACHE_VARIABLES += (name for device in devices.known().values() for name in device.cache_variables)
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}


def environment(task: Task, scratch: Path) -> dict[str, str]:
    """Fresh folders go under `scratch`, so that no trial inherits another's temporary files or compiled code."""
    private = scratch / "tmp"
    private.mkdir(exist_ok=True)
    # Downloaded weights are inputs, not caches: they stay where they are.
    variables = {"HF_HOME": str(user_cache() / "huggingface"), "TORCH_HOME": str(user_cache() / "torch")}
    variables |= {name: value for name, value in os.environ.items() if not name.startswith("BENCHLIB_")}
    if task.commit:
        variables = {name: value for name, value in variables.items() if name not in LOCATING_VARIABLES}
    variables |= _NO_TELEMETRY
    threads = task.settings["threads"] or max(usable_cores() // task.ranks, 1)
    variables = settings.without(variables, *THREAD_VARIABLES)  # these are Snakemake's
    variables |= dict.fromkeys(THREAD_VARIABLES, str(threads)) if task.own_threads is None else task.own_threads
    variables |= dict.fromkeys(_TEMPORARY_VARIABLES, str(private))
    variables |= {name: str(private / name.lower()) for name in _CACHE_VARIABLES}
    variables["PWD"] = task.spec_folder
    variables |= {name: value.replace("{private}", str(private)) for name, value in task.variables.items()}
    if task.smoke:
        variables["BENCHLIB_SMOKE"] = "1"
    variables |= settings.environment(task.settings)
    if task.remote and not task.spool:
        variables = _with_s3(variables, task)
    variables["PATH"] = command_path(task.settings, task.folder)
    if task.settings["python"] and (python := worker_python(task.settings, task.folder)):
        variables["PATH"] = f"{_shims(python, scratch / 'bin')}{os.pathsep}{variables['PATH']}"
    if path := python_path(task.settings, task.folder, task.import_path):
        variables["PYTHONPATH"] = path
    if task.renamed_modules:
        entries = [str(_module_links(task.renamed_modules, scratch / "modules")), variables.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, entries))
    if task.import_path:
        # Python would look beside the script first, and two checkouts would both run the code that lies there.
        variables["PYTHONSAFEPATH"] = "1"
    return variables | {TAG: str(scratch)}


def private_part(variables: dict[str, str], scratch: Path) -> dict[str, str]:
    return {name: value for name, value in variables.items() if str(scratch) in value}


def shared_part(variables: dict[str, str], scratch: Path) -> dict[str, str]:
    """Equal for tasks that differ only in their private folders."""
    return {name: value.replace(str(scratch), "") for name, value in variables.items()}


def _with_s3(variables: dict[str, str], task: Task) -> dict[str, str]:
    from benchlib.ml import aws

    # A library that a dead proxy keeps off the network cannot ask for new keys.
    is_offline = "no_proxy" in task.variables
    changes = aws.variables(task.settings, can_renew=not is_offline)
    if is_offline:
        changes["AWS_PROFILE"] = None  # its HOME is private, so it would not find the profile
    if is_offline and "no_proxy" not in settings.environment(task.settings):
        # This is the one host that the spec asks for.
        host = urlsplit(changes["AWS_ENDPOINT_URL_S3"] or "//amazonaws.com").hostname or ""
        changes |= {"no_proxy": host, "NO_PROXY": host}
    return {name: value for name, value in (variables | changes).items() if value is not None}


def _module_links(modules: dict[str, str], folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    for name, path in modules.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(path)
    return folder


def _shims(python: str, folder: Path) -> Path:
    """Make `python` mean the chosen interpreter in scripts too. A link would lose its virtual environment."""
    folder.mkdir(exist_ok=True)
    for name in PYTHON_NAMES:
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n')
        (folder / name).chmod(0o755)
    return folder
