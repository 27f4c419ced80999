"""kind: command. Any program, given as argv."""

import json
import math
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, TypeGuard

from benchlib.components.interpreters import PYTHON_NAMES, find_program, is_python
from benchlib.core.contracts import Kind, Metric, Needs
from benchlib.core.options import COMMON_OPTIONS, TEXT, Option, list_of
from benchlib.core.placeholders import fill, names_in
from benchlib.core.settings import Settings, as_list
from benchlib.core.tasks import PRINTED, Launcher, Outcome, Task
from benchlib.store.arguments import possible_files
from benchlib.store.inputs import locate

_SHELL_SYNTAX = re.compile(r"\|[|&]?|&&?|;|<{1,3}|[012&]?>>?(&[12]|/dev/null)?")
SMOKE_SECONDS = 10
_MEMORY = "peak_memory_bytes"


class Command(Kind):
    summary = "Times any program, or takes the metrics that it prints."
    headline = Metric("seconds", "lower")
    open_ended = True
    energy: ClassVar = {"joules": None}
    options: ClassVar = {
        "command": Option(list_of(TEXT, at_least=1), "Program and arguments; {name} takes a setting.", required=True),
        **COMMON_OPTIONS,
    }

    def placeholders(self, settings: Settings) -> set[str]:
        return names_in(settings) | ({"turns"} if _turns(settings) is not None else set())

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        for argument in settings["command"]:
            if _SHELL_SYNTAX.fullmatch(argument):
                yield (
                    "command",
                    f"`{argument}` meets no shell here, so the program would get it as an argument; "
                    'for a pipe or a redirection write [sh, -c, "…"], and for the character itself use a setting',
                )
        program = settings["command"][0]
        if " " in program and "/" not in program.split()[0] and not (folder / program).exists():
            yield "command", f"no shell splits `{program}`; make each argument an item: {as_list(program)}"

    def doubts(self, settings: Settings, folder: Path) -> Iterator[str]:
        program, *arguments = _argv(settings, folder)
        if not find_program(program, settings, folder):
            yield f"there is no program `{program}`; check its name and PATH"
        elif is_python(program) and arguments and arguments[0].endswith(".py") and not (folder / arguments[0]).exists():
            yield f"there is no script `{arguments[0]}`; write its path relative to the spec file"

    def needs(self, settings: Settings, folder: Path) -> Needs:
        words = _words(_argv(settings, folder))
        needs = Needs(command=words, asks_for_turns=bool(_turns(settings)))
        needs.watched = dict.fromkeys(possible_files(words[1:], folder), False)
        needs.why_whole = None if needs.asks_for_turns else "not all rivals have `turns: true`"
        if needs.asks_for_turns and settings["target"] != "cpu":
            needs.why_whole = "a GPU would work on while the program is frozen"
        return needs

    def run(self, task: Task, launch: Launcher) -> Outcome:
        argv = _argv(task.settings, task.folder)
        cut_short = task.smoke and task.settings["timeout"] > SMOKE_SECONDS
        ended = launch.program(argv, SMOKE_SECONDS if cut_short else task.settings["timeout"])
        if cut_short and ended.status == "timeout":
            return Outcome("unsupported", f"a smoke run cannot shrink a command: stopped after {SMOKE_SECONDS} s")
        if ended.status != "ok":
            return Outcome(ended.status, ended.reason)
        printed = _json_object(ended.last_line)
        metrics = {name: value for name, value in printed.items() if _is_finite(value)}
        declared = task.metric
        _add_wall_time(metrics, ended.seconds, declared)
        if declared and not (_is_finite(value := (metrics | printed).get(declared)) and value > 0):
            return Outcome("invalid", _why_unusable(declared, printed, ended.last_line))
        outcome = Outcome(metrics=metrics, checks=["exit status", *(["metric"] if declared else [])])
        outcome.series |= {PRINTED: sorted(printed)} if printed else {}
        if ended.abandoned:
            outcome.caveats.append(
                f"left {', '.join(ended.abandoned)} running, whose work was cut off and is not timed"
            )
        if ended.peak_bytes:
            metrics.setdefault(_MEMORY, ended.peak_bytes)
        elif _MEMORY not in metrics:
            outcome.unmeasured[_MEMORY] = "it stayed below that of the process that started it, some tens of MB"
        return outcome


def _turns(settings: Settings) -> bool | None:
    """`turns` is no declared option, since a spec may have a placeholder of that name, with any value."""
    written = None if "turns" in names_in(settings) else str(settings.get("turns")).lower()
    return {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}.get(written or "")


def _argv(settings: Settings, folder: Path) -> list[str]:
    argv = [fill(argument, settings) for argument in settings["command"]]
    if argv[0] in PYTHON_NAMES and settings["python"]:
        argv[0] = settings["python"]
    if argv[0].startswith("~"):
        argv[0] = str(locate(argv[0], folder))
    return argv


def _words(argv: list[str]) -> list[str]:
    """The arguments, with the script of `sh -c` split into its own words, since those name files too."""
    if len(argv) > 2 and Path(argv[0]).name in ("sh", "bash", "dash", "zsh") and re.fullmatch(r"-\w*c", argv[1]):
        lexer = shlex.shlex(argv[2], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with suppress(ValueError):  # an open quote, which the shell will report
            return [argv[0], *lexer, *argv[3:]]
    return argv


def _json_object(line: str) -> dict[str, Any]:
    try:
        # Integers are read as floats, so that one too large to be a metric becomes infinity.
        printed = json.loads(line, parse_int=float)
    except (ValueError, RecursionError):
        return {}
    return printed if isinstance(printed, dict) else {}


def _is_finite(value: Any) -> TypeGuard[float]:
    return isinstance(value, float) and math.isfinite(value)


def _add_wall_time(metrics: dict[str, float], seconds: float, declared: str | None) -> None:
    """The harness's clock is `seconds`, unless the spec declares that metric and the program prints it."""
    if "seconds" in metrics and declared == "seconds":
        metrics["wall_seconds"] = seconds
        return
    if "seconds" in metrics:
        metrics["printed_seconds"] = metrics["seconds"]
    metrics["seconds"] = seconds


def _why_unusable(metric: str, printed: dict[str, Any], last_line: str) -> str:
    """What the program printed is quoted whole, and last: the launcher masks its secrets, and only then cuts it."""
    if metric in printed:
        shown = json.dumps(printed[metric]).removesuffix(".0")
        return f"the metric {metric} must be a finite number above zero, and is {shown}"
    found = f"was: {last_line}" if last_line else "was empty"
    return f'the metric {metric} is missing; end with {{"{metric}": NUMBER}}. The last line of stdout {found}'


COMPONENT = Command()
