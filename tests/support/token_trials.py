"""Conversions and loader trials as forks of one process, so that slow imports happen only once."""

import contextlib
import importlib
import json
import os
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

from benchlib.components import extras, registry
from benchlib.core.tasks import Outcome, Task
from benchlib.measure.launch import attempt
from benchlib.ml import catalog
from benchlib.ml.conversion.reading import read
from benchlib.ml.loading.settings import loading_needs
from benchlib.spec.load import load_specs

# The others may start threads as they are imported.
IMPORTED_BEFORE_FORKING = ("litdata", "spdl", "squirrel", "streaming", "torchdata", "webdataset")


class Trials:
    def __init__(self, server):
        self._server = server

    def converted(self, project, lines):
        (spec,) = load_specs([project.write("spec.yaml", f"kind: loader\n{lines}")])
        task = Task("loader", spec.configurations[0].settings, str(project.folder))
        if task.settings["dataset"]:
            work = project.folder / f".work{len(list(project.folder.glob('.work*')))}"
            task.spool, task.data, needs = str(work / "spool"), str(work / "data"), loading_needs(task.settings)
            for folder in (task.spool, task.data):
                os.makedirs(folder)
            read(task)
            writing = replace(task, format=needs.format, format_options=needs.format_options)
            assert (outcome := self._call("benchlib.ml.conversion.writing:write", writing)).status == "ok", outcome
        return task

    def measure(self, task, **changes):
        return self._call("benchlib.kinds.loader.trial:measure", replace(task, settings=task.settings | changes))

    def run(self, project, lines):
        return self.measure(self.converted(project, lines))

    def _call(self, function, task):
        answer = task.folder / ".outcome"
        answer.unlink(missing_ok=True)
        print(json.dumps([function, asdict(task), str(answer)]), file=self._server.stdin, flush=True)
        assert self._server.stdout.readline() == "done\n"
        return Outcome(**json.loads(answer.read_text()))


@contextlib.contextmanager
def serving(loader, private):
    variables = {
        name: text.replace("{private}", str(private)) for name, text in catalog.loader(loader).variables.items()
    }
    variables |= {"OMP_NUM_THREADS": "1", "TMPDIR": str(private), "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [extras.python_of(loader) or sys.executable, __file__, loader]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | variables, **pipes) as server:
        yield Trials(server)


if __name__ == "__main__":
    for name in ("torch", "benchlib.kinds.loader.trial", "benchlib.ml.conversion.writing"):
        importlib.import_module(name)
    if sys.argv[1] in IMPORTED_BEFORE_FORKING:
        registry.import_libraries(catalog.loader(sys.argv[1]))
    for line in sys.stdin:
        reference, fields, file = json.loads(line)
        if not (pid := os.fork()):
            os.dup2(2, 1)
            module, _, name = reference.partition(":")
            work = getattr(importlib.import_module(module), name)
            Path(file).write_text(json.dumps(asdict(attempt(lambda: work(Task(**fields))))))  # noqa: B023
            os._exit(0)
        os.waitpid(pid, 0)
        print("done", flush=True)
