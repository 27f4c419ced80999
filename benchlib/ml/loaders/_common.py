"""Options that several loaders share, and their use of torch's DataLoader."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.sharedctypes import RawValue
from operator import itemgetter
from typing import Any

from benchlib.core.contracts import Batch, Unsupported
from benchlib.core.options import FLAG, Option, choice, whole
from benchlib.ml.contracts.columns import InPlace
from benchlib.ml.contracts.converted import Sample
from benchlib.ml.contracts.loading import Feed, Source
from benchlib.ml.formats.files import FileDataset

PREFETCH = {"prefetch": Option(whole(1), "Batches that each worker keeps ready.", 2)}
PIN_MEMORY = {"pin_memory": Option(FLAG, "Deliver batches in page-locked memory. Default: on a GPU.")}
DECODER = {"decoder": Option(choice("pillow", "torchvision"), "What decodes and scales the images.", "pillow")}
SHUFFLE_BUFFER = {"shuffle_buffer": Option(whole(1), "Samples that each worker holds to shuffle.", 1000)}
DATA_LOADER = PREFETCH | PIN_MEMORY | DECODER | {"persistent": Option(FLAG, "Keep workers between epochs.", True)}


def pins_memory(feed: Feed) -> bool:
    return feed.device != "cpu" and feed.options["pin_memory"] is not False


def worker_arguments(feed: Feed) -> dict[str, Any]:
    """For a DataLoader, or a library's subclass of it."""
    return {
        "num_workers": feed.workers,
        "prefetch_factor": feed.options["prefetch"] if feed.workers else None,
        "persistent_workers": bool(feed.workers) and feed.options["persistent"],
        "pin_memory": pins_memory(feed),
    }


def files(feed: Feed) -> Any:
    """A map-style dataset of the wanted samples, prepared."""
    return FileDataset(feed) if feed.in_place is None else feed.in_place


def fetch_batch(dataset: Any, indices: Sequence[int]) -> Any:
    from torch.utils.data import default_collate

    return default_collate([dataset[index] for index in indices])


def make_sampler(feed: Feed) -> Any:
    """Over positions in `feed.ids`. With several ranks it pads their shares to one length; see `padding`."""
    from torch.utils.data import DistributedSampler

    return DistributedSampler(feed.ids, feed.ranks, feed.rank, feed.shuffle, feed.seed)  # type: ignore[arg-type]


def padding(feed: Feed) -> int:
    return -len(feed.ids) % feed.ranks


def sampled(dataset: Any, feed: Feed, make_loader: Any = None, **arguments: Any) -> Source:
    """A map-style dataset of the wanted samples through a DataLoader."""
    from torch.utils.data import DataLoader

    sampler = make_sampler(feed)
    loader = (make_loader or DataLoader)(
        dataset, feed.batch_size, sampler=sampler, **worker_arguments(feed), **arguments
    )

    def batches(number: int) -> Any:
        sampler.set_epoch(number)
        return loader

    return Source(batches, may_pad=padding(feed))


def streamed(batches: Callable[[int], Iterable[Any]], feed: Feed, make_loader: Any) -> Source:
    """Each worker runs `batches`, which is told the epoch and must take that worker's share."""
    from torch.utils.data import IterableDataset

    epoch = RawValue("q")  # shared, because persistent workers are forked only once

    class Stream(IterableDataset[Any]):
        def __iter__(self) -> Any:
            return iter(batches(epoch.value))

    loader = make_loader(Stream(), batch_size=None, **worker_arguments(feed))

    def start(number: int) -> Any:
        epoch.value = number
        return loader

    return Source(start)


def shard_locations(feed: Feed, suffix: str) -> list[str]:
    names = feed.existing.shards if feed.existing else sorted(path.name for path in feed.folder.glob(f"*{suffix}"))
    return [f"{feed.location}/{name}" for name in names]


def row_id(feed: Feed) -> Callable[[Any], int]:
    return feed.existing.id_of if feed.existing else itemgetter("id")


@dataclass
class Collate:
    """Prepares stored rows and batches them, inside a worker. Shuffle buffers thus hold small, encoded samples."""

    prepare: Callable[[Sample], Batch]
    existing: InPlace | None = None

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> Any:
        from torch.utils.data import default_collate

        if self.existing:
            return default_collate([self.prepare(self.existing.sample(row)) for row in rows])
        return default_collate([self.prepare(Sample(row["id"], row["data"], row["label"])) for row in rows])


def too_few_shards(shards: int, feed: Feed) -> list[str]:
    """A warning, for libraries whose workers take whole shards."""
    if (readers := feed.ranks * max(feed.workers, 1)) <= shards:
        return []
    remedy = "lower `loader.shard_size`, or use fewer" if feed.stored >= readers else "use more samples, or fewer"
    if feed.existing:
        remedy = "raise the limit" if feed.existing.is_cut else "set `loader.shard_size` to have them cut anew"
        remedy += ", or use fewer"
    return [f"fewer shards ({shards}) than workers over all ranks ({readers}); {remedy} workers"]


@dataclass
class WithState:
    """For libraries whose saved state has other names than torch's, or belongs to something else than the loader."""

    batches: Iterable[Any]
    state_dict: Callable[[], Any]
    load_state_dict: Callable[[Any], Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)


def unless_filtered(feed: Feed, loader: Any) -> Any:
    if feed.filtered:
        raise Unsupported("its state counts the samples that were delivered, so it cannot resume under a `filter`")
    return loader
