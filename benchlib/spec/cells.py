"""Expanding `matrix`, `exclude` and `include` into cells: flat mappings of settings, still as written."""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence

from benchlib.core.contracts import Kind
from benchlib.core.settings import Settings, caption, label, revived, within
from benchlib.spec.document import Items, Node, Pairs, Place, Problems, Text
from benchlib.spec.schema import MOST_TRIALS
from benchlib.spec.values import known_spelling, number, shown

Cell = dict[Text, Node]
# Stands in for a faulty axis, so that the rest of the spec can still be checked.
UNREADABLE = Text("", Place("", 0))


class Expander:
    def __init__(self, kind: Kind, document: Pairs, problems: Problems) -> None:
        self._kind, self._problems = kind, problems
        self._text = repr(document)

    def key(self, written: Text, known: Iterable[str] = ()) -> Text:
        """A setting's name in its proper letter case, unless a placeholder uses it as written."""
        if f"{{{written}}}" in self._text:
            return written
        head, dot, option = written.partition(".")
        name = known_spelling(head, [*self._kind.options, *known]) + dot + option
        return Text(self._kind.aliases.get(name.lower(), name), written.place)

    def is_only_reported(self, key: str) -> bool:
        return key in self._kind.options and self._kind.options[key].only_reported

    def flatten(self, entries: Iterable[tuple[Text, Node]]) -> Cell:
        """`dataset: {name: random, size: 8}` becomes `dataset: random` and `dataset.size: 8`."""
        cell: Cell = {}
        for written, node in entries:
            for key, value in self._parts(self.key(written), node):
                if key in cell:
                    self._problems.add(key.place, f"duplicate key `{key}`: it is set twice; keep one")
                cell[key] = value
        return cell

    def _parts(self, key: Text, node: Node) -> list[tuple[Text, Node]]:
        option = self._kind.options.get(key)
        if not (isinstance(node, Pairs) and option and (option.family or key == "env")):
            return [(key, node)]
        return [
            (Text(key if option.family and name.lower() == "name" else self.key(dotted), name.place), value)
            for name, value in node.entries()
            for dotted in [Text(f"{key}.{name}", name.place)]
        ]

    def axes(self, matrix: Node | None, fixed: Cell) -> dict[Text, list[Cell]]:
        axes: dict[Text, list[Cell]] = {}
        if matrix and not isinstance(matrix, Pairs):
            self._problems.add(matrix.place, "matrix must be a mapping of lists; write lines like `workers: [0, 2]`")
        for written, values in matrix.entries() if isinstance(matrix, Pairs) else []:
            key = self.key(written)
            if key in axes or (key in fixed and "." not in key):
                self._problems.add(key.place, f"`{key}` is set twice; fix it at the top level or vary it, not both")
            if self.is_only_reported(key):
                self._problems.add(key.place, f"`{key}` is no axis; set it at the top level, or in items of `include`")
            if not values:
                self._problems.add(key.place, f"the axis `{key}` is empty; list at least one value, or remove it")
            elif not isinstance(values, Items):
                self._problems.add(key.place, f"the axis `{key}` must be a list; write [{shown(values)}]")
            listed = values if isinstance(values, Items) else [values] if isinstance(values, Pairs) else []
            axes[key] = [self.flatten([(key, value)]) for value in listed] or [{key: UNREADABLE}]
        return axes

    def rules(self, name: str, node: Node | None) -> list[tuple[Place, Cell]]:
        """The items of `exclude` or `include`."""
        if not node:
            return []
        if isinstance(node, Items) and all(isinstance(item, Pairs) and item for item in node):
            return [(item.place, self.flatten(item.entries())) for item in node if isinstance(item, Pairs)]
        self._problems.add(node.place, f"{name} must be a list of mappings; write it like [{{workers: 0}}]")
        return []

    def product(self, fixed: Cell, axes: dict[Text, list[Cell]], place: Place) -> list[Cell]:
        count = math.prod(map(len, axes.values()))
        if count > MOST_TRIALS:
            self._problems.refuse(place, too_many(count))
        return [self.overlay(fixed, choices) for choices in itertools.product(*axes.values())]

    def overlay(self, fixed: Cell, choices: Iterable[Cell]) -> Cell:
        chosen: Cell = {}
        for choice in choices:
            for key in choice:
                if key in chosen:
                    self._problems.add(key.place, f"two axes set `{key}`; vary it in one of them")
            chosen |= choice
        # Another component does not inherit the options of the one that it replaces.
        replaced = [key for key in chosen if key in fixed and "." not in key and chosen[key] != fixed[key]]
        kept = {
            key: node
            for key, node in fixed.items()
            if key not in chosen and not any(within(key, name) for name in replaced)
        }
        return kept | chosen


def has_faulty_axis(cell: Cell) -> bool:
    return any(node is UNREADABLE for node in cell.values())


def too_many(trials: int) -> str:
    count = f"{trials:,}" if trials < 10**15 else "far more than a billion"
    return f"this makes {count} trials or more, and the limit is {MOST_TRIALS:,}; use fewer values or repeats"


def matching(rule: Cell, cells: list[Cell]) -> list[int]:
    """The cells that have all of a rule's values: as typed if any do, else in another spelling."""
    found = list(range(len(cells)))
    for key, wanted in rule.items():
        exact = any(cell.get(key) == wanted for cell in cells)
        same = operator.eq if exact else _alike
        found = [index for index in found if same(cells[index].get(key), wanted)]
    return found


def _alike(first: Node | None, second: Node) -> bool:
    if not (isinstance(first, Text) and isinstance(second, Text)):
        return False
    return first.lower() == second.lower() or (number(first) is not None and number(first) == number(second))


def axis_labels(axis: str, axes: Sequence[str], configurations: list[Settings], carried: set[str]) -> list[str]:
    """One label per configuration. A component shows its options only where they tell it from a namesake.

    `carried` are the settings that the axis's values set, which an alias can put outside the axis's own name.
    """
    other_axes = [other for other in axes if other != axis and within(other, axis)]
    keys = {key for settings in configurations for key in settings if within(key, axis)}
    options = sorted((keys | carried) - {axis, *other_axes})
    options = _without_needless_mappings(axis, options, configurations)
    seen = defaultdict(set)
    for settings in configurations:
        for key in options:
            seen[label(settings.get(axis)), key].add(label(settings.get(key)))

    def labelled(settings: Settings) -> str:
        name = label(settings.get(axis))
        telling = [key for key in options if len(seen[name, key]) > 1]
        details = caption({key.removeprefix(f"{axis}."): label(settings.get(key)) for key in telling})
        if name and details:
            return f"{name} ({details})"
        return name or details or ("(unset)" if settings.get(axis) is None else "(empty)")

    return [labelled(settings) for settings in configurations]


def _without_needless_mappings(axis: str, options: list[str], configurations: list[Settings]) -> list[str]:
    """They make long labels, so they are shown only if the other options tell fewer values apart."""

    def told_apart(keys: list[str]) -> int:
        return len({tuple(label(cell.get(key)) for key in [axis, *keys]) for cell in configurations})

    plain = [key for key in options if not any(isinstance(revived(cell.get(key)), dict) for cell in configurations)]
    return plain if plain == options or told_apart(plain) == told_apart(options) else options
