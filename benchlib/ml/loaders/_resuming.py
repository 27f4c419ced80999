"""For libraries whose saved state has other names than torch's, or belongs to something else than the loader."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from benchlib.core.contracts import Unsupported
from benchlib.ml.contracts.loading import Feed


@dataclass
class WithState:
    batches: Iterable[Any]
    state_dict: Callable[[], Any]
    load_state_dict: Callable[[Any], Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)


def unless_filtered(feed: Feed, loader: Any) -> Any:
    if feed.filtered:
        raise Unsupported("its state counts the samples that were delivered, so it cannot resume under a `filter`")
    return loader
