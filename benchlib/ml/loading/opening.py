"""Opening the loader under test."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import Any, cast

from benchlib.components import registry
from benchlib.core.clock import time
from benchlib.core.contracts import Unsupported
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task
from benchlib.measure.ranks import Group
from benchlib.ml import catalog, origin
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.loading import Feed, ImageTransform, Source
from benchlib.ml.existing.in_place import InPlace
from benchlib.ml.loading import feeds
from benchlib.ml.loading.own import open_own
from benchlib.ml.loading.settings import own_loader
from benchlib.ml.modalities.images.decoders import DECODERS


@dataclass
class Opener:
    task: Task
    data: Converted | None
    group: Group
    # Whether to open it anew for each epoch, so that it keeps no data in caches of its own.
    for_each_epoch: bool = False
    # For passes besides the measured one: other ids, or a stand-in for a Dataset that is read in place.
    ids: Sequence[int] | None = None
    stand_in: Callable[[Any], Any] = lambda dataset: dataset

    @property
    def own_loader(self) -> str | None:
        return own_loader(self.task.settings)

    def open(self) -> Source:
        if self.own_loader:
            source = open_own(self.own_loader, self.task, self.group, self._feed if self.data else None)
        else:
            source = self._builtin()
        source.data = self.data if source.feed else None
        source.caveats += source.data.caveats if source.data else []
        if source.data and self._ignores_transform(source.data):
            why = (
                "transforms none of these files" if source.data.is_encoded else "reads your Dataset's items as they are"
            )
            source.caveats.append(f"{why}; `transform` and `image_size` did nothing")
        return source

    def _ignores_transform(self, data: Converted) -> bool:
        """Whether the spec asks for work on images that the items do not hold, or that the loader never sees."""
        settings, options = self.task.settings, options_of(self.task.settings, "transform")
        is_default = settings["transform"] == "standard" and ImageTransform(0, **options) == ImageTransform(0)
        untouched = self.own_loader and data.content == "in place"
        return bool((settings["image_size"] or not is_default) and (untouched or not data.takes_transform))

    def _feed(self) -> Feed:
        assert self.data
        feed = feeds.make_feed(self.task, self.data, self.group)
        feed.ids = self.ids or feed.ids
        if self.data.content == "in place":
            feed.in_place = self.stand_in(feeds.in_place(self.task))
        if self.data.existing:
            feed.existing = InPlace(self.data)
            feed.stored = feed.existing.rows  # with those that were left out, which it drops as under a filter
        return feed

    def _builtin(self) -> Source:
        assert self.data
        name, feed = self.task.settings["loader"], self._feed()
        loader, streams = catalog.loader(name), feed.in_place is not None and origin.is_stream(feed.in_place)
        if streams and not loader.reads_streams:
            raise Unsupported(f"{name} needs a map-style Dataset; an iterable one runs with pytorch")
        samples: int | None = len(feed.ids)
        if feed.in_place is not None:
            samples = len(feed.in_place) if isinstance(feed.in_place, Sized) else None
            feed.stored, feed.ids = samples or 0, range(samples or 0)
            if not streams:
                feed.in_place = cast(Any, feed.prepare).in_place(feed.in_place)
        feed.workers = feed.workers or int(loader.threaded)
        decoder = feed.options.get("decoder")
        caveats = feeds.use_decoder(feed, decoder, self.data) if decoder in DECODERS else []

        registry.import_libraries(loader)
        started = time.perf_counter()
        source = loader.open(feed)
        source.startup_seconds = time.perf_counter() - started
        source.feed, source.samples, source.streams = feed, samples, streams
        source.batch_size, source.workers = feed.batch_size, feed.workers
        source.prefetch = feed.options.get("prefetch", 0)
        source.threaded |= loader.threaded
        source.own_pixels |= decoder in DECODERS
        source.caveats = caveats + source.caveats
        if source.own_pixels:
            source.caveats.append("decodes and scales with other code than Pillow's; see pixel_difference")
        if feed.options.get("pin_memory") and feed.device == "cpu":
            source.caveats.append("cannot pin memory without a GPU, so pin_memory did nothing; set `target: cuda`")
        if streams and feed.shuffle:
            source.caveats.append("cannot shuffle an iterable dataset, so it reads it in its own order")
        if self.data.content == "objects":
            source.caveats.append(
                "reads your Dataset's items as stored at conversion, so that Dataset's work is not timed"
            )
        return source
