"""A spec's conversion and trial, with no Snakemake around them."""

import json
import subprocess
import sys
from dataclasses import asdict, replace

from project import CHECKOUT

from benchlib.components import environments
from benchlib.core.tasks import Task
from benchlib.data.conversion.reading import read
from benchlib.data.conversion.writing import write
from benchlib.spec.load import load_specs
from benchlib.store.converted import Converted


def loader_task(project, lines):
    """With its dataset, if it has one, converted to files."""
    (spec,) = load_specs([project.write("spec.yaml", f"kind: loader\n{lines}")])
    task = Task("loader", spec.configurations[0].settings, str(project.folder))
    if task.settings["dataset"]:
        work = project.folder / f".work{len(list(project.folder.glob('.work*')))}"
        task.spool, task.data = str(work / "spool"), str(work / "data")
        for name in ("spool", "data"):
            (work / name).mkdir(parents=True)
        read(task)
        write(replace(task, format="files"))
    return task


def warnings_of(task):
    return "\n".join(Converted.of(task).warnings)


def measured(project, task, env=None):
    """The outcome of a trial that must succeed."""
    files = [project.write(".task", json.dumps(asdict(task))), project.folder / ".outcome", project.folder / ".imports"]
    python = environments.python_of(task.settings["loader"]) or sys.executable
    worker = CHECKOUT / "benchlib/run/processes/worker.py"
    subprocess.run([python, "-P", worker, "benchlib.kinds.loader.trial:measure", *files], check=True, env=env)
    outcome = json.loads(files[1].read_text())
    assert outcome["status"] == "ok", outcome["reason"]
    return outcome
