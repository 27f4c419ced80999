"""What a function's code can write to, read from its instructions."""

import dis
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from types import CodeType, FunctionType

from benchlib.kinds.function.state import Held, code_within, is_users

_ASSIGNS, _SETS_ITEM = {"STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"}, "STORE_SUBSCR"
_ADDING_METHODS = {"setdefault", "update", "append"}


class Assignments:
    def __init__(self, state: Iterable[Held]) -> None:
        self._variables, self._assigns_any, self.adds_items = set[str](), False, False
        # The names of the containers to which the user's own code adds, and the texts that are written in any code.
        self.containers = set[str]()
        self.texts = set[str]()
        for held in state:
            if isinstance(held.value, cached_property):
                self._variables.add(held.name)
            elif isinstance(held.value, FunctionType) and held.value.__name__ != "__init__":
                for code in code_within(held.value.__code__):
                    self._read(code)

    def assigns(self, held: Held) -> bool:
        return held.owner is not None and (self._assigns_any or held.name in self._variables)

    def _read(self, code: CodeType) -> None:
        self._assigns_any |= not {"setattr", "__dict__"}.isdisjoint(code.co_names)
        self.texts |= {constant for constant in code.co_consts if isinstance(constant, str)}
        # By where an expression starts in the source, the last name in it: `seen` for `self.seen[key]`.
        names, containers = dict[object, str](), set[str]()
        for before, step in pairwise(dis.get_instructions(code)):
            start = step.positions and (step.positions.lineno, step.positions.col_offset)
            if step.opname in _ASSIGNS:
                self._variables.add(step.argval)
            elif step.opname == _SETS_ITEM:
                containers.add(names.get(start, ""))
            elif step.opname.startswith("LOAD_") and isinstance(step.argval, str):
                names[start] = step.argval
                containers |= {str(before.argval)} if step.argval in _ADDING_METHODS else set()
        self.adds_items |= bool(containers)
        self.containers |= containers if is_users(code.co_filename) else set()
