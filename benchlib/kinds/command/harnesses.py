"""Commands that run a benchmarking tool. Such a tool fills a set time with calls, so its wall time says nothing."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from benchlib.components.command_line import tool_of
from benchlib.components.interpreters import is_python
from benchlib.core.tasks import Exit
from benchlib.store.inputs import walk

_PYTEST = "pytest's benchmarks"
# What each prints at the start or the end of a run.
_SIGNS = {
    "pytest-benchmark": rb"^-+ benchmark.*: \d+ tests -+$|^  OPS: Operations Per Second, computed as",
    "pytest-codspeed": rb"^=+ [1-9]\d* benchmarked.* =+$",
    "asv": rb"Running \d+ total benchmarks \(\d+ commits",
    "pyperf": rb"Mean \+- std dev: [\d.]+ \w+ \+- ",
    "timeit": rb"^\d+ loops?, best of \d+: \S+ \w+ per loop$",
}
_SCANNED_BYTES = 1 << 15
# None of them is done sooner, so a quicker program has only quoted one, as `cat` does.
_LEAST_SECONDS = 0.15
_RUNS = {"asv": ("run", "continuous", "dev"), "pyperf": ("timeit", "command")}
_TURNS_ON, _TURNS_OFF = re.compile(r"--benchmark-|--codspeed"), re.compile(r"--benchmark-(disable|skip)$")
_USES_FIXTURE = re.compile(rb"def test\w*\([^)]*\bbenchmark\b")


def named_in(words: list[str], folder: Path) -> str | None:
    """The tool that a command's words start, with those of a shell's script."""
    for part in _commands(words):
        tool = tool_of(part)
        if tool == "timeit" or part == ["asv"] or (tool in _RUNS and set(part) & set(_RUNS[tool])):
            return tool
        if tool == "pytest" and not any(map(_TURNS_OFF.match, part)):
            # Where its output is hidden, the trial could not tell.
            is_hidden = any(word in ("|", "|&", ">", ">>", "&>") for word in words)
            if any(map(_TURNS_ON.match, part)) or (is_hidden and _has_benchmarks(part[1:], folder)):
                return _PYTEST
    return None


def _commands(words: list[str]) -> Iterator[list[str]]:
    """Each word that stands where a program does, with its arguments."""
    ends = [at for at, word in enumerate(words) if re.fullmatch(r"[|&;()<>]+", word)] + [len(words)]
    is_script = os.path.basename(words[0]).endswith("sh")
    for at, word in enumerate(words):
        follows = at - 1 in ends or re.fullmatch(r"run|env|exec|time|\w+=.*", words[at - 1])
        if not at or follows or is_python(word) or (is_script and at == 1):
            yield words[at : next(end for end in ends if end >= at)]


def _has_benchmarks(arguments: list[str], folder: Path) -> bool:
    named = [path for word in arguments if os.path.exists(path := folder / word.partition("::")[0])] or [folder]
    files = (file for path in named for file in (walk(path) if path.is_dir() else [path]))
    tests = (file for file in files if file.suffix == ".py" and "site-packages" not in file.parts)
    return any(_USES_FIXTURE.search(file.read_bytes()) for file in tests)


def seen_in(ended: Exit) -> str | None:
    """The tool whose output a program has printed, however it was started."""
    for path in ended.outputs.values() if ended.seconds > _LEAST_SECONDS else ():
        with path.open("rb") as stream:
            head = stream.read(_SCANNED_BYTES)
            stream.seek(max(path.stat().st_size - _SCANNED_BYTES, len(head)))
            text = re.sub(rb"\x1b\[[\d;]*m", b"", head + stream.read())
        if found := [tool for tool, sign in _SIGNS.items() if re.search(sign, text, re.MULTILINE)]:
            return found[0]
    return None


def complaint(tool: str) -> str:
    suite = "`kind: suite`, or `benchlib gate REV -- {}`".format("asv" if tool == "asv" else "pytest …")
    fix = f"to judge each benchmark, use {suite}"
    if tool in ("pyperf", "timeit"):
        fix = f"time the code with `kind: function`, or as a benchmark of {suite}, or read its figure with `metric`"
    return f"this runs {tool}, whose wall time does not follow the speed of the code; {fix}"
