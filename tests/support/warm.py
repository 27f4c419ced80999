"""The command line without its start-up costs, which are most of a small run's time.

Each command is a fork of one process that has imported the harness. `benchlib run` is the real one, and so are its
jobs and trials. Only Snakemake is replaced, by a loop that forks the jobs in turn.

A fork cannot show what Snakemake does, what a signal does, or the effect of variables that an interpreter reads as it
starts, such as PYTHONPATH. Tests of those use `Project.run` and `Project.call`.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from unittest import mock

from benchlib.cli.main import main
from benchlib.store.paths import Store
from benchlib.workflow import jobs

_SERVER, _FORK = multiprocessing.get_context("forkserver"), multiprocessing.get_context("fork")
_SERVER.set_forkserver_preload(
    [
        "pytest",  # a fork imports the main script again
        "unittest.mock",
        "scipy.special",
        *(f"benchlib.{name}" for name in ("cli.run", "workflow.jobs", "run.round", "results.tables", "report.page")),
    ]
)
_VARIABLES_BEFORE_ANY_TEST = dict(os.environ)


def call(folder, arguments, env=None):
    """The exit status of a command, and all that it printed."""
    variables = {name: str(value) for name, value in (env or os.environ).items()}
    with tempfile.NamedTemporaryFile("r") as output:
        command = _SERVER.Process(target=_command, args=[folder, list(map(str, arguments)), variables, output.name])
        # The first command starts the server, which must not keep that test's variables.
        with mock.patch.dict(os.environ, _VARIABLES_BEFORE_ANY_TEST, clear=True):
            command.start()
        try:
            command.join(600)
        finally:
            command.kill()
        return command.exitcode, output.read()


def _command(folder, arguments, variables, output):
    class Popen(subprocess.Popen):
        def __new__(cls, command, *_, **options):
            return _Scheduler(command, **options) if "--snakefile" in command else super().__new__(cls)

    _enter(folder, variables, os.open(output, os.O_WRONLY | os.O_APPEND))
    subprocess.Popen = Popen
    sys.exit(main(arguments))


def _enter(folder, variables, output):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    for descriptor in (1, 2):
        os.dup2(output, descriptor)


class _Scheduler:
    """Stands in for the Snakemake process that `benchlib run` starts, and releases once it has planned."""

    def __init__(self, command, stdout, env, **_):
        release, ours = os.pipe()
        self.stdin, self.returncode = os.fdopen(ours, "wb"), None
        folder = command[command.index("--directory") + 1]
        self._process = _FORK.Process(target=self._schedule, args=[release, folder, env, stdout.fileno()])
        self._process.start()

    def _schedule(self, release, folder, variables, log):
        self.stdin.close()
        _enter(folder, variables, log)
        if os.read(release, 1):
            _run_jobs(Store())

    def wait(self):
        self._process.join()
        self.returncode = self._process.exitcode

    def kill(self):
        self._process.kill()


def _run_jobs(store):
    graph, stage = json.loads(store.graph.read_text()), 0
    specs = list(graph["tables"])
    while True:
        for name in graph["conversions"]:
            _job("convert", name)
        for name in sorted(graph["rounds"], key=lambda name: graph["rounds"][name]["place"]):
            _job("round", name)
        if not any(table["is_waiting"] for table in graph["tables"].values()):
            break
        _job("advance", str(stage := stage + 1))
        graph = json.loads(store.stage_graph(stage).read_text())
    # Staging has removed the stamps of whatever is outdated.
    for spec in specs:
        if not store.table_stamp(spec).exists():
            _job("table", spec)
    if not store.report_stamp.exists():
        _job("report")
    status_log = store.job_log("all", "status")
    status_log.parent.mkdir(exist_ok=True)
    status_log.touch()
    _job("status")


def _job(*arguments):
    job = _FORK.Process(target=jobs.main, args=arguments)
    job.start()
    job.join()
    if job.exitcode:
        sys.exit(1)
