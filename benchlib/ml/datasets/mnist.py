"""MNIST (LeCun, Cortes and Burges), from its IDX files."""

import gzip
import struct
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from benchlib.core.contracts import Invalid
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Items, Mapped
from benchlib.ml.datasets._published import Published, first_with, published_options
from benchlib.ml.datasets.random import stand_in_images

_PREFIXES = {"train": "train", "test": "t10k"}
_PNG_BYTES = 400


class Mnist(Published):
    summary = "MNIST's 28×28 handwritten digits, stored as PNGs."
    options: ClassVar = published_options("mnist", *_PREFIXES)
    expected = "the IDX files of the {split} split, such as train-images-idx3-ubyte.gz"
    torchvision_folder: ClassVar = "MNIST"
    site: ClassVar = "https://ossci-datasets.s3.amazonaws.com/mnist"
    # Of the images and of the labels.
    md5: ClassVar = {
        "train": ("f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432"),
        "test": ("9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c"),
    }
    names: ClassVar[Sequence[str]] = "0123456789"

    def archives(self, options: Settings) -> dict[str, str]:
        urls = (f"{self.site}/{name}.gz" for name in _file_names(options))
        return dict(zip(urls, self.md5[options["split"]], strict=True))

    def find(self, root: Path, options: Settings) -> Sequence[Path]:
        spellings = (
            [spelling + suffix for spelling in (name, name.replace("-idx", ".idx")) for suffix in ("", ".gz")]
            for name in _file_names(options)
        )
        return first_with([root, root / "raw", root / self.torchvision_folder / "raw"], *spellings)

    def generated(self, options: Settings) -> Items:
        return stand_in_images(options["split"], 28, len(self.names))

    def class_names(self, options: Settings, folder: Path) -> Mapping[int, str]:
        return dict(enumerate(self.names))

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        samples = 60_000 if options["split"] == "train" else 10_000
        return samples, samples * _PNG_BYTES

    def open(self, options: Settings, folder: Path) -> Items:
        import numpy as np

        from benchlib.ml.modalities.images.pipeline import encode

        image_file, label_file = self.parts(options, folder)
        images, labels = _Idx(image_file, 3), _Idx(label_file, 1)
        count, height, width = images.shape
        if count != labels.shape[0]:
            raise Invalid(f"{image_file} has {count} images, but {label_file.name} has {labels.shape[0]} labels")

        def sample(index: int) -> tuple[bytes, int]:
            pixels = np.frombuffer(images.read(index * height * width, height * width), np.uint8)
            return encode(pixels.reshape(height, width), "PNG"), labels.read(index, 1)[0]

        return Mapped(sample, range(count))


def _file_names(options: Settings) -> list[str]:
    return [f"{_PREFIXES[options['split']]}-{part}-ubyte" for part in ("images-idx3", "labels-idx1")]


class _Idx:
    def __init__(self, path: Path, dimensions: int) -> None:
        self._path, self._start = path, 4 + 4 * dimensions
        self._stream = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
        magic, *self.shape = struct.unpack(f">{1 + dimensions}I", self.read(-self._start, self._start))
        if magic != 0x800 + dimensions:
            raise Invalid(f"{path} is not an IDX file of {dimensions} dimensions; fetch it again")

    def read(self, offset: int, length: int) -> bytes:
        try:
            self._stream.seek(self._start + offset)
            if len(content := self._stream.read(length)) == length:
                return content
        except (OSError, EOFError, zlib.error) as error:
            raise Invalid(f"{self._path} is damaged: {error}; fetch it again") from None
        raise Invalid(f"{self._path} is cut short; fetch it again")


COMPONENT = Mnist()
