"""All samples in one file, end to end."""

from array import array
from pathlib import Path

from benchlib.core.settings import Settings
from benchlib.ml.contracts.converted import write_labels
from benchlib.ml.contracts.loading import Format, Samples
from benchlib.ml.formats.files import INDEX
from benchlib.ml.modalities.tokens import stored_ids

# PLACES has each sample's offset in DATA, and then the end of the last, as int64.
DATA, PLACES = "data.bin", "places.bin"


class Flat(Format):
    summary = "One file with the source's bytes, and an index. Tokens are padded, so that they form one array."

    def write(self, samples: Samples, folder: Path, options: Settings) -> None:
        blocks, places = stored_ids(samples.labels), array("q", [0])

        with (folder / DATA).open("wb") as stream:

            def append(data: bytes, label: int | bytes) -> int | bytes:
                row = blocks.filled(blocks.array(data), blocks.dtype) if blocks else data
                places.append(places[-1] + stream.write(row))
                return label

            write_labels(folder / INDEX, (append(sample.data, sample.label) for sample in samples))
        (folder / PLACES).write_bytes(places.tobytes())


COMPONENT = Flat()
