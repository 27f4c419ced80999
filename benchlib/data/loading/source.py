"""An opened loader, built in or the user's, with what it must deliver."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from benchlib.core.loading import Feed
from benchlib.store.converted import Converted


@dataclass
class Source:
    # Called before an epoch's clock starts; the work must happen while its result is iterated.
    epoch: Callable[[int], Iterable[Any]]
    # The spec's data, if the loader reads it.
    feed: Feed | None = None
    data: Converted | None = None
    # How many samples an epoch has over all ranks, and how many more or fewer the library documents.
    samples: int | None = None
    may_pad: int = 0
    may_drop: int = 0
    # For a map-style DataLoader: how many samples this rank's sampler gives it.
    share: int | None = None
    batch_size: int | None = None
    workers: int = 0
    threaded: bool = False
    prefetch: int = 0
    # An iterable dataset, which each worker runs whole unless it shards itself.
    streams: bool = False
    # A DataLoader that shows no sign of taking only its rank's share.
    unsharded: bool = False
    own_pixels: bool = False
    startup_seconds: float = 0
    # Whether it may have done its work while it was being made.
    may_preload: bool = False
    caveats: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    close: Callable[[], object] = lambda: None

    @property
    def stored(self) -> Converted | None:
        """The data, if it lies in files that benchlib knows."""
        return self.data if self.data and self.data.content != "in place" else None

    @property
    def images(self) -> Converted | None:
        """The data, if there is a truth to hold its images and labels to."""
        return self.data if self.data and self.data.content == "images" else None
