"""The script: running it as Python would, and wrapping torch's functions around it."""

import functools
import importlib.util
import os
import random
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, Self

from benchlib.components.interpreters import is_python
from benchlib.core.scripts import Site
from benchlib.core.settings import Settings, fill_words
from benchlib.store.files import is_users

ONE_PROCESS = "only a script that trains in one process can be measured"
_LAUNCHER = re.compile(r"torchrun|accelerate|deepspeed|mpirun|mpiexec|srun|torch\.distributed\.\w+|accelerate\..*")
# They change nothing that a step does.
_HARMLESS_FLAGS = ("-u", "-B")


class Program(NamedTuple):
    name: str
    is_module: bool
    arguments: list[str]

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Raises ValueError."""
        python, *words = fill_words(settings["command"], settings)
        while words and words[0] in _HARMLESS_FLAGS:
            del words[0]
        is_module = words[:1] == ["-m"]
        name, *arguments = words[is_module:] or [""]
        if _LAUNCHER.fullmatch(launcher := name if is_module else os.path.basename(python)):
            raise ValueError(f"{launcher} starts several ranks, and {ONE_PROCESS}; start it as `python SCRIPT …`")
        if not is_python(python) or not name:
            raise ValueError("the command must be `python SCRIPT …` or `python -m MODULE …`")
        if name.startswith("-"):
            raise ValueError(f"Python's option {name} cannot be passed on; leave it out, or set its variable in `env`")
        return cls(name, is_module, arguments)

    def run(self, has_import_path: bool) -> None:
        """With `has_import_path`, PYTHONPATH has the script's folder already, after the spec's `source`."""
        sys.argv[:] = [self.name, *self.arguments]
        if not has_import_path:
            sys.path.insert(0, os.getcwd() if self.is_module else str(Path(self.name).resolve().parent))
        if self.is_module:
            runpy.run_module(self.name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(self.name), run_name="__main__")


def once_torch_is_imported(prepare: Callable[[Any], None]) -> None:
    """A script may first set variables that torch reads as it loads."""
    if torch := sys.modules.get("torch"):
        prepare(torch)
        return

    def execute(run_module: Any, module: Any) -> None:
        run_module(module)
        prepare(module)

    class Finder:
        is_looking = False

        def find_spec(self, name: str, *_: object) -> Any:
            if name != "torch" or self.is_looking:
                return None
            self.is_looking = True
            spec: Any = importlib.util.find_spec(name)
            self.is_looking = False
            if spec:
                wrap(spec.loader, "exec_module", execute)
            return spec

    sys.meta_path.insert(0, Finder())


def seed_all(seed: int) -> None:
    random.seed(seed)
    with suppress(ImportError):
        importlib.import_module("numpy.random").seed(seed % 2**32)
    sys.modules["torch"].manual_seed(seed)


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """From now on `around` is called in its place, and gets the original before the arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return around(original, *arguments, **keywords)

    setattr(owner, name, wrapper)


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """The innermost first."""
    while frame:
        yield frame
        frame = frame.f_back


def is_users_frame(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith("<") and is_users(frame.f_code.co_filename)


def calling_site(made: object = None) -> Site:
    """The user's line that is running. The constructors of what is being `made` do not count."""
    through = ""
    for frame in stack(sys._getframe(1)):
        if frame.f_code.co_name == "__init__" and frame.f_locals.get("self", frame) is made:
            continue
        if is_users_frame(frame):
            return Site(os.path.abspath(frame.f_code.co_filename), frame.f_lineno, through)
        if (library := frame.f_globals.get("__name__", "").partition(".")[0]) not in ("torch", "benchlib"):
            through = library
    return Site(through=through)
