"""Whether a function did the same work in every call."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from benchlib.core.contracts import Invalid
from benchlib.core.fingerprints import FRESH, INPUTS, Case, Returned, case_difference
from benchlib.core.tasks import Outcome
from benchlib.kinds.function.fingerprinting import fingerprint
from benchlib.kinds.function.reading import Reading, exact_digest
from benchlib.kinds.function.state import held_by
from benchlib.kinds.function.subject import Inputs, Subject
from benchlib.measure.laziness import is_iterator, unfinished, within

_BUILT_IN = (bool, int, float, str, list, tuple, dict, set)
_UNCHANGED = "inputs unchanged"
_FRESH = "fresh inputs"
_CHANGED_LATER = (
    "the function changes its inputs, but not in its first call, so the timed calls met other values; "
    "let it work on a copy"
)
_SHARED = (
    "the function changes its inputs, and `make_inputs` hands out the same ones again; "
    "let it make new ones or a copy, as data.copy() does"
)


def verify_done(result: Any) -> None:
    if found := unfinished(result):
        name, fix = type(found.part).__name__, found.fix
        raise Invalid(f"the function returns a {name}, whose work has not run by then; time a function that {fix}")


class _Content(Reading):
    """Tells changed inputs from those that only filled their own caches, as a graph does when it is read.

    It leaves out what a `defaultdict` adds by itself, and the private attributes that were blank `before`.
    """

    def __init__(self, value: Any, before: "_Content | None" = None) -> None:
        self._before, self._filled = before, set[tuple[type, str]]()
        super().__init__(value)

    def _compound(self, value: Any) -> Any:
        if isinstance(value, defaultdict) and (blank := value.default_factory) in _BUILT_IN:
            value = {key: item for key, item in value.items() if type(item) is not blank or item}
        return super()._compound(value)

    def _counts(self, value: Any, name: str, attribute: Any) -> bool:
        if not name.startswith("_"):
            return True
        if attribute is None or (isinstance(attribute, _BUILT_IN) and not attribute):
            return False
        self._filled.add((type(value), name))
        return not self._before or (type(value), name) in self._before._filled


class InputWatch:
    """Finds the arguments that a function changes, and sees that the timed calls all met the same values."""

    def __init__(self, subject: Subject, inputs: Inputs) -> None:
        for iterator in filter(is_iterator, within(inputs.values)):
            raise Invalid(f"an input is a {type(iterator).__name__}, which the first call would use up; give a list")
        self._subject, self.inputs, self._digest = subject, inputs, inputs.digest
        self._before = self._read()
        self._unreadable = {name for content, _ in self._before for name in content.unreadable}

    def _read(self) -> list[tuple[_Content, str]]:
        found = []
        for content in map(_Content, self.inputs.values):
            found.append((content, content.digest()))
            content.numbers.clear()  # copies of the inputs would count as the function's memory
        return found

    def _changed(self, before: list[tuple[_Content, str]]) -> list[int]:
        pairs = enumerate(zip(self.inputs.values, before, strict=True))
        return [place for place, (value, (content, digest)) in pairs if _Content(value, content).digest() != digest]

    def note_first_call(self) -> None:
        """It alone may fill the caches of its inputs, so whether it did only that shows in a second call."""
        self._digest = self.inputs.digest_now()
        if self.has_filled_inputs:
            self._subject.changed = self._changed(self._before)

    def settle(self) -> None:
        """From here on, `inputs` are as the timed calls meet them."""
        subject, used = self._subject, self.inputs
        if self.has_filled_inputs and not subject.changed:
            digests = list(map(exact_digest, used.values))
            subject.call(used)()
            subject.changed = [at for at, value in enumerate(used.values) if exact_digest(value) != digests[at]]
        if subject.changed:
            self.inputs = subject.inputs(0)
            self._digest = self.inputs.digest
            is_same = self.inputs.digest == used.digest_now() or any(
                used.values[place] is self.inputs.values[place] for place in subject.changed
            )
            # Inputs that follow from their seed, and yet came out differently, hold a part that the call has changed.
            if is_same or (self._digest != used.digest and subject.inputs(0).digest == self._digest):
                raise Invalid(_SHARED)

    @property
    def has_filled_inputs(self) -> bool:
        return self._digest != self.inputs.digest

    def conclude(self, outcome: Outcome) -> None:
        if self.inputs.digest_now() != self._digest:
            raise Invalid(_SHARED if self._subject.changed else _CHANGED_LATER)
        outcome.observed[INPUTS] = FRESH if self._subject.is_fresh else "the same inputs in all"
        if self._subject.changed:
            outcome.checks.append(_FRESH)
        elif self._unreadable:
            outcome.unchecked[_UNCHANGED] = f"a {min(self._unreadable)} among them cannot be read"
        else:
            outcome.checks.append(_UNCHANGED)


class StateWatch:
    """Notices that calls change the data that the function holds itself."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._held = self._digests()

    def _digests(self) -> dict[str, str]:
        return {held.name: exact_digest(held.value) for held in held_by(self._function) if _is_data(held.value)}

    def conclude(self, outcome: Outcome) -> None:
        if changed := [f"`{name}`" for name, content in self._digests().items() if self._held.get(name) != content]:
            outcome.caveats.append(
                f"changes {', '.join(sorted(changed))}, which it keeps between calls, "
                "so the timed calls may do less than the first"
            )


def _is_data(value: Any) -> bool:
    return isinstance(value, list | dict | set | bytearray) or hasattr(type(value), "__array__")


def returned(subject: Subject, inputs: Inputs, result: Any) -> Case:
    """`inputs` are as the call has left them."""
    changed = [inputs.values[place] for place in subject.changed]
    # An in-place sort may find its list sorted already.
    left = changed or (inputs.values[:1] if result is None else [])
    kept = fingerprint(left if left[1:] else left[0]) if left else None
    return Case(inputs.digest, fingerprint(result), kept, bool(changed))


def returns_of(subject: Subject, first: Case, cases: list[Inputs]) -> dict[str, Any]:
    """After the timing, so that what is compared is what the timed calls gave, and on inputs that they did not meet."""
    later = []
    for inputs in (subject.inputs(case.number) if subject.changed else case for case in cases):
        subject.seed()
        later.append(returned(subject, inputs, subject.call_on(inputs)()))
    is_steady = first.inputs != later[0].inputs or first.is_changed != later[0].is_changed
    return asdict(Returned(later, is_steady or not case_difference(first, later[0])))
