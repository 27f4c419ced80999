"""Hub's format, which is Deep Lake 3's."""

from pathlib import Path

from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Format, Samples
from benchlib.ml.formats._shards import EVEN_SHARDS, blocks, shard_bytes, shards
from benchlib.ml.formats.deeplake import OFFLINE

_OWN_CHUNK_BYTES = 8_000_000


class Hub(Format):
    summary = "A Hub dataset, with the source's bytes."
    libraries = ("hub", "deeplake")
    imports = ("hub",)
    variables = OFFLINE
    options = EVEN_SHARDS

    def write(self, samples: Samples, folder: Path, options: Settings) -> None:
        import hub
        import numpy as np

        # Its workers take whole chunks, so a small dataset needs smaller ones than its own.
        even = min(shard_bytes(samples, len(shards(len(samples), None)[-1])), _OWN_CHUNK_BYTES)
        limit = shard_bytes(samples, options["shard_size"]) if options["shard_size"] else even
        bare = {"create_shape_tensor": False, "create_id_tensor": False, "create_sample_info_tensor": False}
        with hub.empty(str(folder), memory_cache_size=32, lock_enabled=False, verbose=False) as dataset:
            dataset.create_tensor("id", dtype="int64", **bare)
            # An image tensor has one file format, and encodes the other images again.
            dataset.create_tensor("data", dtype="uint8", tiling_threshold=-1, max_chunk_size=limit, **bare)
            dataset.create_tensor("label", dtype="uint8" if samples.labels.is_packed else "int64", **bare)
            for block in blocks(samples, range(len(samples))):
                for name, values in block.items():
                    packed = isinstance(values[0], bytes)
                    arrays = [np.frombuffer(data, np.uint8) for data in values] if packed else np.array(values)[:, None]
                    dataset[name].extend(arrays)


COMPONENT = Hub()
