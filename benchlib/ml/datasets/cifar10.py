"""CIFAR-10 (Krizhevsky, 2009): its Python or binary batches, or the Python archive."""

import io
import pickle
import tarfile
import zlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

from benchlib.core.contracts import Invalid
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Items, Mapped
from benchlib.ml.datasets._published import Published, first_with, published_options
from benchlib.ml.datasets.random import stand_in_images

_ARCHIVE = "cifar-10-python.tar.gz"
_BATCHES = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}
_NAMES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_SHAPE = (3, 32, 32)
_PNG_BYTES = 2300


class Cifar10(Published):
    summary = "CIFAR-10's 32×32 photographs, stored as PNGs."
    is_made_on_demand = True
    options: ClassVar = published_options("cifar10", *_BATCHES)
    expected = f"cifar-10-batches-py, cifar-10-batches-bin or {_ARCHIVE}"

    def archives(self, options: Settings) -> dict[str, str]:
        return {f"https://www.cs.toronto.edu/~kriz/{_ARCHIVE}": "c58f30108f718f92721af3b95e74349a"}

    def find(self, root: Path, options: Settings) -> Sequence[Path]:
        folders = [root, root / "cifar-10-batches-py", root / "cifar-10-batches-bin"]
        unpacked = first_with(folders, *([name, f"{name}.bin"] for name in _BATCHES[options["split"]]))
        return unpacked or ([root] if root.is_file() else first_with([root], [_ARCHIVE]))

    def generated(self, options: Settings) -> Items:
        return stand_in_images(options["split"], 32, len(_NAMES))

    def class_names(self, options: Settings, folder: Path) -> Mapping[int, str]:
        return dict(enumerate(_NAMES))

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        samples = 10_000 * len(_BATCHES[options["split"]])
        return samples, samples * _PNG_BYTES

    def open(self, options: Settings, folder: Path) -> Items:
        names, parts = _BATCHES[options["split"]], self.parts(options, folder)
        if parts[0].name.lower().startswith(names[0]):
            return _images([(part, None) for part in parts])
        return _images([(parts[0], f"cifar-10-batches-py/{name}") for name in names])


class _ArraysOnly(pickle.Unpickler):
    """A pickle can run any code; a batch needs only NumPy's arrays."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy._core", "numpy.core")
        allowed = ("numpy.ndarray", "numpy.dtype", "numpy.core.multiarray._reconstruct", "_codecs.encode")
        if f"{module}.{name}" not in (*allowed, "numpy.core.numeric._frombuffer"):
            raise pickle.UnpicklingError(f"it calls {module}.{name}")
        return super().find_class(module, name)


@lru_cache(maxsize=1)
def _batch(path: Path, member: str | None) -> tuple[Any, list[int]]:
    import numpy as np

    try:
        if member:
            with tarfile.open(path) as archive:
                content = (archive.extractfile(member) or io.BytesIO()).read()
        else:
            content = path.read_bytes()
        if path.suffix.lower() == ".bin":
            rows = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
            return rows[:, 1:].reshape(-1, *_SHAPE), rows[:, 0].tolist()
        loaded = _ArraysOnly(io.BytesIO(content), encoding="latin1").load()
        batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in loaded.items()}
        return batch["data"].reshape(len(batch["labels"]), *_SHAPE), list(batch["labels"])
    except (pickle.UnpicklingError, tarfile.TarError, zlib.error, EOFError, KeyError, ValueError) as error:
        raise Invalid(f"{path} does not hold a CIFAR-10 batch: {error}; fetch it again") from None


def _images(batches: list[tuple[Path, str | None]]) -> Mapped:
    from benchlib.ml.modalities.images.pipeline import encode

    def sample(key: tuple[tuple[Path, str | None], int]) -> tuple[bytes, int]:
        (pixels, labels), row = _batch(*key[0]), key[1]
        return encode(pixels[row].transpose(1, 2, 0), "PNG"), labels[row]

    return Mapped(sample, [(batch, row) for batch in batches for row in range(len(_batch(*batch)[1]))])


COMPONENT = Cifar10()
