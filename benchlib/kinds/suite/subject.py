"""The suite that a command names: its tool, its interpreter and its files."""

import os
import re
import shlex
from argparse import ArgumentError, ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchlib.components import command_line
from benchlib.components.interpreters import find_program, is_python
from benchlib.core.contracts import Failure
from benchlib.core.settings import Settings, fill_words
from benchlib.store.files import is_users
from benchlib.store.inputs import walk

PYTEST, ASV = "pytest", "asv"
_TOOLS = {"pytest": PYTEST, "py.test": PYTEST, "asv": ASV}
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
_TEST_FILE = re.compile(r"(test_.*|.*_test|bench.*|conftest)\.py")
_MEMORY, _TRACKED = r"peakmem_|PeakMem[A-Z_]", r"track_|Track[A-Z_]"
_STRING_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|//.*|/\*[\s\S]*?\*/""")
_BENCHMARK_DIR = re.compile(r"""\bbenchmark_dir["']?\s*:\s*["'](.*?)["']""")


class Invocation(NamedTuple):
    tool: str
    program: str
    arguments: list[str]


def invocation(settings: Settings) -> Invocation:
    """Raises Failure."""
    program, *arguments = fill_words(settings["command"], settings) or [""]
    tool = _TOOLS.get(os.path.basename(program))
    if is_python(program) and arguments[:1] == ["-m"] and arguments[1:]:
        tool, arguments = _TOOLS.get(arguments[1]), arguments[2:]
    if not tool:
        fix = "begin it with pytest, python -m pytest or asv, and name another environment under `python`"
        raise Failure(f"`{shlex.join([program, *arguments])}` runs no suite; {fix}")
    if tool == ASV:
        asv_options(arguments)
    return Invocation(tool, program, arguments)


def asv_options(arguments: list[str]) -> Namespace:
    """Those that say where and for how long asv would measure are ours to decide, and are passed over."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--bench", "-b", action="append", default=[])
    parser.add_argument("--config")
    parser.add_argument("--python")
    parser.add_argument("--environment", "-E")
    for flags in (("--quick", "-q"), ("--show-stderr", "-e"), ("--verbose", "-v"), ("--dry-run", "-n")):
        parser.add_argument(*flags, action="store_true")
    try:
        options, rest = parser.parse_known_args(arguments)
        for pattern in options.bench:
            re.compile(pattern)
    except (ArgumentError, re.error) as error:
        raise Failure(f"asv's arguments cannot be read ({error}); write them as in: asv run --bench PATTERN") from None
    if rest := rest[rest[:1] in (["run"], ["dev"], ["continuous"]) :]:
        fix = "keep --bench and --config, and name commits under `revision`"
        raise Failure(f"benchlib runs the benchmarks itself, and has no use for `{shlex.join(rest)}`; {fix}")
    return options


def python_of(settings: Settings, folder: Path) -> str:
    """The project's own interpreter. asv makes environments, so the one that it is installed in says nothing."""
    (tool, program, _), cwd = invocation(settings), command_line.cwd_of(settings)
    if "/" in program:
        python = program if is_python(program) else os.path.join(os.path.dirname(program), "python")
        return python if python.startswith("~") else os.path.join(cwd, python)
    if is_python(program):
        return program
    if tool == PYTEST and (found := find_program(program, settings, folder)):
        with suppress(OSError), open(found, errors="replace") as script:
            named = filter(is_python, re.sub("^#!", "", script.readline(1000)).split())
            for python in (*named, os.path.join(os.path.dirname(found), "python")):
                if find_program(python, settings, folder):
                    return python
    return next((name for name in ("python", "python3") if find_program(name, settings, folder)), "python")


def working_folder(settings: Settings, folder: Path) -> Path:
    return Path(os.path.normpath(folder / command_line.cwd_of(settings)))


def import_roots(here: Path) -> list[Path]:
    """Where the project that lies around a folder keeps its packages."""
    homes = (home for home in (here, *here.parents) if any(os.path.exists(home / name) for name in _PROJECT_FILES))
    project = next(homes, here)
    return [root for root in (project / "src", project) if root.is_dir() and not (root / "__init__.py").exists()]


def benchmark_dir(arguments: list[str], here: Path) -> Path:
    """From asv's configuration, which is JSON with comments. Raises Failure."""
    named = asv_options(arguments).config
    for file in [here / named] if named else [here / "asv.conf.json", here / "asv.conf.jsonc"]:
        with suppress(OSError):
            text = _STRING_OR_COMMENT.sub(lambda found: found[1] or "", file.read_text("utf-8-sig", "replace"))
            written = _BENCHMARK_DIR.search(text)
            return Path(os.path.normpath(file.parent / (written[1] if written else "benchmarks")))
    raise Failure(f"there is no {named or 'asv.conf.json'}; name it with --config, or its folder under `cwd`")


def suite_files(settings: Settings, here: Path) -> list[Path]:
    """The Python files that may hold its benchmarks. A trial also notes any other that it reads."""
    tool, _, arguments = invocation(settings)
    if tool == ASV:
        with suppress(Failure):  # its trial will say so
            return _python_files(benchmark_dir(arguments, here))
        return []
    named = (here / word.partition("::")[0] for word in arguments if not word.startswith("-"))
    if paths := [path for path in named if os.path.exists(path)]:
        return sorted({file for path in [*paths, here / "conftest.py"] for file in _python_files(path)})
    return [file for file in _python_files(here) if _TEST_FILE.fullmatch(file.name)]


def _python_files(path: Path) -> list[Path]:
    files = walk(path) if path.is_dir() else [path]
    return [file for file in files if file.suffix == ".py" and file.is_file() and is_users(file)]


def measures_memory(name: str) -> bool:
    return _is_asvs(name, _MEMORY)


def is_untimed(name: str) -> bool:
    return _is_asvs(name, f"{_MEMORY}|{_TRACKED}")


def _is_asvs(name: str, prefix: str) -> bool:
    function = name.partition("(")[0]
    return "::" not in function and bool(re.match(prefix, function.rpartition(".")[2]))
