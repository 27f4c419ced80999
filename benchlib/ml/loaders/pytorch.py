"""torch.utils.data.DataLoader over image files."""

from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.loaders._common import DATA_LOADER, files, sampled, worker_arguments
from benchlib.ml.origin import is_stream


class PyTorch(Loader):
    summary = "PyTorch's DataLoader, reading one file per image."
    libraries = ("torch",)
    imports = ("torch",)
    format = "files"
    reads_streams = True
    takes_turns = True
    options = DATA_LOADER

    def open(self, feed: Feed) -> Source:
        from torch.utils.data import DataLoader

        if not is_stream(dataset := files(feed)):
            return sampled(dataset, feed)
        loader = DataLoader(dataset, feed.batch_size, **worker_arguments(feed))
        return Source(lambda number: loader)


COMPONENT = PyTorch()
