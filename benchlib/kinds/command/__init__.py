"""kind: command. Any program, given as argv."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from benchlib.components.interpreters import find_program, is_python
from benchlib.core.contracts import Kind, Metric, Needs
from benchlib.core.options import COMMON_OPTIONS, FLAG, TEXT, Option, list_of, whole
from benchlib.core.settings import Settings, lists_in, names_among, names_in, texts_in
from benchlib.core.tasks import CUT_OFF, OFF_CLOCK, Exit, Launcher, Outcome, Task
from benchlib.kinds import _argv as argv
from benchlib.kinds.command import metrics
from benchlib.kinds.command.metrics import outcome_of

SMOKE_SECONDS = 10
_own = partial(Option, is_placeholder=False)


class Command(Kind):
    summary = "Times any program, or takes the metrics that it prints."
    headline = Metric("seconds", "lower")
    runs_program = True
    energy: ClassVar = {"joules": None}
    options: ClassVar = {
        "command": _own(list_of(TEXT, at_least=1), "Program and arguments; {name} takes a setting.", required=True),
        **COMMON_OPTIONS,
        "cwd": _own(TEXT, "The folder in which the program runs."),
        "prepare": _own(list_of(TEXT), "A program and its arguments, which run before each run, off the clock."),
        "warmup": _own(whole(0, 10_000), "Unmeasured runs at the start of each trial."),
        "turns": _own(FLAG, "Whether rivals take turns of some milliseconds."),
    }
    metric_keys: ClassVar = metrics.KEYS

    def placeholders(self, settings: Settings) -> set[str]:
        own = [settings.get(name) for name in ("cwd", "prepare")]
        return names_in(settings) | names_among(texts_in(own), settings)

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        for name, written in argv.as_written(settings).items():
            yield from ((name, mistake) for mistake in argv.mistakes(written, settings, folder))
        for name in lists_in(settings["cwd"] or "", settings):
            yield "cwd", f"`{name}` is a list, and `cwd` is one folder; to try several, list them under `matrix`"

    def review_metric(self, keys: Mapping[str, Any]) -> Iterator[str]:
        return metrics.problems(keys)

    def likely_mistakes(self, settings: Settings, folder: Path) -> Iterator[str]:
        cwd = argv.cwd_of(settings)
        if not os.path.isdir(folder / cwd):
            yield _no_folder(cwd)
            return
        for written in argv.as_written(settings).values():
            program, *arguments = argv.filled(written, settings, folder)
            script = arguments[0] if is_python(program) and arguments and arguments[0].endswith(".py") else ""
            if not find_program(program, settings, folder, cwd):
                yield f"there is no program `{program}`; check its name and PATH"
            elif not os.path.exists(folder / cwd / script):
                yield f"there is no script `{script}`; write its path relative to {'`cwd`' if cwd else 'the spec file'}"

    def needs(self, settings: Settings, folder: Path) -> Needs:
        written = argv.as_written(settings)
        words = {name: argv.words_of(argv.filled(line, settings, folder)) for name, line in written.items()}
        needs = Needs(command=words["command"], prepare=words.get("prepare", []), cwd=argv.cwd_of(settings))
        arguments = [*needs.command[1:], *needs.prepare[1:]]
        needs.watched = dict.fromkeys(argv.named_files(arguments, settings, folder), False)
        needs.asks_for_turns = bool(settings["turns"])
        needs.why_whole = None if needs.asks_for_turns else "not all rivals have `turns: true`"
        if needs.asks_for_turns and settings["target"] != "cpu":
            needs.why_whole = "a GPU would work on while the program is frozen"
        elif needs.asks_for_turns and needs.prepare:
            needs.why_whole = "`prepare` would run while a rival is halfway through its work"
        return needs

    def run(self, task: Task, launch: Launcher) -> Outcome:
        cwd = argv.cwd_of(task.settings)
        if not os.path.isdir(task.folder / cwd):
            return Outcome("error", _no_folder(cwd))
        cut_short = task.smoke and task.settings["timeout"] > SMOKE_SECONDS
        timeout = SMOKE_SECONDS if cut_short else task.settings["timeout"]
        runs: list[tuple[str, Exit]] = []
        for role, words in _runs(task):
            runs.append((role, ended := launch.program(words, timeout, task.folder / cwd, off_clock_as=role)))
            if cut_short and ended.status == "timeout":
                return Outcome("unsupported", f"a smoke run cannot shrink a command: stopped after {SMOKE_SECONDS} s")
            if ended.status != "ok":
                return Outcome(ended.status, f"{role}: {ended.reason}" if role else ended.reason)
        outcome = outcome_of(ended, task)
        if outcome.status == "ok":
            outcome.metrics |= {OFF_CLOCK: sum(ran.seconds for _, ran in runs[:-1])} if runs[1:] else {}
            outcome.caveats += dict.fromkeys(_left_running(runs))
        return outcome


def _runs(task: Task) -> Iterator[tuple[str, list[str]]]:
    """Each program to start, with its role. The one that is measured comes last, and has none."""
    settings = task.settings
    programs = {name: argv.filled(line, settings, task.folder) for name, line in argv.as_written(settings).items()}
    warmups = 0 if task.smoke else settings["warmup"] or 0
    for role in [*["warmup"] * warmups, ""]:
        if "prepare" in programs:
            yield "prepare", programs["prepare"]
        yield role, programs["command"]


def _left_running(runs: list[tuple[str, Exit]]) -> Iterator[str]:
    for role, ended in runs:
        if (names := ", ".join(ended.abandoned)) and role == "prepare":
            yield f"its `prepare` left {names} running, which was ended before the command started"
        elif names and not role:
            yield f"left {names} running, {CUT_OFF}"


def _no_folder(cwd: str) -> str:
    return f"there is no folder `{cwd}`; write `cwd` relative to the spec file"


COMPONENT = Command()
