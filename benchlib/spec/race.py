"""The spec behind a race, and the files that carry its functions and arguments to the trials."""

import ctypes
import hashlib
import io
import operator
import os
import pickle
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from benchlib.components import registry
from benchlib.core.contracts import Refusal
from benchlib.core.settings import names_in, without
from benchlib.measure.inputs import parameters_of
from benchlib.spec.revisions import OPTIONS
from benchlib.spec.values import suggestion
from benchlib.spec.writing import SAVE_ELSEWHERE
from benchlib.store.files import encoded, is_users
from benchlib.store.ownership import refuse_to_replace, write_files
from benchlib.store.paths import Store

# The spec behind `benchlib.race`, and the files that carry its functions and arguments to the trials.
_RACE_SECONDS = 30
# Of a round: where `repeats` fixes their number, and where they start short and grow.
_FIXED_ROUND_SECONDS, _SHORT_ROUND_SECONDS = 0.15, 0.04
_TAKEN = ("kind", "function", "variant", "relative_to")
_PLAIN = (bool, int, float, str)
_CACHED = type(cache(int))
_MODULE = '''"""Written by benchlib.race. It loads the functions and the arguments that were raced."""

import importlib
import pickle
import sys
from collections import UserDict
from pathlib import Path

HERE = Path(__file__).parent
sys.path[:0] = [str((HERE / folder).resolve()) for folder in {folders!r}]

# The pickles use these. Naming them here makes their versions part of each trial's key.
{imports}

for module, values in pickle.loads((HERE / {values!r}).read_bytes()).items():
    vars(importlib.import_module(module)).update(values)


def load(content, what):
    try:
        return pickle.loads(content)
    except Exception as error:
        fix = "move the definitions out of the script or notebook, into a module that it imports"
        raise RuntimeError(f"{{what}} cannot be loaded in another process; {{fix}} ({{error!r}})") from None


class Functions(UserDict):
    """A trial loads only its own, so one that cannot be loaded fails alone."""

    def __getitem__(self, name):
        return load(self.data[name], f"`{{name}}`")


FUNCTIONS = Functions(pickle.loads((HERE / {functions!r}).read_bytes()))


def arguments():
    return load((HERE / {arguments!r}).read_bytes(), "the arguments")
'''


_SIZE = "size"


def with_sizes(settings: Mapping[str, Any], sizes: Any) -> dict[str, Any]:
    """They become the axis `size`, which `make_inputs` receives under that name, or else as its first argument."""
    make, matrix = settings.get("make_inputs"), settings.get("matrix", {})
    if not isinstance(sizes, Iterable) or isinstance(sizes, str | Mapping) or not (sizes := list(sizes)):
        raise Refusal("`sizes` must list one size or more, as in sizes=[10, 1000]")
    if not isinstance(matrix, Mapping) or _SIZE in matrix:
        raise Refusal(f"with `sizes`, `matrix` must be a dict of other axes than `{_SIZE}`")
    sized = {**settings, "matrix": {_SIZE: sizes, **matrix}}
    if not callable(make) or _SIZE in (named := parameters_of(make)):
        return sized
    if not named or next(iter(named)) == "seed":
        raise Refusal(f"`make_inputs` does not take the size; write it as in make_inputs=lambda {_SIZE}: (…,)")
    # Lambdas travel by value, so the trial need not import this module.
    if "seed" in named:
        return sized | {"make_inputs": lambda size, seed, **others: make(size, seed=seed, **others)}
    return sized | {"make_inputs": lambda size, **others: make(size, **others)}


