"""How many samples a batch of unknown structure holds."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from benchlib.core.contracts import Invalid

SAY_IT = "say how many there are by yielding benchlib.Batch(None, inputs, targets)"


class _Length(NamedTuple):
    path: tuple[Any, ...]
    value: int
    # An unlikely reading counts only when it agrees with a known batch size.
    likely: bool = True


def find_counter(batch: Any, batch_size: int | None, exact: bool = False) -> Callable[[Any], int] | None:
    """Choose, from a first batch, the part whose length is the number of samples.

    With `exact`, the batch is known to hold `batch_size` samples, and the result is None if no part shows that.
    """
    lengths = sorted(_lengths(batch, ()), key=lambda length: not length.likely)
    chosen = next((length for length in lengths if length.value == batch_size), None)
    if chosen is None and exact:
        return None
    if chosen is None:
        votes = Counter(length.value for length in lengths if length.likely)
        if len(votes) != 1:
            found = f"its parts have lengths {sorted(votes)}" if votes else "it holds no array or list"
            raise Invalid(
                f"cannot count the samples in a batch of type {type(batch).__name__}: {found}; "
                f"{'' if batch_size else 'set batch_size, or '}{SAY_IT}"
            )
        chosen = lengths[0]
    return _counter(chosen.path, batch)


def _counter(path: tuple[Any, ...], batch: Any) -> Callable[[Any], int]:
    """It runs on the clock, so the way to the part is worked out once."""
    getters: list[Callable[[Any], Any]] = []
    for step in path:
        getters.append(itemgetter(step) if isinstance(batch, Mapping | list | tuple) else attrgetter(step))
        batch = getters[-1](batch)

    def count(part: Any) -> int:
        for getter in getters:
            part = getter(part)
        shape = getattr(part, "shape", None)
        return len(part) if shape is None else int(shape[0])

    return count


def _lengths(value: Any, path: tuple[Any, ...]) -> Iterator[_Length]:
    if hasattr(value, "shape"):
        if len(value.shape):
            yield _Length(path, int(value.shape[0]))
    elif isinstance(value, Mapping):
        for key, part in value.items():
            yield from _lengths(part, (*path, key))
    elif isinstance(value, list | tuple):
        yield from _sequence_lengths(value, path)
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _lengths(getattr(value, field.name), (*path, field.name))
    elif hasattr(value, "__len__") and not isinstance(value, str | bytes):
        yield _Length(path, len(value))


def _sequence_lengths(items: list[Any] | tuple[Any, ...], path: tuple[Any, ...]) -> Iterator[_Length]:
    """A sequence is either the samples themselves or fields such as (inputs, targets)."""
    parts = [length for index, item in enumerate(items) for length in _lengths(item, (*path, index))]
    if not parts:
        yield _Length(path, len(items))
        return
    alike = len({(type(item), len(getattr(item, "shape", ()))) for item in items}) == 1
    # Two alike items at the top are most often inputs and targets; more, or deeper, may be samples.
    may_be_samples = alike and (path or isinstance(items, list))
    own = [_Length(path, len(items), likely=bool(path) or len(items) > 2)] if may_be_samples else []
    # Three tensors of three samples each are fields, so at the top the parts come first.
    yield from own + parts if path else parts + own
