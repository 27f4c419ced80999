"""From profiled rounds to causes: the parts of the time whose difference stands out from the noise.

A part's time in a round is its share of that trial's profile, times the trial's time for a unit of work. The machine's
drift scales all parts alike, so it moves no share, and touches a part only in proportion to its size. Each round is a
new pair of processes, so a paired t interval over rounds covers their luck too. Bonferroni's correction over all the
parts that could have been named makes the intervals hold together.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from benchlib.core import stats
from benchlib.core.profiles import GRAPH_BREAK, CompilerEvent, Profile
from benchlib.core.stats import Estimate
from benchlib.results.functions import Function, Functions, Side, Site, short_name, source_of
from benchlib.store.explanations import Box, Cause, Explanation

_T = TypeVar("_T", bound=Hashable)
_Stack = tuple[Site, ...]
# A smaller part is not looked at, so that it widens no interval. Nor is a smaller difference named.
_LEAST_SHARE = 0.002
# As for a verdict, an interval must lie beyond a tolerance. It is a share of the part's own time, or of a count.
_TOLERANCE, _COUNT_TOLERANCE = 0.02, 0.05
# A line or a caller is mentioned if it has this much of a cause.
_MOST_OF_IT = 0.6
# A call from changed code is preferred to a slightly sharper part further in.
_PREFERENCE = 1.5
# A stall of the machine lands on one function in one round. So many rounds outvote one that is so many spreads away.
_ENOUGH_TO_OUTVOTE, _STALL_SPREADS = 8, 5
_MOST_CAUSES, _MOST_FACTS, _DEEPEST_BOX = 12, 8, 40


class _Part(NamedTuple):
    """The stacks that end in a function, or with `callee` those in which it calls that."""

    function: Function
    callee: Function | None = None
    # Whether it holds all that follows in the stack, and not only the time in the last of the two.
    is_inclusive: bool = False


@dataclass
class Rounds:
    """The profiles of a baseline and its rival, or of one configuration."""

    sides: list[Side]
    # For each round, the rival's time over the baseline's.
    ratios: Sequence[float] = ()
    # Whether the unprofiled ratio may stand in for those, for a part that it measures more precisely.
    may_borrow: bool = False


def find_causes(rounds: Rounds, explanation: Explanation) -> None:
    """Fills in the explanation, which has the unprofiled ratio if there is one."""
    sides = _by_process(rounds.sides)
    explanation.rounds = len(sides[0].profiles)
    if rounds.ratios:
        explanation.profiled_ratio = stats.typical(rounds.ratios)
    lent = explanation.ratio if rounds.may_borrow and not explanation.is_distorted else None
    table = _Table(sides, rounds.ratios, lent)
    explanation.facts = [*_compiler_facts(sides), *(fact for _, fact in table.counts)][:_MOST_FACTS]
    named = sorted(table.select(), key=lambda pair: -abs(pair[0].share.value))[:_MOST_CAUSES]
    explanation.causes = [cause for cause, _ in named]
    explanation.boxes = list(table.boxes({row for _, rows in named for row in rows}))


def _by_process(sides: list[Side]) -> list[Side]:
    """Programs are explained by their Python stacks only if those hold most of the time on both sides."""
    seen = [[sum(share for _, share in profile.stacks) for profile in side.profiles] for side in sides]
    if not sides[0].profiles[0].processes or all(min(shares) and np.mean(shares) > 0.5 for shares in seen):
        return sides
    return [Side([replace(p, stacks=p.processes, samples=0) for p in side.profiles], side.roots) for side in sides]


def _parts(stack: _Stack) -> Iterator[_Part]:
    """Those that it belongs to. The first of a stack's parts divide the time without overlap."""
    functions = [site.function for site in stack]
    own = [place for place, function in enumerate(functions) if function.is_own]
    if own:
        last = own[-1]
        yield _Part(*functions[last : last + 2])  # type: ignore[arg-type]
        if last and last + 1 == len(functions) and functions[last - 1].is_own:
            yield _Part(functions[last - 1], functions[last])
    elif operators := [function for function in functions if "::" in function.name]:
        yield _Part(operators[0])
    elif functions[-1].name in ("user time", "system time"):
        yield _Part(*functions)  # type: ignore[arg-type]
        yield _Part(functions[0], is_inclusive=True)
    else:
        yield _Part(functions[-1])
    if changed := [place for place, function in enumerate(functions) if function.change]:
        if changed[-1] < own[-1]:
            yield _Part(functions[changed[-1]], functions[changed[-1] + 1], is_inclusive=True)
        yield _Part(functions[changed[-1]], is_inclusive=True)


