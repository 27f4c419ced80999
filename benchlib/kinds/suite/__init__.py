"""kind: suite. The benchmarks that a project has for pytest-benchmark, pytest-codspeed or asv."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import ClassVar

from benchlib.components import command_line
from benchlib.core.contracts import Failure, Metric, Needs, WorkerKind
from benchlib.core.options import COMMON_OPTIONS, NOT_NEGATIVE, TEXT, Option
from benchlib.core.settings import WORDS, Settings, names_among, names_in, texts_in
from benchlib.core.suites import BENCHMARK
from benchlib.core.tasks import Launcher, Outcome, Task
from benchlib.kinds.suite import subject
from benchlib.measure.options import SHARED, offer_turns

_own = partial(Option, is_placeholder=False)


class Suite(WorkerKind):
    summary = "Times each benchmark of a suite for pytest-benchmark, pytest-codspeed or asv."
    headline = Metric("seconds_per_call", "lower")
    # Seconds, bytes, or what a benchmark tracks.
    spare_headline = Metric("value", "lower")
    runs_program = is_suite = True
    energy: ClassVar = {}
    options: ClassVar = {
        "command": _own(WORDS, "What runs the suite, such as `pytest bench/` or `asv`.", required=True),
        BENCHMARK: _own(TEXT, "The name of one benchmark. Default: each that the command selects."),
        **COMMON_OPTIONS,
        "cwd": _own(TEXT, "The folder in which the command runs."),
        "min_seconds": _own(NOT_NEGATIVE, "Time each for at least this long. Default: the longer, the fewer are left."),
        "memory_limit_gb": SHARED["memory_limit_gb"],
        "turns": SHARED["turns"],
    }

    def headline_of(self, configurations: Sequence[Settings]) -> Metric:
        names = (settings[BENCHMARK] or "" for settings in configurations)
        return self.spare_headline if any(map(subject.is_untimed, names)) else self.headline

    def placeholders(self, settings: Settings) -> set[str]:
        return names_in(settings) | names_among(texts_in(settings.get("cwd")), settings)

    def complete(self, settings: Settings, written: set[str], folder: Path) -> Settings:
        with suppress(ValueError, Failure):  # `review` says so
            if isinstance(settings["command"], str):
                settings = settings | {"command": shlex.split(settings["command"])}
            return settings | {"python": settings["python"] or subject.python_of(settings, folder)}
        return settings

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        if isinstance(settings["command"], str):
            yield "command", "a quotation mark in `command` is not closed; close it"
            return
        try:
            subject.invocation(settings)
        except Failure as failure:
            yield "command", str(failure)

    def likely_mistakes(self, settings: Settings, folder: Path) -> Iterator[str]:
        if not os.path.isdir(folder / (cwd := command_line.cwd_of(settings))):
            yield f"there is no folder `{cwd}`; write `cwd` relative to the spec file"

    def needs(self, settings: Settings, folder: Path) -> Needs:
        here = subject.working_folder(settings, folder)
        needs = Needs(may_fork=False, code=subject.suite_files(settings, here), roots=subject.import_roots(here))
        offer_turns(needs, settings)
        return needs

    def run(self, task: Task, launch: Launcher) -> Outcome:
        """The trial holds each benchmark to the `timeout` itself."""
        return launch.function(f"{self.trial}:measure", task.settings["timeout"] * (2 * len(task.parts) + 1))


COMPONENT = Suite()
