"""Whether a function did the same work in every call."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from benchlib.core.contracts import Invalid
from benchlib.core.fingerprints import Case, Returned, difference
from benchlib.core.tasks import Outcome
from benchlib.kinds.function.changes import Content
from benchlib.kinds.function.fingerprinting import fingerprint
from benchlib.kinds.function.laziness import is_iterator
from benchlib.kinds.function.reading import exact_digest, within
from benchlib.kinds.function.state import held_by
from benchlib.kinds.function.subject import Inputs, Subject

_UNCHANGED = "inputs unchanged"
_CHANGED = (
    "the function changes its inputs, so later calls meet other values; "
    "let it work on a copy, as sorted(x) does and x.sort() does not"
)


class Watch:
    """Notices what calls change: their arguments, and the data that the function holds itself."""

    def __init__(self, function: Callable[..., Any], inputs: Inputs) -> None:
        self._function, self._inputs, self._digest = function, inputs, inputs.digest
        self._held = self._digests()
        for iterator in filter(is_iterator, within(inputs.values)):
            raise Invalid(f"an input is a {type(iterator).__name__}, which the first call would use up; give a list")
        self._content = Content(inputs.values)
        self._content_digest = self._content.digest()
        self._content.numbers.clear()  # copies of the inputs would count as the function's memory

    def _digests(self) -> dict[str, str]:
        return {held.name: exact_digest(held.value) for held in held_by(self._function) if _is_data(held.value)}

    def verify_first_call(self) -> None:
        """It alone may fill the caches of its inputs."""
        self._digest = self._inputs.digest_now()
        if self.has_filled_inputs and Content(self._inputs.values, self._content).digest() != self._content_digest:
            raise Invalid(_CHANGED)

    @property
    def has_filled_inputs(self) -> bool:
        return self._digest != self._inputs.digest

    def conclude(self, outcome: Outcome) -> None:
        if self._inputs.digest_now() != self._digest:
            raise Invalid(_CHANGED)
        if unreadable := self._content.unreadable:
            outcome.unchecked[_UNCHANGED] = f"a {min(unreadable)} among them cannot be read"
        else:
            outcome.checks.append(_UNCHANGED)
        if changed := [f"`{name}`" for name, content in self._digests().items() if self._held.get(name) != content]:
            outcome.caveats.append(
                f"changes {', '.join(sorted(changed))}, which it keeps between calls, "
                "so the timed calls may do less than the first"
            )


def _is_data(value: Any) -> bool:
    return isinstance(value, list | dict | set | bytearray) or hasattr(type(value), "__array__")


def returned(inputs: Inputs, result: Any) -> Case:
    return Case(inputs.digest, fingerprint(result))


def returns_of(subject: Subject, first: Case, cases: list[Inputs]) -> dict[str, Any]:
    """After the timing, so that what is compared is what the timed calls gave, and on inputs that they did not meet."""
    later = []
    for inputs in cases:
        subject.seed()
        later.append(returned(inputs, subject.call(inputs)()))
    return asdict(Returned(later, is_steady=not difference(first.result, later[0].result)))
