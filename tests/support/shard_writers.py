"""Shards as each library's own writer makes them. It runs in that library's environment."""

import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

ROWS, ROWS_PER_SHARD = 96, 24
NAMES = ["cat", "dog", "owl"]


def image(number):
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(number).integers(0, 256, (24, 24, 3), np.uint8)).save(buffer, "JPEG")
    return buffer.getvalue()


def samples():
    """Rows 50 and 77 are twins of row 2."""
    return [(image(2 if number in (50, 77) else number), number % 3) for number in range(ROWS)]


def tars(folder, rows=None, suffix="tar", members=lambda data, label: {"jpg": data, "cls": label}):
    import webdataset

    folder.mkdir(parents=True)
    with webdataset.ShardWriter(f"{folder}/shard-%03d.{suffix}", maxcount=ROWS_PER_SHARD, verbose=0) as writer:
        for number, (data, label) in enumerate(rows or samples()):
            writer.write({"__key__": f"n/{number % ROWS_PER_SHARD}", **members(data, label)})  # keys repeat


def _hugging_face():
    import datasets

    images, labels = zip(*samples(), strict=True)
    columns = {"about": ["x"] * ROWS, "image": [{"bytes": each, "path": None} for each in images], "label": labels}
    kinds = {"about": datasets.Value("string"), "image": datasets.Image(), "label": datasets.ClassLabel(names=NAMES)}
    return datasets.Dataset.from_dict(columns, datasets.Features(kinds))


def parquet(folder):
    table = _hugging_face()
    for number in range(4):
        table.shard(4, number).to_parquet(folder / f"train-{number:05d}-of-00004.parquet")


def _plain_table():
    import pyarrow as pa

    images, labels = zip(*samples(), strict=True)
    return pa.table({"photo": images, "meta": [{"animal": NAMES[each]} for each in labels]})


def one_parquet(folder):
    import pyarrow.parquet as pq

    folder.mkdir(parents=True)
    pq.write_table(_plain_table(), folder / "all [v1].parquet", row_group_size=ROWS_PER_SHARD)


def arrow(folder):
    _hugging_face().save_to_disk(folder, num_shards=4)
    (folder / "cache-0123456789abcdef.arrow").write_bytes((folder / "data-00000-of-00004.arrow").read_bytes())


def feather(folder):
    import pyarrow.feather

    folder.mkdir(parents=True)
    for number in range(4):
        part = _plain_table().slice(number * ROWS_PER_SHARD, ROWS_PER_SHARD)
        pyarrow.feather.write_feather(part, folder / f"{number}.feather")


def mds(folder, compression=None):
    from streaming import MDSWriter

    columns = {"image": "jpeg", "class": "int", "about": "pkl"}
    with MDSWriter(out=str(folder), columns=columns, compression=compression, size_limit=27_000) as writer:
        for data, label in samples():
            writer.write({"image": Image.open(io.BytesIO(data)), "class": label, "about": {1}})


def packed_mds(folder):
    mds(folder, "zstd")


def _as_dict(sample):
    return {"image": Image.open(io.BytesIO(sample[0])), "label": sample[1]}


def litdata(folder, make=_as_dict, **options):
    from litdata import optimize

    optimize(make, samples(), str(folder), chunk_size=ROWS_PER_SHARD, num_workers=1, start_method="fork", **options)


def packed_litdata(folder):
    litdata(folder, tuple, compression="zstd", compression_level="chunk")


def write(python, folder, *writers):
    subprocess.run([python or sys.executable, "-P", __file__, json.dumps([str(folder), *writers])], check=True)


if __name__ == "__main__":
    os.environ |= {"LITDATA_DISABLE_VERSION_CHECK": "1", "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = tempfile.mkdtemp()
    home, *chosen = json.loads(sys.argv[1])
    for name in chosen:
        globals()[name](Path(home, name))
