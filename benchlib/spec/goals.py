"""The parts of a spec that ask for a decision: `tune`, and the precision, bound and watched metrics of `compare`."""

import math
import re
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

from benchlib.core.comparisons import Comparison, Stopping, Watch
from benchlib.core.contracts import Kind
from benchlib.core.settings import caption, digest, label
from benchlib.core.stats import FEWEST_FOR_VERDICT
from benchlib.kinds import setting_behind, traits_of
from benchlib.spec import schema
from benchlib.spec.document import Place, Problems
from benchlib.spec.model import TUNING, Configuration, Spec, Tuning
from benchlib.spec.values import known_spelling, number, suggestion

_DIRECTIONS = {
    "higher": re.compile(
        r"(^|_)per_(s|sec|second|ms|minute)$|^(tflops|accuracy|f1|exact_match|agreement|shuffle_quality)$|utilisation$"
    ),
    "lower": re.compile(
        r"(^|_)(bytes|seconds|ms|joules|watts|cost|loss|memory)(_per_(batch|call|sample|10k_items)|_to_quality)?$"
    ),
}
_FEWEST_TO_SEARCH, _MOST_TO_SEARCH, _MOST_CELLS = 2, 1000, 5000
_SMALL_SEARCH = 12
_FIRST_ROUNDS, _USUAL_MOST_ROUNDS, _MOST_ROUNDS = 5, 200, 1000
_SPEC_SECONDS, _GATE_SECONDS = 60, 300
_MANY_BENCHMARKS, _BENCHMARKS_IN_USUAL_TIME = 5, 100


def better_of(metric: str) -> str | None:
    """Units are in the names."""
    return next((better for better, pattern in _DIRECTIONS.items() if pattern.search(metric.lower())), None)


def rule_out(options: dict[str, Any], tolerance: float, place: Place, problems: Problems) -> float | None:
    bound: float | None = options.get("rule_out")
    if bound is not None and bound < tolerance:
        fix = "raise it, or lower the tolerance"
        problems.add(place, f"rule_out is {bound:g}, but changes within {tolerance:g} count as equivalent; {fix}")
    return bound


def watches(written: list[str] | dict[str, Any], compared: Comparison, place: Place, problems: Problems) -> list[Watch]:
    found = []
    for metric, options in ({name: {} for name in written} if isinstance(written, list) else written).items():
        if better := options.get("better") or better_of(metric):
            tolerance = options.get("tolerance", compared.tolerance)
            inherited = compared.rule_out and max(compared.rule_out, 2 * options.get("tolerance", 0))
            found.append(Watch(metric, better, tolerance, rule_out(options, tolerance, place, problems) or inherited))
        else:
            fix = f"write watch: {{{metric}: {{better: lower}}}}, or higher"
            problems.add(place, f"the name `{metric}` does not say which way is better; {fix}")
    return found


