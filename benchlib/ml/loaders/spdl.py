"""SPDL's pipeline of threads over image files."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

from benchlib.core.options import Option, choice, whole
from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.loaders._common import fetch_batch, files


class Spdl(Loader):
    summary = "SPDL's pipeline of threads, reading one file per image."
    libraries = ("torch", "spdl")
    imports = ("torch", "spdl.pipeline")
    format = "files"
    threaded = True
    options: ClassVar = {
        "prefetch": Option(whole(2), "Batches that it keeps ready.", 3),
        "decoder": Option(choice("pillow", "torchvision", "ffmpeg"), "ffmpeg needs FFmpeg's libraries.", "pillow"),
    }

    def open(self, feed: Feed) -> Source:
        from spdl.pipeline import PipelineBuilder

        fetch, size = partial(fetch_batch, files(feed)), feed.batch_size

        def batches(number: int) -> Iterator[Any]:
            order = feed.share(number)
            # A task for each sample would cost more in its event loop than a small image takes to decode.
            pipeline = (
                PipelineBuilder()
                .add_source(order[start : start + size] for start in range(0, len(order), size))
                .pipe(fetch, concurrency=feed.workers, output_order="input")
                .add_sink(feed.options["prefetch"])
                .build(num_threads=feed.workers, max_failures=0)  # by default it logs a failure and goes on
            )
            with pipeline.auto_stop():
                yield from pipeline.get_iterator()

        return Source(batches)


COMPONENT = Spdl()
