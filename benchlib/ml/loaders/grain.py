"""Grain's Dataset API over ArrayRecord."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from benchlib.core.contracts import Batch
from benchlib.core.options import Option, whole
from benchlib.core.settings import Settings, options_of
from benchlib.ml import s3
from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.formats.arrayrecord import ArrayRecord, parse
from benchlib.ml.loaders._common import DECODER, PREFETCH, WithState, files


class Grain(Loader):
    summary = "Grain over ArrayRecord. That has no S3 reader, so from there it reads one object per image."
    libraries = ("torch", "grain", "array-record")
    imports = ("torch", "grain")
    format = "arrayrecord"
    options: ClassVar = {
        **PREFETCH,
        **DECODER,
        "read_threads": Option(whole(0, 1024), "Threads that read, in each worker. Default: 16 from S3, else 0."),
        "read_ahead": Option(whole(0), "Samples that those threads keep ready.", 500),
        **ArrayRecord.options,
    }

    def stored_as(self, settings: Settings) -> tuple[str, Settings]:
        return "files" if s3.is_url(settings["data_dir"]) else self.format, options_of(settings, "loader")

    def open(self, feed: Feed) -> Source:
        import grain
        import torch

        options = feed.options
        if records := sorted(map(str, feed.folder.glob("*.array_record"))):
            stored = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(records))
            samples = grain.MapDataset.source(feed.ids).map(stored.__getitem__) if feed.filtered else stored
            samples = samples.map(parse).map(feed.prepare)
        else:
            samples = grain.MapDataset.source(files(feed))
        # Where reads do not wait, its default of 16 threads only contend for the interpreter's lock.
        threads = (16 if feed.url else 0) if options["read_threads"] is None else options["read_threads"]
        reading = grain.ReadOptions(threads, options["read_ahead"] if threads else 0)
        workers = grain.multiprocessing.MultiprocessingOptions(feed.workers, options["prefetch"])

        def start(number: int) -> Any:
            share = (samples.shuffle(seed=feed.seed + number) if feed.shuffle else samples)[feed.rank :: feed.ranks]
            dataset = share.to_iter_dataset(reading).batch(feed.batch_size, batch_fn=_stack)
            return iter(dataset.mp_prefetch(workers) if feed.workers else dataset)

        def drain(iterator: Any) -> Iterator[Any]:
            try:
                yield from (Batch(*map(torch.utils.data.default_convert, parts)) for parts in iterator)
            finally:
                iterator.close()

        def batches(number: int) -> Iterator[Any]:
            yield from drain(start(number))

        def resumable() -> WithState:
            iterator = start(0)
            return WithState(drain(iterator), iterator.get_state, iterator.set_state)

        return Source(batches, resumable=resumable)


def _stack(samples: Sequence[Batch]) -> tuple[Any, ...]:
    """As arrays, which Grain sends through shared memory, and for which its workers need not import torch."""
    import numpy as np

    if isinstance(samples[0].inputs, np.ndarray):
        return tuple(map(np.stack, zip(*samples, strict=True)))
    ids, inputs, targets = zip(*samples, strict=True)
    if isinstance(inputs[0], dict) and all(isinstance(part, np.ndarray) for part in inputs[0].values()):
        return np.stack(ids), {name: np.stack([item[name] for item in inputs]) for name in inputs[0]}, np.stack(targets)
    from torch.utils.data import default_collate

    return tuple(default_collate(list(samples)))


COMPONENT = Grain()
