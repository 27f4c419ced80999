"""Cutting a dataset into shards and rows."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchlib.core.options import Option, whole
from benchlib.devices.cpu.parallel import in_parallel
from benchlib.ml.contracts.converted import Sample
from benchlib.ml.contracts.loading import Samples

# Workers take whole shards, and a multiple of 24 gives equal shares to 1, 2, 3, 4, 6, 8, 12 or 24 of them.
_SHARD_MULTIPLE = 24
_MOST_SAMPLES_PER_SHARD = 2000
# What a writer holds at a time.
_BLOCK_BYTES = 1 << 22

EVEN_SHARDS = {"shard_size": Option(whole(1), "Samples per shard. Default: a multiple of 24 shards, up to 2,000 each.")}
OWN_SHARDS = {"shard_size": Option(whole(1), "About how many samples a shard holds. Default: the library's.")}


def shards(count: int, shard_size: int | None) -> list[range]:
    """The ids of each."""
    if shard_size:
        return [range(start, min(start + shard_size, count)) for start in range(0, count, shard_size)]
    number = min(count, _SHARD_MULTIPLE * math.ceil(count / (_SHARD_MULTIPLE * _MOST_SAMPLES_PER_SHARD)))
    return [range(*ends) for ends in pairwise(count * shard // number for shard in range(number + 1))]


def write_shards(write: Callable[[Path, range], None], folder: Path, suffix: str, parts: list[range]) -> None:
    """Each to a numbered file, on all cores."""
    list(in_parallel(lambda number: write(folder / f"{number:06d}{suffix}", parts[number]), range(len(parts))))


def shard_bytes(samples: Samples, shard_size: int) -> int:
    """For a library that limits its shards by size."""
    return math.ceil(shard_size * samples.total_bytes / len(samples))


def blocks(samples: Samples, ids: range) -> Iterator[dict[str, list[Any]]]:
    """A few megabytes at a time, as columns named like a Sample's fields."""
    length = min(max(_BLOCK_BYTES * len(samples) // samples.total_bytes, 1), 1024)
    for start in range(0, len(ids), length):
        columns = zip(*(samples[sample_id] for sample_id in ids[start : start + length]), strict=True)
        yield dict(zip(Sample._fields, map(list, columns), strict=True))


def arrow_schema(samples: Samples) -> Any:
    import pyarrow as pa

    label = pa.binary() if samples.labels.is_packed else pa.int64()
    return pa.schema({"id": pa.int64(), "data": pa.binary(), "label": label})
