"""The words of a program that a spec names, from its settings."""

# A command's words, from its settings.
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchlib.components.interpreters import PYTHON_NAMES, is_python
from benchlib.core.settings import Settings, as_list, fill, fill_words, lists_in
from benchlib.store.inputs import locate, named_in_variables, possible_files

_SHELL_SYNTAX = re.compile(r"\|[|&]?|&&?|;|<{1,3}|[012&]?>>?(&[12]|/dev/null)?")


def as_written(settings: Settings) -> dict[str, list[str]]:
    """The programs of a trial, by their settings' names, in the order in which they run."""
    prepare = settings.get("prepare")
    return ({"prepare": prepare} if prepare else {}) | {"command": settings["command"]}


def cwd_of(settings: Settings) -> str:
    """From the trial's folder, which need not be the spec's. It is empty for that folder itself."""
    return os.path.expanduser(fill(settings.get("cwd") or "", settings))


def filled(written: list[str], settings: Settings, folder: Path) -> list[str]:
    argv = fill_words(written, settings)
    if argv[0] in PYTHON_NAMES and (python := settings["python"]):
        argv[0] = str(locate(python, folder)) if "/" in python and cwd_of(settings) else python
    if argv[0].startswith("~"):
        argv[0] = str(locate(argv[0], folder))
    return argv


def words_of(argv: list[str]) -> list[str]:
    """The arguments, with the script of `sh -c` split into its own words, since those name files too."""
    if _has_script(argv):
        lexer = shlex.shlex(argv[2], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with suppress(ValueError):  # an open quote, which the shell will report
            return [argv[0], *lexer, *argv[3:]]
    return argv


def tool_of(words: list[str]) -> str:
    """The name of the program, or of the module after `python -m`."""
    name = os.path.basename(words[0]) if words else ""
    if is_python(name):
        found = re.match(r"(?:-[WX]\0[^\0]+\0|-[^cm\0][^\0]*\0)*-m\0?([\w.]+)", "\0".join(words[1:]))
        name = found[1] if found else name
    return "pytest" if name in ("py.test", "pytest-3") else name


def named_files(arguments: list[str], settings: Settings, folder: Path) -> list[str]:
    """The texts that may name a file, as paths from the trial's folder."""
    if not (cwd := cwd_of(settings)):
        return possible_files(arguments, folder)
    texts = [*possible_files(arguments, folder / cwd), *named_in_variables(settings, folder / cwd)]
    return [text if text.startswith("~") else os.path.join(cwd, text) for text in texts]


def mistakes(written: list[str], settings: Settings, folder: Path) -> Iterator[str]:
    for place, argument in enumerate(written):
        if _SHELL_SYNTAX.fullmatch(argument):
            yield (
                f"`{argument}` meets no shell here, so the program would get it as an argument; "
                'for a pipe or a redirection write [sh, -c, "…"], and for the character itself use a setting'
            )
        for name in [] if place == 2 and _has_script(written) else lists_in(argument, settings):
            if argument != f"{{{name}}}":
                yield (
                    f'`{name}` is a list, which cannot be a part of the argument `{argument}`; write "{{{name}}}" as '
                    "an item of its own, or to try several values, list them under `matrix`"
                )
    if not fill_words(written, settings):
        yield "its lists are empty, so it names no program; begin it with one"
    program = written[0]
    if " " in program and "/" not in program.split()[0] and not os.path.exists(folder / cwd_of(settings) / program):
        yield f"no shell splits `{program}`; make each argument an item: {as_list(program)}"


def _has_script(argv: list[str]) -> bool:
    return (
        len(argv) > 2 and Path(argv[0]).name in ("sh", "bash", "dash", "zsh") and bool(re.fullmatch(r"-\w*c", argv[1]))
    )
