"""Each format's writer over its library's documented loop: `python -m benchmarks.conversion_speed [LOADER…]`.

Both write the same 20,000 JPEGs from memory, in turns, in the library's own environment.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchlib.components import extras, registry
from benchlib.devices.cpu.cgroups import usable_cores
from benchlib.ml import catalog
from benchlib.ml.contracts.converted import Sample
from benchlib.ml.contracts.loading import Labels, Samples
from benchlib.ml.datasets.random import Textures
from benchlib.ml.modalities.images import pipeline

COUNT, SHARD, TURNS = 20_000, 834, 3


class Photos(Samples):
    labels = Labels()

    def __init__(self) -> None:
        self.items = [Textures(50, 224, 10)[index] for index in range(50)]
        sizes = [len(data) for data, _ in self.items]
        self.total_bytes, self.most_bytes = sum(sizes) * COUNT // 50, max(sizes)
        self.most_pixels = {"JPEG RGB": 224 * 224}

    def __len__(self) -> int:
        return COUNT

    def __getitem__(self, index: Any) -> Any:
        return Sample(range(COUNT)[index], *self.items[index % 50])


def pytorch(samples: Samples, folder: Path) -> None:
    for label in range(10):
        (folder / str(label)).mkdir()
    for sample in samples:
        (folder / f"{sample.label}/{sample.id}.jpg").write_bytes(sample.data)


def webdataset(samples: Samples, folder: Path) -> None:
    from webdataset import ShardWriter

    with ShardWriter(f"{folder}/%06d.tar", maxcount=SHARD, verbose=0) as writer:
        for sample in samples:
            writer.write({"__key__": str(sample.id), "jpg": sample.data, "cls": sample.label})


def squirrel(samples: Samples, folder: Path) -> None:
    from squirrel.iterstream import IterableSource
    from squirrel.serialization import MessagepackSerializer
    from squirrel.store import SquirrelStore

    store = SquirrelStore(str(folder), MessagepackSerializer())
    rows = IterableSource(each._asdict() for each in samples)
    rows.batched(SHARD, drop_last_if_not_full=False).map(lambda shard: store.set(shard, compression=None)).join()


def datasets(samples: Samples, folder: Path) -> None:
    from datasets import Dataset

    Dataset.from_generator(lambda: (each._asdict() for each in samples), cache_dir=str(folder))


def grain(samples: Samples, folder: Path) -> None:
    import pickle

    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(f"{folder}/all.array_record", "group_size:1,uncompressed")
    for sample in samples:
        writer.write(pickle.dumps(tuple(sample)))
    writer.close()


def lance(samples: Samples, folder: Path) -> None:
    import lance
    import pyarrow as pa

    schema = pa.schema({"id": pa.int64(), "data": pa.binary(), "label": pa.int64()})
    batches = (pa.RecordBatch.from_pylist([each._asdict()], schema) for each in samples)
    lance.write_dataset(pa.RecordBatchReader.from_batches(schema, batches), str(folder))


def streaming(samples: Samples, folder: Path) -> None:
    from streaming import MDSWriter

    with MDSWriter(columns={"id": "int", "data": "bytes", "label": "int"}, out=str(folder)) as writer:
        for sample in samples:
            writer.write(sample._asdict())


def _row(samples: Samples, index: int) -> dict[str, Any]:
    return samples[index]._asdict()


def litdata(samples: Samples, folder: Path) -> None:
    from litdata import optimize

    rows, method = partial(_row, samples), multiprocessing.get_start_method()
    optimize(rows, [*range(COUNT)], str(folder), chunk_bytes="64MB", num_workers=usable_cores(), verbose=False)
    multiprocessing.set_start_method(method, force=True)


def deeplake(samples: Samples, folder: Path) -> None:
    import deeplake

    dataset = deeplake.create(str(folder))
    for name, kind in {"id": "Int64", "data": "Bytes", "label": "Int64"}.items():
        dataset.add_column(name, getattr(deeplake.types, kind)())
    for start in range(0, COUNT, 1000):
        dataset.append([_row(samples, index) for index in range(start, start + 1000)])
    dataset.commit()


def hub(samples: Samples, folder: Path) -> None:
    import hub
    import numpy as np

    with hub.empty(str(folder), verbose=False) as dataset:
        for name in Sample._fields:
            dataset.create_tensor(name)
        for sample in samples:
            dataset.append(sample._asdict() | {"data": np.frombuffer(sample.data, np.uint8)})


def ffcv(samples: Samples, folder: Path) -> None:
    """Its image field takes pixels, and encodes them again."""
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter

    class Decoded:
        def __len__(self) -> int:
            return COUNT

        def __getitem__(self, index: int) -> tuple[Any, ...]:
            return index, pipeline.decode(samples[index].data), samples[index].label

    fields = {"id": IntField(), "data": RGBImageField(write_mode="jpg"), "label": IntField()}
    DatasetWriter(f"{folder}/all.beton", fields, num_workers=usable_cores()).from_indexed_dataset(Decoded())


LOOPS = {
    each.__name__: each
    for each in (pytorch, webdataset, squirrel, datasets, grain, lance, streaming, litdata, deeplake, hub, ffcv)
}


def compare(name: str) -> None:
    loader, samples = catalog.loader(name), Photos()
    data_format = catalog.data_format(loader.format)
    options = {key: option.default for key, option in data_format.options.items()}
    registry.import_libraries(data_format)

    def seconds(write: Any) -> float:
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            write(samples, Path(folder))
            return time.perf_counter() - started

    turns = [(seconds(lambda *pair: data_format.write(*pair, options)), seconds(LOOPS[name])) for _ in range(TURNS)]
    print(f"{name}: {median(ours / theirs for ours, theirs in turns):.2f} of {median(t for _, t in turns):.2f} s")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        sys.exit(compare(sys.argv[2]))
    for each in sys.argv[1:] or LOOPS:
        command = [extras.python_of(each) or sys.executable, "-m", __spec__.name, "--here", each]
        variables = catalog.data_format(catalog.loader(each).format).variables
        with tempfile.TemporaryDirectory() as private:  # these switch the libraries' telemetry off
            own = {name: value.format(private=private) for name, value in variables.items()}
            own |= {"TMPDIR": private, "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
            subprocess.run(command, env=os.environ | own, check=True)