def most_rounds(budget: int | None, per_round: int, repeats: int, place: Place, problems: Problems) -> int:
    """The rounds that a precision goal's budget allows."""
    if budget is None:
        return max(min(_USUAL_MOST_ROUNDS, schema.MOST_TRIALS // per_round), repeats)
    if budget < per_round * repeats:
        need = f"its first {repeats} rounds take {per_round * repeats}"
        problems.add(place, f"compare.budget is {budget} trials, and {need}; raise it")
    return budget // per_round


def stopping_of(comparison: Comparison, repeats: int, per_round: int) -> Stopping:
    if comparison.precision:
        first = min(max(repeats, _FIRST_ROUNDS), comparison.most_rounds)
        return Stopping(first, comparison.max_seconds or math.inf, comparison.most_rounds)
    seconds = comparison.max_seconds or (_GATE_SECONDS if comparison.fail_if else _SPEC_SECONDS)
    return Stopping(_FIRST_ROUNDS, seconds, min(_MOST_ROUNDS, schema.MOST_TRIALS // per_round), fixed_rounds=repeats)


def stopping_of_suite(spec: Spec, benchmarks: int, per_round: int) -> Stopping | None:
    """Once its benchmarks are known. Among many, few verdicts come early, and each plan reads thousands of records."""
    if not (stopping := spec.stopping) or not spec.comparison or benchmarks < _MANY_BENCHMARKS:
        return stopping
    first = max(stopping.first_rounds, stopping.fixed_rounds)
    seconds = spec.comparison.max_seconds or stopping.seconds * max(benchmarks / _BENCHMARKS_IN_USUAL_TIME, 1)
    most = max(min(stopping.most_rounds, schema.MOST_TRIALS // per_round), first)
    return replace(stopping, first_rounds=first, seconds=seconds, most_rounds=most, batch_share=1 / 4)


def extended(spec: Spec) -> Stopping:
    """For the rounds that `--more` adds, or has added."""
    first, most = max(spec.first_rounds, FEWEST_FOR_VERDICT), schema.MOST_TRIALS // len(spec.configurations)
    return Stopping(first, spec.more_seconds, most, is_extension=True)


class TuneReader:
    def __init__(self, configurations: list[Configuration], place: Place, problems: Problems) -> None:
        self._configurations, self._refuse = configurations, partial(problems.refuse, place)
        self._known = list(configurations[0].labels)

    def read(
        self, tune: dict[str, Any], compared: Comparison | None, kind_name: str, kind: Kind, repeats: int
    ) -> Tuning:
        others = [axis for axis in self._known if not (compared and axis == compared.axis)]
        axes = list(dict.fromkeys(self._axis(name, "tune.axes", others) for name in tune["axes"]))
        for axis in (axis for axis in axes if setting_behind(kind_name, axis) in traits_of(kind_name).work):
            self._refuse(f"`{axis}` changes how much work is timed, so the least would win; compare it instead")
        rest = [axis for axis in self._known if axis not in axes]
        carry = self._axis(tune["carry"], "tune.carry", rest) if "carry" in tune else None
        named = {self._axis(name, "tune.default", axes): text for name, text in tune.get("default", {}).items()}
        if TUNING in self._configurations[0].settings:
            self._refuse(f"a tuned spec's tables have a column `{TUNING}`; give your setting another name")
        if compared and carry == compared.axis:
            self._refuse(f"`{carry}` is compared, so it cannot also carry settings; leave `compare` out")
        default = {axis: self._default(axis, named.get(axis), kind) for axis in axes}
        tuning = Tuning(default, 0, carry)
        groups = Counter(digest(tuning.group_of(cell)) for cell in self._configurations)
        with_default = {digest(tuning.group_of(cell)) for cell in self._configurations if tuning.is_default(cell)}
        for cell in self._configurations:
            if digest(group := tuning.group_of(cell)) not in with_default:
                where = f" with {caption(group)}" if group else ""
                self._refuse(f"the default, {caption(default)}, is no cell{where}; name one under tune.default")
        if (cells := max(groups.values())) > _MOST_CELLS:
            self._refuse(f"this would search {cells:,} cells, and the limit is {_MOST_CELLS:,}; list fewer values")
        finalists = tuning.finalists(self._configurations)
        tuning.searched = self._share(tune.get("budget"), len(groups), finalists * repeats, cells, repeats)
        return tuning

    def _axis(self, written: str, key: str, allowed: list[str]) -> str:
        if (axis := known_spelling(written, self._known)) not in allowed:
            why = "has another part to play in this spec" if axis in self._known else "is not an axis of the matrix"
            fix = suggestion(axis, allowed) if allowed else "list the values to search under `matrix`"
            self._refuse(f"`{written}` in {key} {why}; {fix}")
        return axis

    def _default(self, axis: str, named: str | None, kind: Kind) -> str:
        option = kind.options.get(axis)
        values = list(dict.fromkeys(cell.labels[axis] for cell in self._configurations))
        wanted = label(option and option.default) if named is None else named
        alike = (value for value in values if number(value) is not None and number(value) == number(wanted))
        found = known_spelling(next(alike, wanted), values)
        if named is not None and found not in values:
            self._refuse(f"the default `{named}` is not a value of {axis}; {suggestion(named, values)}")
        if found not in values and (option or not kind.runs_program):
            self._refuse(f"a gain needs a value of {axis} to start from; add default: {{{axis}: {values[0]}}} to tune")
        return found if found in values else values[0]

    def _share(self, budget: int | None, groups: int, fresh: int, cells: int, repeats: int) -> int:
        """The trials that each group's search may take."""
        if budget is None:
            quarter = math.floor(len(self._configurations) * repeats / 4)
            return min(max((quarter - fresh) // groups, _SMALL_SEARCH), _MOST_TO_SEARCH)
        least = fresh + groups * min(cells, _FEWEST_TO_SEARCH)
        if budget < least:
            self._refuse(f"tune.budget is {budget} trials, and the fresh rounds take {fresh}; make it {least} or more")
        if (share := (budget - fresh) // groups) > _MOST_TO_SEARCH:
            self._refuse(f"a search is limited to {_MOST_TO_SEARCH:,} trials; lower tune.budget")
        return share
