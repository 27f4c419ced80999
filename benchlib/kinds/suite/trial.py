"""One process of a suite's round. It lists the benchmarks, or measures those that its task names."""

import json
import os
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from benchlib.components.interpreters import is_python
from benchlib.core.contracts import Failure
from benchlib.core.suites import BENCHMARK, BENCHMARKS, Part
from benchlib.core.tasks import Outcome, Task
from benchlib.kinds.suite import subject
from benchlib.kinds.suite.sampling import Session, SuiteTurns
from benchlib.measure import cores
from benchlib.measure.launch import MemoryGuard
from benchlib.measure.ranks import Group
from benchlib.store.files import PACKAGE_FOLDERS


def measure(task: Task) -> Outcome:
    """This process imports nothing of the user's. It forks one that does, and another if a benchmark ends that."""
    _enter_project(task)
    usable = cores.confine(1, task.settings["target"], task.first_core)
    guard, folder = MemoryGuard(task.settings["memory_limit_gb"]), Path(tempfile.mkdtemp())
    parts = [Part(**part) for part in task.parts]
    parts = parts or [Part(name, 0) for name in filter(None, [task.settings[BENCHMARK]])]
    if not parts:
        return guard.run(1, partial(_serve, Session(task, [], None, folder)))
    turns = SuiteTurns(task, Group(0, 1, folder)) if task.turn_line else None
    outcomes: dict[str, Any] = {}
    while left := [part for part in parts if part.name not in outcomes]:
        together = [part for part in left if not subject.measures_memory(part.name)] or left[:1]
        session = Session(task, together, turns, folder)
        ended = guard.run(1, partial(_serve, session))
        notes = dict(map(json.loads, session.journal.read_text().splitlines()))
        outcomes |= {name: outcome for name, outcome in notes.items() if outcome}
        if ended.status != "ok":
            if turns:
                turns.take_over()
            if "SIGALRM" in ended.reason:
                ended = Outcome("timeout", f"still running at the timeout of {task.settings['timeout']} s")
            to_blame = [name for name in notes if not notes[name]] or [part.name for part in together]
            outcomes = dict.fromkeys(to_blame, asdict(ended)) | outcomes
    outcome = Outcome(series={BENCHMARKS: outcomes}) if task.parts else Outcome(**outcomes[parts[0].name])
    cores.note_threads(outcome, 1, usable)
    return outcome


def _serve(session: Session, group: Group) -> Outcome:
    tool, _, arguments = subject.invocation(session.task.settings)
    session.open(group)
    if tool == subject.ASV:
        from benchlib.kinds.suite.asv import run_suite
    else:
        try:
            from benchlib.kinds.suite.pytest_plugin import run_suite
        except ModuleNotFoundError as error:
            fix = "activate the project's environment, or name its interpreter under `python`"
            raise Failure(f"{sys.executable} has no {error.name}; {fix}") from None
    if not (names := run_suite(session, arguments)) and not session.parts:
        whole = "time a whole run of plain tests with `benchlib gate --whole`, or `kind: command`"
        raise Failure(f"the command selects no benchmark; check its paths and patterns, or {whole}")
    session.close(names)
    return Outcome(series={} if session.parts else {BENCHMARKS: names})


def _enter_project(task: Task) -> None:
    """A checkout's packages come before installed copies, unless its build has made the environment."""
    try:
        os.chdir(here := subject.working_folder(task.settings, task.folder))
    except OSError:
        raise Failure(f"there is no folder `{task.settings['cwd']}`; write `cwd` relative to the spec file") from None
    os.environ["PWD"] = str(here)
    roots, place = list(map(str, subject.import_roots(here))), len(sys.path)
    if task.checkout and not Path(sys.prefix).resolve().is_relative_to(task.checkout):
        with suppress(StopIteration):
            place = next(at for at, entry in enumerate(sys.path) if os.path.basename(entry) in PACKAGE_FOLDERS)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *roots]))
    sys.path[place:place] = roots
    if is_python(subject.invocation(task.settings).program):  # as `python -m` does, but after `source`
        sys.path.insert(bool(task.settings["source"]), str(here))
