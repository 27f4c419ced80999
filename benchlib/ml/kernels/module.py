"""A problem in KernelBench's form: a file with `Model`, `get_inputs` and `get_init_inputs`."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from benchlib.components import plugins
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings, revived
from benchlib.core.text import did_you_mean
from benchlib.ml.contracts.compute import Kernel, Operation
from benchlib.store.inputs import locate

_PARTS = ("Model", "get_inputs", "get_init_inputs")


def _assigned(statement: ast.stmt) -> set[str]:
    nodes = ast.walk(statement) if isinstance(statement, ast.Assign | ast.AnnAssign) else ()
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def resized(file: Path, sizes: Settings, name: str) -> ModuleType:
    """Runs the file with other sizes. Each is set right after the file's own, so that what derives from it follows."""
    module = sys.modules[name] = ModuleType(name)

    def resize(key: str) -> None:
        size = revived(sizes[key])
        is_shape = isinstance(getattr(module, key), tuple) and isinstance(size, list)  # YAML has no tuples
        setattr(module, key, tuple(size) if is_shape else size)

    body = []
    for statement in ast.parse(file.read_bytes(), file).body:
        body.append(statement)
        body += [ast.parse(f"__resize__({key!r})").body[0] for key in sizes.keys() & _assigned(statement)]
    vars(module).update(__file__=str(file), __package__=plugins.import_around(file), __resize__=resize)
    exec(compile(ast.Module(body, []), file, "exec"), vars(module))
    return module


class Module(Kernel):
    summary = "A torch module with its inputs, from a file in KernelBench's form."
    has_flops = False
    options: ClassVar = {
        "path": Option(TEXT, "The problem's file.", required=True, is_path=True),
        "sizes": Option({"type": "object"}, "Values in place of those that the file assigns at its top level."),
    }

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        if not (file := locate(options["path"], folder)).is_file() or file.suffix != ".py":
            yield "path", f"there is no Python file {file}; write its path relative to the spec file"
            return
        try:
            statements = ast.parse(file.read_bytes()).body
        except (SyntaxError, ValueError) as error:
            yield "path", f"{file} is not valid Python: {error}; correct it"
            return
        numbers = sorted({name for statement in statements for name in _assigned(statement)})
        defined = {*numbers, *(getattr(statement, "name", "") for statement in statements)}
        defined |= {name.asname or name.name for statement in statements for name in getattr(statement, "names", ())}
        if missing := [name for name in _PARTS if name not in defined]:
            yield "path", f"{file.name} defines no `{missing[0]}`; a problem needs {', '.join(_PARTS)}"
        for name in (name for name in options["sizes"] or {} if name not in numbers):
            fix = did_you_mean(name, numbers) or f"it sets {', '.join(numbers) or 'nothing'}"
            yield "sizes", f"{file.name} does not set `{name}`; {fix}"

    def build(self, options: Settings, direction: str, ranks: int) -> Operation:
        """Besides its options it needs the trial's `dtype`, `device`, `seed`, `vary_inputs` and `candidate`."""
        from benchlib.ml.kernels import _problem

        return _problem.operation_of(options)


COMPONENT = Module()
