"""What a command stands on, as far as its words show."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from benchlib.components import interpreters, plugins
from benchlib.core.tasks import Task
from benchlib.plan.dependencies import Dependencies


def add_command(words: Sequence[str], used: Dependencies, task: Task, cwd: str) -> None:
    """Add the program and its Python code to `used`, and tell `task` where that code imports from."""
    settings, folder, here = used.settings, used.folder, (used.folder / cwd).resolve() if cwd else used.folder
    scripts = [here / word for word in words if word.endswith(".py") and os.path.isfile(here / word)]
    pythons = list(filter(interpreters.is_python, words))
    program = interpreters.find_program(words[0], settings, folder, cwd)
    if program and not interpreters.is_python(program):
        used.add_file(os.path.basename(program), Path(program))
        if shebang := _python_in_shebang(Path(program)):
            scripts.append(Path(program))
            pythons.insert(0, shebang)

    homes = list(dict.fromkeys(script.resolve().parent for script in scripts))
    source = [plugins.import_root(settings, folder)] if settings["source"] else []
    if source:
        # Nothing can watch a command's imports, so all of its import root counts.
        used.add_tree(source[0], source[0])
        task.import_path = list(dict.fromkeys([*map(str, [*homes, here]), *task.import_path]))
    if not (scripts or pythons):
        return

    name = next(iter(pythons), "python")
    is_chosen = settings["python"] and name in interpreters.PYTHON_NAMES
    found = None if is_chosen else interpreters.find_program(name, settings, folder, cwd)
    python = used.interpreter(found, cwd)
    used.add_libraries([], python)
    if source and not python.has_safe_path:
        used.warnings.append("before Python 3.11, modules beside the script hide those under `source`; move the script")
    for script in scripts:
        used.add_code("", [script], [*source, script.resolve().parent, *python.user_roots], python)
    for flag, value in pairwise(words[words.index(name) :] if name in words else words):
        if flag == "-c":
            used.add_code(value, [], [*source, here, *python.user_roots], python)
        elif flag == "-m":
            used.add_module(f"{value}.__main__", [*source, here, *python.user_roots], python)


def _python_in_shebang(program: Path) -> str | None:
    with program.open("rb") as stream:
        line = re.match(rb"#!(.*)", stream.read(256))
    return next(filter(interpreters.is_python, os.fsdecode(line[1]).split()), None) if line else None
