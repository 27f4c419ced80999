"""Tar shards in WebDataset's layout."""

import io
import tarfile
from pathlib import Path

from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Format, Samples
from benchlib.ml.formats._shards import EVEN_SHARDS, shards, write_shards


class Tar(Format):
    summary = "Tar shards of `ID.data` members with the source's bytes, each followed by `ID.cls` or `ID.boxes`."
    options = EVEN_SHARDS

    def write(self, samples: Samples, folder: Path, options: Settings) -> None:
        def write_shard(file: Path, ids: range) -> None:
            with tarfile.open(file, "w", format=tarfile.USTAR_FORMAT) as shard:
                for sample_id, data, label in map(samples.__getitem__, ids):
                    _add(shard, f"{sample_id}.data", data)
                    packed = label if isinstance(label, bytes) else str(label).encode()
                    _add(shard, f"{sample_id}.{samples.labels.suffix}", packed)

        write_shards(write_shard, folder, ".tar", shards(len(samples), options["shard_size"]))


def _add(shard: tarfile.TarFile, name: str, data: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(data)
    shard.addfile(member, io.BytesIO(data))


COMPONENT = Tar()
