"""`count`: the tokens in a batch of the user's own. This runs on the clock."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

from benchlib.core.contracts import Batch, Invalid

MASK = "attention_mask"
# The name of a batch that is one array.
_WHOLE = "inputs"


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
