"""Running a problem's file with other sizes than its own."""

import ast
import sys
from pathlib import Path
from types import ModuleType

from benchlib.components import plugins
from benchlib.core.settings import Settings, revived


def assigned(statement: ast.stmt) -> set[str]:
    nodes = ast.walk(statement) if isinstance(statement, ast.Assign | ast.AnnAssign) else ()
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def resized(file: Path, sizes: Settings, name: str) -> ModuleType:
    """Each size is put in right after the file's own, so that what the file derives from it follows."""
    module = sys.modules[name] = ModuleType(name)

    def resize(key: str) -> None:
        size = revived(sizes[key])
        is_shape = isinstance(getattr(module, key), tuple) and isinstance(size, list)  # YAML has no tuples
        setattr(module, key, tuple(size) if is_shape else size)

    body = []
    for statement in ast.parse(file.read_bytes(), file).body:
        body.append(statement)
        body += [ast.parse(f"__resize__({key!r})").body[0] for key in sizes.keys() & assigned(statement)]
    vars(module).update(__file__=str(file), __package__=plugins.import_around(file), __resize__=resize)
    exec(compile(ast.Module(body, []), file, "exec"), vars(module))
    return module
