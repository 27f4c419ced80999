"""Tar shards in WebDataset's layout."""

import io
import math
import tarfile
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from benchlib.core.contracts import Format, Sample

# Workers take whole shards, and a multiple of 24 gives equal shares to 1, 2, 3, 4, 6, 8, 12 or 24 of them.
_SHARD_MULTIPLE = 24
_MOST_SAMPLES_PER_SHARD = 2000


class Tar(Format):
    summary = "Tar shards of `ID.data` and `ID.cls` members, with the source's bytes."

    def write(self, samples: Iterable[Sample], count: int, folder: Path) -> None:
        shards = _SHARD_MULTIPLE * math.ceil(count / (_SHARD_MULTIPLE * _MOST_SAMPLES_PER_SHARD))
        for number, members in groupby(samples, key=lambda sample: sample.id * shards // count):
            with tarfile.open(folder / f"{number:06d}.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
                for sample in members:
                    _add(shard, f"{sample.id}.data", sample.data)
                    _add(shard, f"{sample.id}.cls", str(sample.label).encode())


def _add(shard: tarfile.TarFile, name: str, data: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(data)
    shard.addfile(member, io.BytesIO(data))


COMPONENT = Tar()