class FunctionRace:
    def __init__(self, functions: Mapping[str, Callable[..., Any]], args: Any, settings: Mapping[str, Any]) -> None:
        _review(functions, args, settings)
        self._names, self._settings, self._modules = list(functions), settings, set[str]()
        self._pickles = {
            "functions": pickle.dumps({name: self._pickled(one, f"`{name}`") for name, one in functions.items()}),
            "arguments": self._pickled(settings.get("make_inputs", args), "the arguments"),
        }
        self._pickles["values"] = pickle.dumps(_plain_values(self._modules))
        given = args.values() if isinstance(args, dict) else args
        self._files = [os.path.relpath(arg) for arg in given if isinstance(arg, str | Path) and os.path.isfile(arg)]

    @contextmanager
    def folder_in(self, store: Store) -> Iterator[Path]:
        """Only its owner can read it, and it goes afterwards, since the arguments may hold a secret."""
        folder = store.raced(hashlib.sha256(b"".join(self._pickles.values())).hexdigest()[:16]).absolute()
        made = [parent for parent in folder.parents if not parent.exists()]
        folder.mkdir(0o700, parents=True, exist_ok=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # they hold results, unless the race was refused
                for parent in made:
                    parent.rmdir()

    def write_beside(self, path: Path) -> dict[str, Any]:
        """Gives the spec, for a file at `path` with the current folder as its own."""
        folder, stem = path.absolute().parent, re.sub(r"\W", "_", path.stem) + "_raced"
        names = {part: f"{stem}_{part}.pickle" for part in self._pickles}
        folders = [os.path.relpath(root, folder.resolve()) for root in _import_roots()]
        imports = "\n".join(f"import {name}" for name in sorted(self._modules))
        # The module comes first, since the pickles are recognised by it.
        maker = "make_inputs" if "make_inputs" in self._settings else "arguments"
        module = _MODULE + "\n\nmake_inputs = arguments()\n" * (maker == "make_inputs")
        files = {folder / f"{stem}.py": encoded(module.format(folders=folders, imports=imports, **names))}
        files |= {folder / names[part]: content for part, content in self._pickles.items()}
        refuse_to_replace([path, *files], SAVE_ELSEWHERE)
        write_files(files, SAVE_ELSEWHERE)

        def located(name: str) -> str:
            return os.path.relpath(folder.resolve() / name)

        given = without(self._settings, "make_inputs")
        inputs = [inputs] if isinstance(inputs := given.pop("inputs", []), str | os.PathLike) else inputs
        return {
            "kind": "function",
            "function": f"{located(stem)}.py:FUNCTIONS",
            "make_inputs": f"{located(stem)}.py:{maker}",
            "inputs": [*map(located, names.values()), *self._files, *inputs],
            "matrix": {"variant": self._names, **given.pop("matrix", {})},
            "compare": {"axis": "variant", "max_seconds": _RACE_SECONDS, **given.pop("compare", {})},
            "min_seconds": _FIXED_ROUND_SECONDS if "repeats" in given else _SHORT_ROUND_SECONDS,
            **given,
        }

    def _pickled(self, value: Any, what: str) -> bytes:
        pickler = _Pickler(stream := io.BytesIO())
        try:
            pickler.dump(value)
        except Exception as error:  # an object's own pickling may raise anything
            raise Refusal(
                f"{what} cannot be sent to another process: {error}; "
                "leave that object out, or pass a function that makes it as `make_inputs`"
            ) from None
        self._modules |= pickler.modules
        return stream.getvalue()


def _import_roots() -> list[Path]:
    """The folders on this process's path that a trial's interpreter would not look in by itself."""
    libraries = [Path(prefix, name).resolve() for prefix in (sys.prefix, sys.base_prefix) for name in ("lib", "lib64")]
    folders = dict.fromkeys(Path(entry).resolve() for entry in sys.path)
    return [folder for folder in folders if folder.is_dir() and not any(map(folder.is_relative_to, libraries))]


def _plain_values(modules: set[str]) -> dict[str, dict[str, Any]]:
    """Those of the user's own modules, which the caller may have set since it imported them."""
    roots, found = _import_roots(), {}
    for name in sorted(modules):
        module = vars(sys.modules[name])
        file = Path(module.get("__file__") or "/").resolve()
        if any(map(file.is_relative_to, roots)) and is_users(file):
            plain = {key: value for key, value in module.items() if type(value) in _PLAIN}
            found[name] = {key: value for key, value in plain.items() if not key.startswith("__")}
    return found


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It notes the modules that loading will import."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _CACHED and _is_local(cached := value.__wrapped__):  # pickle would only name it
            return operator.call, (_Decorator(value.cache_parameters()), cached)
        if type(value) is getattr(sys.modules.get("numpy"), "ndarray", None) and _is_strided(value):
            return _with_strides(value)
        reduced = super().reducer_override(value)
        if isinstance(value, ModuleType):
            self._note(value.__name__)
        elif callable(value) and reduced is NotImplemented:
            self._note(getattr(value, "__module__", None))
        return reduced

    def _note(self, name: str | None) -> None:
        if name and name != "__main__" and name.partition(".")[0] not in ("benchlib", "cloudpickle", "builtins"):
            is_importable = getattr(sys.modules.get(name), "__spec__", None) and re.fullmatch(r"(?!\d)[\w.]+", name)
            self.modules |= {name} if is_importable else set()


def _is_strided(array: Any) -> bool:
    return not (array.flags.forc or array.dtype.hasobject)


def _with_strides(view: Any) -> tuple[Any, ...]:
    """With all the memory that it spans. NumPy would pickle a compact copy, which is quicker to read."""
    reaches = [(length - 1) * stride for length, stride in zip(view.shape, view.strides, strict=True)]
    before = sum(-reach for reach in reaches if reach < 0)
    span = (ctypes.c_char * (sum(map(abs, reaches)) + view.itemsize)).from_address(view.ctypes.data - before)
    return type(view), (view.shape, view.dtype, bytearray(span), before, view.strides)


class _Decorator:
    """It loads as the `lru_cache` with these parameters."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self._parameters = parameters

    def __reduce__(self) -> tuple[Any, ...]:
        return lru_cache, (self._parameters["maxsize"], self._parameters["typed"])


def _is_local(function: Any) -> bool:
    return function.__module__ == "__main__" or "<" in function.__qualname__


def _review(functions: Any, args: Any, settings: Mapping[str, Any]) -> None:
    if not isinstance(functions, Mapping) or len(functions) < 2:
        raise Refusal('a race takes two functions or more, by name, as in race({"old": f, "new": g}, args=(x,))')
    for name, function in functions.items():
        if not (isinstance(name, str) and name):
            raise Refusal(f"{name!r:.80} cannot name a function; use text")
        if not callable(function):
            raise Refusal(f"`{name}` is a {type(function).__name__}; give the function itself, without calling it")
    if type(args) is not tuple and not (type(args) is dict and all(isinstance(key, str) for key in args)):
        raise Refusal(f"args is a {type(args).__name__}; write a tuple such as args=(x,), or a dict of keywords")
    known = [*registry.kind("function").options, "repeats", "compare", "matrix"]
    for name, value in settings.items():
        if name in _TAKEN or name not in known:
            fix = suggestion(name, set(known) - set(_TAKEN))
            raise Refusal(f"race takes no `{name}`; the functions' arguments go in `args`, or else {fix}")
        if name in ("compare", "matrix") and not isinstance(value, Mapping):
            raise Refusal(f"`{name}` must be a dict, as it is a mapping in a spec")
    _review_inputs(args, settings, [*known, *OPTIONS])


def _review_inputs(args: Any, settings: Mapping[str, Any], known: list[str]) -> None:
    invented = [str(axis) for axis in settings.get("matrix", {}) if str(axis).partition(".")[0] not in known]
    if "make_inputs" not in settings and invented:
        raise Refusal(
            f"nothing receives `{invented[0]}`; in place of `args`, pass a function that returns them, "
            f"as in make_inputs=lambda {', '.join(invented)}: (…,)"
        )
    if "make_inputs" in settings and not callable(settings["make_inputs"]):
        raise Refusal("`make_inputs` is no function; give the function itself, which returns the arguments")
    if "make_inputs" in settings and args:
        raise Refusal("`make_inputs` makes the arguments; remove `args`")


# The spec behind `benchlib race`.
# What quotes and backslashes protect, and then what only a shell can carry out.
_PROTECTED = re.compile(r"""'[^']*'|"[^"$`\\]*"|\\.""")
_FOR_A_SHELL = re.compile(r"[|&;<>()$`*?\[\n]|(^|\s)[~#!]|^\s*\w+=")
_OPERATOR = re.compile(r"[012]?[|&;<>]+(&?[12]|/dev/null)?")


