"""What a trial keeps of a function's results, so that those of rivals in other processes can be compared."""

from dataclasses import dataclass

# The series that holds a trial's Returned.
RETURNED = "returned"
# The beginnings of the notes that reach the answer's first sentence.
UNCOMPARED, MAY_REMEMBER = "was not checked for equal results, since ", "may remember its result"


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


@dataclass
class Case:
    # Their digest.
    inputs: str
    result: Fingerprint


@dataclass
class Returned:
    cases: list[Case]
    # Whether the call after the timing gave what the first call did.
    is_steady: bool


def difference(ours: Fingerprint, theirs: Fingerprint, tolerance: float | None = None) -> str | None:
    """In words, or None for equal results."""
    if ours.outline != theirs.outline or len(ours.sums) != len(theirs.sums):
        return "they differ in their form, their text, or where NaN and infinity stand"
    if ours.types == theirs.types and ours.wholes != theirs.wholes:
        return "their whole numbers differ"
    allowed = max(ours.tolerance, theirs.tolerance) if tolerance is None else tolerance
    pairs = zip(ours.sums, theirs.sums, strict=True)
    worst = max((abs(a - b) / max(size, other) for (a, size), (b, other) in pairs if size or other), default=0)
    if worst > allowed:
        return f"their numbers differ by {worst:.2g} of their size, and `result_tolerance` is {allowed:g}"
    return None
