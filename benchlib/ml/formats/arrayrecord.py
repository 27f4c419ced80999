"""ArrayRecord, Grain's format for random access."""

import struct
from pathlib import Path

from benchlib.core.settings import Settings
from benchlib.ml.contracts.converted import Sample
from benchlib.ml.contracts.loading import Format, Samples
from benchlib.ml.formats._shards import OWN_SHARDS, shards, write_shards

# The id, the class, and the length of a packed label. That label and the data follow.
_HEADER = struct.Struct("<qqI")


class ArrayRecord(Format):
    summary = "Uncompressed ArrayRecord files, with the source's bytes."
    libraries = ("array-record",)
    imports = ("array_record.python.array_record_module",)
    options = OWN_SHARDS

    def write(self, samples: Samples, folder: Path, options: Settings) -> None:
        from array_record.python.array_record_module import ArrayRecordWriter

        def write_shard(file: Path, ids: range) -> None:
            # Random access needs groups of one.
            writer = ArrayRecordWriter(str(file), "group_size:1,uncompressed")
            for sample_id, data, label in map(samples.__getitem__, ids):
                category, packed = (0, label) if isinstance(label, bytes) else (label, b"")
                writer.write(_HEADER.pack(sample_id, category, len(packed)) + packed + data)
            writer.close()

        write_shards(write_shard, folder, ".array_record", shards(len(samples), options["shard_size"] or len(samples)))


def parse(record: bytes) -> Sample:
    sample_id, category, length = _HEADER.unpack_from(record)
    end = _HEADER.size + length
    return Sample(sample_id, record[end:], record[_HEADER.size : end] or category)


COMPONENT = ArrayRecord()