class _Table:
    """A row for each stack of each side, with its share in each round."""

    def __init__(self, sides: list[Side], ratios: Sequence[float], lent: Estimate | None) -> None:
        self._sides, self._lent, functions = sides, lent, Functions(sides)
        self._is_pair, self._count = len(sides) > 1, len(sides[0].profiles)
        rows: dict[tuple[int, _Stack], np.ndarray] = defaultdict(lambda: np.zeros((len(sides), self._count)))
        for side, (profiles, _) in enumerate(sides):
            for number, profile in enumerate(profiles):
                for frames, share in profile.stacks:
                    rows[side, functions.sites(side, frames)][side, number] += share
        self._side_of, self._stacks = [side for side, _ in rows], [stack for _, stack in rows]
        self._shares = np.array(list(rows.values()))
        self._weights = np.ones((1, self._count))
        if self._is_pair:  # a round's luck falls half on each side, or dividing by it would favour the baseline
            roots = np.sqrt(ratios)
            self._weights = np.array([1 / roots, roots]) * stats.typical(list(roots)).value
        # What one sample is worth.
        self._grains = np.array([[1 / p.samples if p.samples else 0 for p in side.profiles] for side in sides])
        self._times = (self._shares * self._weights).mean(axis=2)
        self._growth = self._times[:, -1] - self._times[:, 0] * self._is_pair
        members = defaultdict(list)
        for row, stack in enumerate(self._stacks):
            for part in list(_parts(stack))[: None if self._is_pair else 1]:
                members[part].append(row)
        self._members = {part: rows for part, rows in members.items() if self._times[rows].sum() >= _LEAST_SHARE}
        names = sorted({name for side in sides for profile in side.profiles for name in profile.counts})
        family = len(set(map(tuple, self._members.values()))) + len(names) + 1
        self._alpha = stats.ALPHA / family / (2 if lent else 1)
        self._margins = {n: stats.critical_value(n - 1, self._alpha) for n in (self._count, self._count - 1)}
        self.counts = [(name, fact) for name in names if self._is_pair and (fact := self._count_fact(name))]

    def _estimate(self, rows: list[int]) -> Estimate:
        shares = self._shares[rows].sum(axis=0)
        found = self._scaled(shares, self._weights)
        if self._lent and self._lent.low and self._lent.high:
            value, low, high = self._lent.value, self._lent.low, self._lent.high
            # A wide ratio reaches much further up than down, so each end has its own doubt.
            doubts = shares[1].mean() * (value - low), shares[1].mean() * (high - value)
            other = self._scaled(shares, np.array([[1], [value]]), doubts)
            found = min(found, other, key=lambda estimate: (estimate.high or 0) - (estimate.low or 0))
        return found

    def _scaled(self, shares: np.ndarray, weights: np.ndarray, doubts: Sequence[float] = (0, 0)) -> Estimate:
        times = shares * weights
        values = times[1] - times[0] if self._is_pair else times[0]
        # Few rounds may agree by chance, but they are never steadier than their samples allow.
        typical = np.clip(shares.mean(axis=1, keepdims=True), 0, 1)
        sampling = (typical * (1 - typical) * self._grains * weights**2).sum(axis=0).mean()
        if self._is_pair:
            values = np.delete(values, _stalled(shares[1] - shares[0], sampling))
        error = math.sqrt(max(values.var(ddof=1), sampling) / len(values))
        centre = float(values.mean())
        down, up = (math.hypot(self._margins[len(values)] * error, doubt) for doubt in doubts)
        if self._is_pair:
            return Estimate(centre, centre - down, centre + up)
        return Estimate(centre, max(centre - down, 0), min(centre + up, 1))

    def _is_clear(self, rows: list[int], misplaced: float = 0) -> bool:
        if not rows:
            return False
        if not self._is_pair:
            return bool(self._times[rows].sum() >= 5 * _LEAST_SHARE)
        _, low, high = self._estimate(rows)
        least = max(_LEAST_SHARE, misplaced, _TOLERANCE * float(self._times[rows].sum(axis=0).min()))
        return (low or 0) > least or (high or 0) < -least

    def select(self) -> list[tuple[Cause, list[int]]]:
        """A graph break answers for all its stacks or, where their sum is too noisy, for the parts that are clear."""
        if not (broken := self._graph_break()):
            return list(self._clear_parts(set()))
        cause, its_rows = broken
        if self._is_clear(its_rows):
            return [broken, *self._clear_parts(set(its_rows))]
        found = list(self._clear_parts(set()))
        if not (clear := [row for _, rows in found if set(rows) <= set(its_rows) for row in rows]):
            return found
        cause.share = self._estimate(clear)
        others = [(other, rows) for other, rows in found if rows[0] not in clear]
        return [(cause, clear), *others] if self._is_clear(clear) else found

    def _clear_parts(self, taken: set[int]) -> Iterator[tuple[Cause, list[int]]]:
        """Parts overlap, so the one in which the difference is densest goes first, and takes its stacks."""
        # A sampler that is kept waiting errs alike in all rounds, so a share of a large cause can land on other parts.
        late = max(float(np.mean([profile.late for profile in side.profiles])) for side in self._sides)
        left, largest = self._members, 0.0
        while True:
            left = {part: [row for row in rows if row not in taken] for part, rows in left.items()}
            if not (clear := [part for part, rows in left.items() if self._is_clear(rows, late * largest)]):
                return
            part = max(clear, key=lambda part: self._rank(part, left[part]))
            taken.update(left[part])
            largest = max(largest, abs(float(self._growth[left[part]].sum())))
            yield self._cause(part, left[part]), left[part]

    def _rank(self, part: _Part, rows: list[int]) -> tuple[bool, float]:
        """A changed function with all that it calls is the last resort."""
        density = float(self._growth[rows].sum() ** 2 / self._times[rows].sum())
        is_from_change = bool(part.function.change and part.callee and part.is_inclusive)
        is_last_resort = bool(part.function.change and part.is_inclusive and not part.callee)
        return not is_last_resort, density * (_PREFERENCE if is_from_change else 1)

    def _mostly(self, rows: list[int], feature: Callable[[int], _T | None]) -> _T | None:
        """The value of a feature of the rows that holds most of their difference, if one does."""
        sums: dict[_T | None, float] = defaultdict(float)
        for row in rows:
            sums[feature(row)] += self._growth[row] / self._growth[rows].sum()
        best = max(sums, key=sums.__getitem__)
        return best if sums[best] >= _MOST_OF_IT else None

    def _cause(self, part: _Part, rows: list[int]) -> Cause:
        function, callee = part.function, part.callee
        cause = Cause(function.name, self._estimate(rows), *function.place, function.change)
        if not function.is_own:
            cause.function = f"{callee.name} in {function.name}" if callee else function.name
            cause.caller = "" if callee else self._caller(function, rows)
        elif callee and not (callee.is_own and self._total(callee) > self._total(function)):
            cause.function, cause.caller = callee.name, function.name
            cause.file, cause.line = self._busiest_line(function, rows)[:2]
        elif callee:  # a helper that many use says less than its caller
            cause.note = f"in its calls of {callee.name}"
        elif part.is_inclusive:
            cause.note = "with what it calls"
        else:
            notes = ["" if function.change else self._path_to(function, rows), self._line_note(function, rows)]
            cause.note = ", ".join(filter(None, notes))
        return cause

    def _total(self, function: Function) -> float:
        rows = [row for row, stack in enumerate(self._stacks) if any(site.function is function for site in stack)]
        return float(self._times[rows].sum())

    def _caller(self, function: Function, rows: list[int]) -> str:
        def caller(row: int) -> str | None:
            pairs = pairwise(site.function for site in self._stacks[row])
            return next((outer.name for outer, inner in pairs if inner is function), None)

        return self._mostly(rows, caller) or ""

    def _path_to(self, function: Function, rows: list[int]) -> str:
        """An unchanged function may only be called more often, so its callers are named, back to one that changed."""

        def path(row: int) -> str | None:
            callers = [site.function for site in self._stacks[row][-2::-1] if site.function.is_own]
            last = next((place for place, caller in enumerate(callers) if caller.change), 0)
            names = [caller.name + ", which changed" * bool(caller.change) for caller in callers[: last + 1]]
            return " from ".join(dict.fromkeys(names[:1] + names[1:][-2:]))

        found = (self._mostly(rows, path) or self._caller(function, rows)) if self._is_pair else ""
        return f"called from {found}" if found else ""

    def _busiest_line(self, function: Function, rows: list[int]) -> tuple[str, int, str, float]:
        """Its file's short name, its number, the file's path and its share. Lines are matched by their text."""
        sums: dict[object, float] = defaultdict(float)
        places = {}
        for row in sorted(rows, key=lambda row: self._growth[row] / self._growth[rows].sum()):
            short, _, path = function.places[self._side_of[row]]
            line = next(site.line for site in reversed(self._stacks[row]) if site.function is function)
            sums[text := source_of(path).text(line) or line] += self._growth[row] / self._growth[rows].sum()
            if self._side_of[row] or text not in places:
                places[text] = short, line, path
        best = max(sums, key=sums.__getitem__)
        return *places[best], sums[best]  # type: ignore[index]

    def _line_note(self, function: Function, rows: list[int]) -> str:
        """A native call has no frame, so its line has to tell."""
        _, line, path, share = self._busiest_line(function, rows)
        if share < _MOST_OF_IT or not line:
            return ""
        called = source_of(path).called(line)
        return f"mostly on line {line}" + (f", which calls {called[0]}" if called else "")

    def _count_fact(self, name: str) -> str:
        before, after = (np.array([profile.counts.get(name, 0) for profile in side.profiles]) for side in self._sides)
        _, low, high = stats.mean(list(map(float, after - before)), self._alpha)
        least = _COUNT_TOLERANCE * min(before.mean(), after.mean())
        if not ((low or 0) > least or (high or 0) < -least):
            return ""
        return f"{name}: {_count(after.mean())}, against {_count(before.mean())}"

    def _graph_break(self) -> tuple[Cause, list[int]] | None:
        """Between two compiled models, it answers for the compiler's own time and for operators that came or went."""
        if not self._is_pair or self._sides[0].profiles[0].samples:
            return None
        compiled = {side for side, stack in zip(self._side_of, self._stacks, strict=True) if _is_compiled(stack)}
        breaks = [found for found in _differing_events(self._sides) if found[1].what == GRAPH_BREAK]
        if not (breaks and 0 in compiled):
            return None
        recounted = {name.removeprefix("calls of ") for name, _ in self.counts}
        operators = [next(_parts(stack)).function.name for stack in self._stacks]
        apart = {name for name in operators if "::" in name or name.startswith("Optimizer.")} - recounted
        rows = [row for row, name in enumerate(operators) if name not in apart]
        side, event = breaks[0]
        name = f"{GRAPH_BREAK} in {source_of(event.file).function_at(event.line)[0]}"
        place = short_name(event.file, self._sides[side].roots), event.line
        note = f"with {len(breaks) - 1} more" if breaks[1:] else ""
        return Cause(name, self._estimate(rows), *place, "new" if side else "removed", note=note), rows

    def boxes(self, named: set[int]) -> Iterator[Box]:
        """A box is as wide as its mean time on the two sides, so that what has vanished still shows."""

        def below(rows: list[int], depth: int, start: float) -> Iterator[Box]:
            children = defaultdict(list)
            for row in (row for row in rows if depth < min(len(self._stacks[row]), _DEEPEST_BOX)):
                children[self._stacks[row][depth].function].append(row)
            for function, inside in sorted(children.items(), key=lambda item: item[0].name):
                times = self._times[inside].sum(axis=0)
                if times.mean() >= _LEAST_SHARE:
                    clear = float(self._growth[[row for row in inside if row in named]].sum())
                    place = "{}:{}".format(*function.place) if function.place[0] else ""
                    yield Box(function.name, place, depth, start, float(times[0]), float(times[-1]), clear)
                    yield from below(inside, depth + 1, start)
                    start += float(times.mean())

        return below(list(range(len(self._stacks))), 0, 0.0)