def command_race(lines: Sequence[str]) -> dict[str, Any]:
    """If one command needs a shell they all get one, so that none is spared the time that it takes to start."""
    if len(lines) < 2:
        raise Refusal("a race takes two commands or more, each in quotes, as in: benchlib race 'sort a' 'sort -n a'")
    commands = list(map(split_line, lines))
    has_shell = any(map(needs_shell, lines, commands))
    values: list[Any] = list(lines) if has_shell else commands
    for line, value in zip(lines, values, strict=True):
        if values.count(value) > 1:
            raise Refusal(f"`{line}` is there twice; remove one")
    if has_shell:
        # A setting's value is inserted as it is, whatever braces it holds.
        # Without pipefail, a pipeline whose first program does not even exist would win.
        shell = {"command": ["bash", "-c", "set -o pipefail; {script}"]}
        return {
            "kind": "command",
            **shell,
            "matrix": {"script": values},
            "compare": {"axis": "script", "max_seconds": _RACE_SECONDS},
        }
    for program, *_ in commands:
        if not shutil.which(os.path.expanduser(program)):
            raise Refusal(f"there is no program `{program}`; check its name, and put each command in quotes")
    return {
        "kind": "command",
        "matrix": {"command": values},
        "compare": {"axis": "command", "max_seconds": _RACE_SECONDS},
    }


def split_line(line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError:
        raise Refusal(f"`{line}` has an open quote or ends in a backslash; close it") from None
    if not words:
        raise Refusal("one of the commands is empty; remove it")
    return words


def needs_shell(line: str, words: list[str]) -> bool:
    """Also for words that a spec's `command` would take for placeholders, or refuse as a shell's."""
    is_misread = names_in({"command": words}) or any("{{" in word or _OPERATOR.fullmatch(word) for word in words)
    return bool(is_misread or _FOR_A_SHELL.search(_PROTECTED.sub("_", line)))
