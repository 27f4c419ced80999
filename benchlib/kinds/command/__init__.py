"""kind: command. Any program, given as command_line."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from benchlib.components import command_line
from benchlib.components.interpreters import find_program, is_python
from benchlib.core.contracts import Kind, Metric, Needs
from benchlib.core.options import COMMON_OPTIONS, FLAG, TEXT, Option, list_of, whole
from benchlib.core.settings import Settings, lists_in, names_among, names_in, texts_in
from benchlib.core.tasks import Launcher, Outcome, Task
from benchlib.kinds.command import harnesses, metrics
from benchlib.kinds.command.trial import measure, no_folder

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
        for name, written in command_line.as_written(settings).items():
            yield from ((name, mistake) for mistake in command_line.mistakes(written, settings, folder))
        for name in lists_in(settings["cwd"] or "", settings):
            yield "cwd", f"`{name}` is a list, and `cwd` is one folder; to try several, list them under `matrix`"

    def review_metric(self, keys: Mapping[str, Any]) -> Iterator[str]:
        return metrics.problems(keys)

    def review_headline(self, settings: Settings, folder: Path) -> Iterator[str]:
        words = command_line.words_of(command_line.filled(settings["command"], settings, folder))
        if tool := harnesses.named_in(words, folder / command_line.cwd_of(settings)):
            yield harnesses.complaint(tool)

    def likely_mistakes(self, settings: Settings, folder: Path) -> Iterator[str]:
        cwd = command_line.cwd_of(settings)
        if not os.path.isdir(folder / cwd):
            yield no_folder(cwd)
            return
        for written in command_line.as_written(settings).values():
            program, *arguments = command_line.filled(written, settings, folder)
            script = arguments[0] if is_python(program) and arguments and arguments[0].endswith(".py") else ""
            if not find_program(program, settings, folder, cwd):
                yield f"there is no program `{program}`; check its name and PATH"
            elif not os.path.exists(folder / cwd / script):
                yield f"there is no script `{script}`; write its path relative to {'`cwd`' if cwd else 'the spec file'}"

    def needs(self, settings: Settings, folder: Path) -> Needs:
        written = command_line.as_written(settings)
        words = {
            name: command_line.words_of(command_line.filled(line, settings, folder)) for name, line in written.items()
        }
        needs = Needs(command=words["command"], prepare=words.get("prepare", []), cwd=command_line.cwd_of(settings))
        arguments = [*needs.command[1:], *needs.prepare[1:]]
        needs.watched = dict.fromkeys(command_line.named_files(arguments, settings, folder), False)
        needs.asks_for_turns = bool(settings["turns"])
        needs.why_whole = None if needs.asks_for_turns else "not all rivals have `turns: true`"
        if needs.asks_for_turns and settings["target"] != "cpu":
            needs.why_whole = "a GPU would work on while the program is frozen"
        elif needs.asks_for_turns and needs.prepare:
            needs.why_whole = "`prepare` would run while a rival is halfway through its work"
        return needs

    def run(self, task: Task, launch: Launcher) -> Outcome:
        return measure(task, launch)


COMPONENT = Command()
