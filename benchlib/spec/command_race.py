"""The spec behind `benchlib race`."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from typing import Any

from benchlib.core.contracts import Refusal
from benchlib.core.placeholders import names_in

# What quotes and backslashes protect, and then what only a shell can carry out.
_PROTECTED = re.compile(r"""'[^']*'|"[^"$`\\]*"|\\.""")
_FOR_A_SHELL = re.compile(r"[|&;<>()$`*?\[\n]|(^|\s)[~#!]|^\s*\w+=")
_OPERATOR = re.compile(r"[012]?[|&;<>]+(&?[12]|/dev/null)?")


def command_race(lines: Sequence[str]) -> dict[str, Any]:
    """If one command needs a shell they all get one, so that none is spared the time that it takes to start."""
    if len(lines) < 2:
        raise Refusal("a race takes two commands or more, each in quotes, as in: benchlib race 'sort a' 'sort -n a'")
    commands = list(map(_words, lines))
    has_shell = any(map(_needs_shell, lines, commands))
    values: list[Any] = list(lines) if has_shell else commands
    for line, value in zip(lines, values, strict=True):
        if values.count(value) > 1:
            raise Refusal(f"`{line}` is there twice; remove one")
    if has_shell:
        # A setting's value is inserted as it is, whatever braces it holds.
        # Without pipefail, a pipeline whose first program does not even exist would win.
        shell = {"command": ["bash", "-c", "set -o pipefail; {script}"]}
        return {"kind": "command", **shell, "matrix": {"script": values}, "compare": {"axis": "script"}}
    for program, *_ in commands:
        if not shutil.which(os.path.expanduser(program)):
            raise Refusal(f"there is no program `{program}`; check its name, and put each command in quotes")
    return {"kind": "command", "matrix": {"command": values}, "compare": {"axis": "command"}}


def _words(line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError:
        raise Refusal(f"`{line}` has an open quote or ends in a backslash; close it") from None
    if not words:
        raise Refusal("one of the commands is empty; remove it")
    return words


def _needs_shell(line: str, words: list[str]) -> bool:
    """Also for words that a spec's `command` would take for placeholders, or refuse as a shell's."""
    is_misread = names_in({"command": words}) or any("{{" in word or _OPERATOR.fullmatch(word) for word in words)
    return bool(is_misread or _FOR_A_SHELL.search(_PROTECTED.sub("_", line)))
