"""A spec's conversion and trial, with no Snakemake around them."""

import json
import os
import subprocess
import sys
from dataclasses import asdict, replace

from project import CHECKOUT

from benchlib.components import extras
from benchlib.core.tasks import Task
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.conversion.reading import read
from benchlib.ml.conversion.writing import write
from benchlib.ml.loading.settings import loading_needs
from benchlib.spec.load import load_specs


def loader_task(project, lines):
    """With its dataset, if it has one, converted to its loader's format."""
    (spec,) = load_specs([project.write("spec.yaml", f"kind: loader\n{lines}")])
    task = Task("loader", spec.configurations[0].settings, str(project.folder))
    if task.settings["dataset"]:
        work = project.folder / f".work{len(list(project.folder.glob('.work*')))}"
        task.spool, task.data = str(work / "spool"), str(work / "data")
        for name in ("spool", "data"):
            (work / name).mkdir(parents=True)
        needs = loading_needs(task.settings)
        task.variables = {name: value.replace("{private}", str(work)) for name, value in needs.variables.items()}
        writing = replace(task, format=needs.format, format_options=needs.format_options)
        if needs.format == "files":
            read(task)
            write(writing)
        else:
            read(writing)
            _succeeded(_in_worker(project, "benchlib.ml.conversion.writing:write", writing))
    return task


def warnings_of(task):
    return "\n".join(Converted.of(task).warnings)


def measured(project, task, env=None):
    """The outcome of a trial that must succeed."""
    return _succeeded(outcome_of(project, task, env))


def outcome_of(project, task, env=None):
    return _in_worker(project, "benchlib.kinds.loader.trial:measure", task, env)


def _in_worker(project, function, task, env=None):
    files = [project.write(".task", json.dumps(asdict(task))), project.folder / ".outcome", project.folder / ".imports"]
    python = extras.python_of(task.settings.get("loader", "pytorch")) or sys.executable
    worker = CHECKOUT / "benchlib/run/processes/worker.py"
    variables = {"OMP_NUM_THREADS": "1", **(env or os.environ), **task.variables}
    subprocess.run([python, "-P", worker, function, *files], check=True, env=variables)
    return json.loads(files[1].read_text())


def _succeeded(outcome):
    assert outcome["status"] == "ok", outcome["reason"]
    return outcome
