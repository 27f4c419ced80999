"""How many samples a batch of unknown structure holds, and for `count` how many tokens. This runs on the clock."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from numbers import Number
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from benchlib.core.contracts import Batch, Invalid

SAY_IT = "say how many there are by yielding benchlib.Batch(None, inputs, targets)"
MASK = "attention_mask"
# The name of a batch that is one array.
_WHOLE = "inputs"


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


class Elements:
    """Adds up the elements of one part of each batch, and those of them that a mask beside it shows to be tokens."""

    def __init__(self, name: str) -> None:
        self._name = name
        *self._path, self._last = name.split(".")
        self.places, self.has_mask = 0, True
        # The sums of a card's masks stay on the card, since reading each would wait for it.
        self._tokens: Any = 0
        self._below_zero: Any = False

    @property
    def tokens(self) -> int:
        if self._below_zero:
            raise Invalid(f"cannot tell the padding: {MASK} has negative values; give 1 for a token and 0 for padding")
        return int(self._tokens)

    def add(self, batch: Any) -> None:
        holder = self._holder(batch)
        places = self._size(part := self._part(holder, self._last))
        # Each of an embedding's values would pass for a token.
        if not self.places and self._last != MASK and _is_float(part):
            raise Invalid(f"`{self._name}` holds fractions, which are no tokens; `count` their ids, or their {MASK}")
        mask = holder.get(MASK) if isinstance(holder, Mapping) else getattr(holder, MASK, None)
        self.places += places
        if mask is None:
            self._tokens, self.has_mask = self._tokens + places, False
        elif (size := self._size(mask)) != places:
            raise Invalid(f"cannot tell the padding: {self._name} has {places} elements, and its {MASK} {size}")
        else:
            self._tokens = self._tokens + _nonzero(mask)
            if _is_float(mask):  # one that is added to the scores has its zeros at the tokens
                self._below_zero = (mask < 0).any() | self._below_zero

    def rows(self, batch: Any) -> int:
        return len(self._part(self._holder(batch), self._last))

    def _holder(self, batch: Any) -> Any:
        if isinstance(batch, Batch) and (self._path or [self._last])[0] not in Batch._fields:
            batch = batch.inputs  # the items of a user's Dataset, as a built-in loader delivers them
        for step in self._path:
            batch = self._part(batch, step)
        return batch

    def _part(self, holder: Any, step: str) -> Any:
        try:
            if isinstance(holder, Mapping):
                return holder[step]
            if step == _WHOLE and hasattr(holder, "shape"):
                return holder
            return holder[int(step)] if step.isdigit() and isinstance(holder, list | tuple) else getattr(holder, step)
        except (LookupError, AttributeError):
            raise Invalid(f"a batch has no `{self._name}`; {_choices(holder)}") from None

    def _size(self, values: Any) -> int:
        if hasattr(values, "numel"):
            return int(values.numel())
        if hasattr(values, "shape"):
            return int(values.size)
        if not isinstance(values, list | tuple):
            raise Invalid(f"`{self._name}` holds {type(values).__name__}; `count` needs arrays or lists of tokens")
        return len(values) if values and isinstance(values[0], Number) else sum(map(self._size, values))


def _is_float(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    return bool(getattr(dtype, "is_floating_point", False)) or getattr(dtype, "kind", None) == "f"


def _nonzero(mask: Any) -> Any:
    """A mask of packed documents numbers them from 1."""
    if isinstance(mask, list | tuple):
        return len(mask) - mask.count(0) if mask and isinstance(mask[0], Number) else sum(map(_nonzero, mask))
    if not getattr(mask, "is_cpu", True):
        return mask.count_nonzero()
    import numpy as np

    # torch would wake its threads for it.
    return np.count_nonzero(mask)


def _choices(holder: Any) -> str:
    if hasattr(holder, "shape"):
        return f"it is one array, so write `count: {_WHOLE}`"
    if isinstance(holder, Mapping):
        names = list(map(str, holder))
    elif isinstance(holder, list | tuple):
        names = list(getattr(holder, "_fields", map(str, range(min(len(holder), 8)))))
    else:
        names = list(getattr(holder, "__dict__", ()))
    return f"set `count` to one of {', '.join(names)}" if names else f"it is of type {type(holder).__name__}"
