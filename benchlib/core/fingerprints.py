"""What a trial keeps of a function's results, so that those of rivals in other processes can be compared."""

from dataclasses import dataclass, field
from typing import NamedTuple

# The series that holds a trial's Returned.
RETURNED = "returned"
# The name in a record's `observed` for whether each call got new ones, and its value if it did.
INPUTS, FRESH = "its inputs", "new inputs for each call"
# The beginnings of the notes that reach the answer's first sentence.
UNCOMPARED, MAY_REMEMBER = "was not checked for equal results, since ", "may remember its result"


class Field(NamedTuple):
    """The numbers in one column, row or key."""

    # With random weights, which show a wrong order, and with equal ones, which show an error that all share.
    totals: list[float]
    size: float
    # A checksum of the nearest whole numbers, and whether it has no floats.
    rounded: int
    is_whole: bool


@dataclass
class Fingerprint:
    # Digests of all but its finite numbers, of which numbers are whole, and of those.
    outline: str
    types: str
    wholes: str
    # For each stretch of its numbers: a weighted sum, and the size that the tolerance is a share of.
    sums: list[list[float]]
    # What the type of its floats calls for.
    tolerance: float
    # The types in it that were read by their attributes, which may differ in equal objects, or not read at all.
    opaque: list[str]
    unreadable: list[str]
    is_none: bool
    fields: list[Field] = field(default_factory=list)
    # Digests that count only if the other result has the same key: an OrderedDict equals a dict in any order.
    orders: dict[str, str] = field(default_factory=dict)
    decimals: dict[str, str] = field(default_factory=dict)


@dataclass
class Case:
    # Their digest.
    inputs: str
    result: Fingerprint
    # What the call left in the arguments that it changed. If it changed none and returned None: in the first.
    left: Fingerprint | None = None
    is_changed: bool = False


@dataclass
class Returned:
    cases: list[Case]
    # Whether the call after the timing gave what the first call did.
    is_steady: bool


def case_difference(ours: Case, theirs: Case, tolerance: float | None = None) -> str | None:
    """What a call leaves in its arguments stands for a result of None, so x.sort() equals sorted(x)."""
    if ours.result.is_none and theirs.result.is_none and not (ours.is_changed or theirs.is_changed):
        return None
    (result, left), (other_result, other_left) = _effects(ours), _effects(theirs)
    if fault := difference(result, other_result, tolerance):
        is_in_place = any(case.is_changed and case.result.is_none for case in (ours, theirs))
        return f"with what is left in the inputs in place of None, {fault}" if is_in_place else fault
    if left and other_left:
        return (fault := difference(left, other_left, tolerance)) and f"in what they leave in their inputs, {fault}"
    return "only one of them changes its inputs" if left or other_left else None


def _effects(case: Case) -> tuple[Fingerprint, Fingerprint | None]:
    """Its result, and what it leaves in its arguments unless that is the result."""
    if case.left and case.result.is_none:
        return case.left, None
    return case.result, case.left if case.left and difference(case.left, case.result) else None


def difference(ours: Fingerprint, theirs: Fingerprint, tolerance: float | None = None) -> str | None:
    """In words, or None for equal results."""
    if ours.outline != theirs.outline or len(ours.sums) != len(theirs.sums):
        return "they differ in their form, their text, or where NaN and infinity stand"
    if ours.types == theirs.types and ours.wholes != theirs.wholes:
        return "their whole numbers differ"
    if _disagree(ours.orders, theirs.orders):
        return "the order of an OrderedDict differs"
    fields = list(zip(ours.fields, theirs.fields, strict=False))  # either may have none
    allowed = max(ours.tolerance, theirs.tolerance) if tolerance is None else tolerance
    pairs = list(zip(ours.sums, theirs.sums, strict=True))
    for our, their in fields:
        pairs += [([a, our.size], [b, their.size]) for a, b in zip(our.totals, their.totals, strict=False)]
    worst = max((abs(a - b) / max(size, other) for (a, size), (b, other) in pairs if size or other), default=0)
    if worst > allowed:
        return f"their numbers differ by {worst:.2g} of their size, and `result_tolerance` is {allowed:g}"
    if tolerance is None and _disagree(ours.decimals, theirs.decimals):
        return "their decimals or fractions differ"
    if tolerance is None and any((a.is_whole or b.is_whole) and a.rounded != b.rounded for a, b in fields):
        return "one has a whole number, and the other a float that does not round to it"
    return None


def _disagree(ours: dict[str, str], theirs: dict[str, str]) -> bool:
    return any(theirs.get(key, value) != value for key, value in ours.items())
