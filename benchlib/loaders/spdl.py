"""SPDL's pipeline of threads over image files."""

from collections.abc import Iterator
from typing import Any, ClassVar

from benchlib.core.loading import Epochs, Feed, Loader
from benchlib.core.options import Option, choice, whole
from benchlib.loaders._common import files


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

    def open(self, feed: Feed) -> Epochs:
        from spdl.pipeline import PipelineBuilder
        from torch.utils.data import default_collate

        dataset = files(feed)

        def batches(number: int) -> Iterator[Any]:
            pipeline = (
                PipelineBuilder()
                .add_source(feed.share(number))
                .pipe(dataset.__getitem__, concurrency=feed.workers, output_order="input")
                .aggregate(feed.batch_size)
                .pipe(default_collate)
                .add_sink(feed.options["prefetch"])
                .build(num_threads=feed.workers, max_failures=0)  # by default it logs a failing sample and goes on
            )
            with pipeline.auto_stop():
                yield from pipeline.get_iterator()

        return Epochs(batches)


COMPONENT = Spdl()
