"""torchdata.nodes over image files. DataPipes, which the study measured, are gone."""

from functools import partial
from typing import Any, ClassVar

from benchlib.core.options import Option, choice, whole
from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.loaders._common import DECODER, PIN_MEMORY, fetch_batch, files, make_sampler, padding, pins_memory


class TorchData(Loader):
    summary = "torchdata's nodes, reading one file per image."
    libraries = ("torch", "torchdata")
    imports = ("torchdata.nodes",)
    format = "files"
    options: ClassVar = {
        "prefetch": Option(whole(1), "Batches that it keeps ready, besides two for each worker.", 2),
        **PIN_MEMORY,
        **DECODER,
        "method": Option(choice("process", "thread"), "What its workers are.", "process"),
    }

    def open(self, feed: Feed) -> Source:
        from torchdata import nodes

        fetch, method = partial(fetch_batch, files(feed)), feed.options["method"]

        def batches(number: int) -> Any:
            indices = nodes.SamplerWrapper(make_sampler(feed), initial_epoch=number)
            node = nodes.Batcher(indices, feed.batch_size, drop_last=False)
            node = nodes.ParallelMapper(node, fetch, feed.workers, method=method)
            node = nodes.Prefetcher(node, feed.options["prefetch"]) if feed.workers else node
            return nodes.Loader(nodes.PinMemory(node) if pins_memory(feed) else node)

        return Source(batches, may_pad=padding(feed), threaded=method == "thread", resumable=partial(batches, 0))


COMPONENT = TorchData()
