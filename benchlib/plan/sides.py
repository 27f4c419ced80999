"""The files that differ between rivals' checkouts. Trials note which copies they read, and a gate asks about that."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from benchlib.store.hashes import Hashes
from benchlib.store.inputs import walk

_CODE = ".py .pyx .so .sh .c .cc .cpp .cu .cuh .h .hpp .rs .go .java .js .ts .jl .lua .pl .r .rb"
_PROSE = (".md", ".rst")


@dataclass
class Side:
    """One rival's view of the files that differ, by their names within a checkout."""

    # The content of its own copy, where it has one.
    own: dict[str, str] = field(default_factory=dict)
    # The paths of all copies that it might read.
    copies: dict[str, list[str]] = field(default_factory=dict)


def is_code(name: str) -> bool:
    return Path(name).suffix.lower() in _CODE.split()


class Checkouts:
    def __init__(self, hashes: Hashes) -> None:
        self._hashes = hashes
        self.sides = cache(self._sides)

    def _sides(self, trees: tuple[tuple[tuple[str, Path], ...], ...], spec: Path, named: frozenset[str]) -> list[Side]:
        """A rival's trees are folders or files, each with the name that it goes by. `named` are the commands' words."""
        files = [dict(_files_in(each)) for each in trees]
        differing = [
            name
            for name in _comparable(files)
            if (os.path.basename(name) in named or not name.lower().endswith(_PROSE))
            and not any(each.get(name) == spec for each in files)
            and self._differ([each.get(name) for each in files])
        ]
        beside_spec = {name: spec.parent / name for name in differing if (spec.parent / name).is_file()}
        copies = {
            name: sorted({str(each[name]) for each in [*files, beside_spec] if name in each}) for name in differing
        }
        return [
            Side({name: self._hashes.of(each[name]) for name in differing if name in each}, copies) for each in files
        ]

    def _differ(self, copies: Sequence[Path | None]) -> bool:
        present = list(filter(None, copies))
        if len(present) < len(copies):
            return True
        is_one_file = all(each.samefile(present[0]) for each in present)
        return not is_one_file and len(set(map(self._hashes.of, present))) > 1


def _files_in(trees: Iterable[tuple[str, Path]]) -> Iterable[tuple[str, Path]]:
    for name, root in trees:
        for path in walk(root) if root.is_dir() else [root]:
            yield os.path.normpath(name / path.relative_to(root)), path


def _comparable(files: list[dict[str, Path]]) -> list[str]:
    """What only one side has counts if it is code beside shared files. Elsewhere it is data, a build or a venv."""
    shared = set.intersection(*map(set, files))
    folders = set(map(os.path.dirname, shared))
    code = (name for each in files for name in each if is_code(name))
    return sorted(shared | {name for name in code if not shared or os.path.dirname(name) in folders})
