"""Following Python imports without running them."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from pathlib import Path

import benchlib

_PACKAGE_ROOT = Path(benchlib.__file__).resolve().parents[1]
_SETS_VARIABLE = re.compile(rb"environ(\[[^\]]*\] *=[^=]|\.setdefault|\.update| *\|=)|putenv|load_dotenv")
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


@dataclass
class Reach:
    """What some code can import."""

    files: set[Path] = field(default_factory=set)
    # Top-level modules that lie under none of the roots: libraries.
    external: set[str] = field(default_factory=set)
    # Those of them that a file imports whenever it runs.
    certain: set[str] = field(default_factory=set)
    edits_path: bool = False
    edits_variables: bool = False


def users_reach(code: str, files: Sequence[Path], roots: Sequence[Path]) -> Reach:
    """All that `code` and `files` import from `roots`, in functions too. benchlib is accounted for apart."""
    return _follow(code, files, roots, own=False)


def own_files(modules: Sequence[str]) -> dict[str, Path]:
    """The files of benchlib that these modules of it use."""
    reach = _follow("\n".join(f"import {module}" for module in modules), [], [_PACKAGE_ROOT], own=True)
    return {str(path.relative_to(_PACKAGE_ROOT)): path for path in reach.files}


def _follow(code: str, files: Sequence[Path], roots: Sequence[Path], own: bool) -> Reach:
    reach, resolve = Reach(set(files)), cache(partial(_resolve, roots=roots))
    pending: list[tuple[Path | None, bytes]] = [(None, code.encode(errors="replace"))]
    pending += [(file, file.read_bytes()) for file in files]
    while pending:
        importer, source = pending.pop()
        reach.edits_path |= b"sys.path" in source
        reach.edits_variables |= not own and bool(_SETS_VARIABLE.search(source))
        for level, module, is_certain in _imports(source):
            top = module.partition(".")[0]
            if level and importer:
                found = _resolve(module, importer.parents[level - 1 : level])
            elif level or (top == "benchlib") != own:
                continue
            elif not (found := resolve(module)):
                reach.external.add(top)
                reach.certain |= {top} if is_certain else set()
            pending += [(file, file.read_bytes()) for file in found if file not in reach.files]
            reach.files.update(found)
    return reach


def _resolve(module: str, roots: Sequence[Path]) -> list[Path]:
    """The files that importing a module runs: those of its packages, and its own."""
    for root in roots:
        found, folder = [], root
        for part in module.split("."):
            candidates = [folder / part / "__init__.py", folder / f"{part}.py"]
            found += [file for file in candidates if file.is_file()][:1]
            folder /= part
        if found:
            return found
    return []


@lru_cache(maxsize=4096)
def _imports(source: bytes) -> list[tuple[int, str, bool]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return [
                (*found, isinstance(statement, ast.Import | ast.ImportFrom))
                for statement in ast.parse(source).body
                for found in _imported_by(statement)
            ]
    except (SyntaxError, ValueError):  # its trial will say so
        return []


def _imported_by(node: ast.AST) -> Iterator[tuple[int, str]]:
    """Each module with its number of leading dots. In `from a import b`, b may be a module too."""
    if isinstance(node, ast.Import):
        yield from ((0, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ((node.level, ".".join(filter(None, [node.module, alias.name]))) for alias in node.names)
    never_runs = isinstance(node, ast.If) and "TYPE_CHECKING" in (
        getattr(node.test, name, "") for name in ("id", "attr")
    )
    # An expression holds no statement, and most of a tree is expressions.
    for part in ("orelse",) if never_runs else _BLOCKS:
        for inner in getattr(node, part, ()):
            yield from _imported_by(inner)
