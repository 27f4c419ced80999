"""The spec behind `benchlib gate`."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchlib.components.command_line import tool_of
from benchlib.components.interpreters import is_python
from benchlib.core.contracts import Failure, Refusal
from benchlib.core.settings import BUILD, FORK_POINT, REVISION, WORKING_TREE, literal
from benchlib.spec.race import needs_shell, split_line
from benchlib.store.git import Repository

_SUITES = ("pytest", "asv")
# Their `run` starts a program in the project's environment.
_MANAGERS = ("uv", "poetry", "pdm", "pipenv", "hatch", "pixi", "conda", "mamba", "micromamba")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_EXAMPLE = "benchlib gate origin/main -- pytest bench/"


def gate_spec(revision: str, words: Sequence[str], build: str | None, is_whole: bool = False) -> dict[str, Any]:
    """With `is_whole`, pytest is timed like any other program."""
    baseline = _fork_point(revision)
    variables, words = _without_variables(_command(words[0]) if len(words) == 1 else list(words))
    if not words:
        raise Refusal(f"gate needs a command after `--`, as in: {_EXAMPLE}")
    python, words = _without_manager(words, variables)
    is_suite = tool_of(words) in _SUITES and not is_whole
    if not (is_suite or build or python or "PATH" in variables):
        _require_program(words[0])
    return {
        "kind": "suite" if is_suite else "command",
        "command": list(map(literal, words)),
        "python": python,
        "env": {name: literal(value) for name, value in variables.items()} or None,
        BUILD: None if build is None else list(map(literal, _command(build))),
        "matrix": {REVISION: [baseline, WORKING_TREE]},
        "compare": {"axis": REVISION, "fail_if": "slower"},
    }


def _fork_point(revision: str) -> str:
    """The branch's own tip would put its later changes down to ours."""
    try:
        Repository.around(Path.cwd())
    except Failure as failure:
        raise Refusal(f"gate compares git revisions: {str(failure).replace('move the spec into', 'go to')}") from None
    if not revision or revision == WORKING_TREE:
        raise Refusal(f"gate needs the branch or commit to compare the working tree with, as in: {_EXAMPLE}")
    return revision if FORK_POINT in revision else f"{revision}{FORK_POINT}HEAD"


def _command(line: str) -> list[str]:
    """The words of a command that was given in quotes."""
    if os.path.isfile(line):
        return [line]
    words = split_line(line)
    variables, rest = _without_variables(words)
    # A suite's variables become settings, since a shell around it would hide it.
    plain = re.sub(r"(^|\s)\w+=", r"\1", line, count=len(variables)) if variables and tool_of(rest) in _SUITES else line
    return ["bash", "-c", f"set -o pipefail; {line}"] if needs_shell(plain, words) else words


def _without_variables(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """Those that stand before the program, as in a shell or after `env`."""
    variables, rest = {}, words[1:] if words[:1] == ["env"] and words[1:] and "=" in words[1] else words
    while rest and (found := _ASSIGNMENT.fullmatch(rest[0])):
        variables[found[1]], rest = found[2], rest[1:]
    return (variables, rest) if variables else ({}, words)


def _without_manager(words: list[str], variables: dict[str, str]) -> tuple[str | None, list[str]]:
    """The interpreter that `uv run` and its like would use, and what they would run in it.

    In a checkout they would make or change an environment, on the clock.
    """
    starts = (at for at in range(2, len(words)) if is_python(words[at]) or tool_of(words[at:]) in _SUITES)
    if not (Path(words[0]).name in _MANAGERS and words[1:2] == ["run"]):
        return None, words
    # In `--with pytest pytest`, the first is an option's value.
    if not (start := next((at for at in starts if words[at - 1] not in ("--with", "--python", "-p", "-w")), None)):
        return None, words
    manager, command = words[:start], words[start:]
    if manager[-1] in ("-m", "--module"):
        manager, command = manager[:-1], ["python", "-m", *command]
    _require_program(manager[0])
    code = "import sys; print(sys.executable)" + "; import pytest" * (tool_of(command) == "pytest")
    # Without this, uv would download packages and rewrite the lock file.
    unchanged = os.environ | variables | {"UV_NO_SYNC": "1"}
    asked = subprocess.run(
        [*manager, "python", "-c", code], env=unchanged, stdin=subprocess.DEVNULL, capture_output=True
    )
    python = "".join(os.fsdecode(asked.stdout).strip().splitlines()[-1:])
    if asked.returncode or not os.path.isfile(python):
        why = "".join(os.fsdecode(asked.stderr).strip().splitlines()[-1:]) if asked.returncode else "it is temporary"
        fix = "install the project's environment first, as `uv sync` does, with all that the benchmarks need"
        raise Refusal(f"the environment of `{shlex.join(manager)}` cannot be used ({why}); {fix}")
    return os.path.relpath(python) if Path(python).is_relative_to(Path.cwd()) else python, command


def _require_program(name: str) -> None:
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)])
    if not shutil.which(os.path.expanduser(name), path=path):
        raise Refusal(f"there is no program `{name}`; check its name, or say with --build what makes it")