def _stalled(differences: np.ndarray, least_variance: float) -> list[int]:
    """At most one round. A pause of the function's own comes in several, which then spread too widely for this."""
    if len(differences) < _ENOUGH_TO_OUTVOTE:
        return []
    furthest = int(np.argmax(abs(differences - differences.mean())))
    others = np.delete(differences, furthest)
    spread = math.sqrt(max(others.var(ddof=1), least_variance))
    return [furthest] if abs(differences[furthest] - others.mean()) > _STALL_SPREADS * spread else []


def _is_compiled(stack: _Stack) -> bool:
    return any("Compiled" in site.function.name for site in stack)


def _count(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def _differing_events(sides: list[Side]) -> Iterator[tuple[int, CompilerEvent]]:
    """With its side, each that most of a side's rounds had, and the other side's lacked. Lines may have moved."""

    def key(event: CompilerEvent) -> tuple[object, ...]:
        source = source_of(event.file)
        return event.what, source.function_at(event.line)[0], source.text(event.line), event.reason

    def usual(profiles: list[Profile]) -> Iterator[CompilerEvent]:
        events = [event for profile in profiles for event in profile.events]
        return (event for event in dict.fromkeys(events) if 2 * events.count(event) > len(profiles))

    for side in reversed(range(len(sides))):
        others = [profile for other in sides if other is not sides[side] for profile in other.profiles]
        known = {key(event) for profile in others for event in profile.events}
        yield from ((side, event) for event in usual(sides[side].profiles) if key(event) not in known)


def _compiler_facts(sides: list[Side]) -> Iterator[str]:
    for side, (what, file, line, reason) in _differing_events(sides):
        whose = "only the baseline has a" if side < len(sides) - 1 else "a"
        yield f"{whose} {what} at {short_name(file, sides[side].roots)}:{line}: {reason}"
