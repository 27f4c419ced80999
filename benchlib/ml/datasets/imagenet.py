"""ImageNet (ILSVRC 2012), unpacked into a folder for each split and class. It has no public download."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from benchlib.core.options import TEXT, Option, choice
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Items
from benchlib.ml.datasets.imagefolder import ImageFolder
from benchlib.ml.datasets.random import stand_in_images
from benchlib.store.inputs import locate

_DEFAULT_PATH = "~/.cache/benchlib/imagenet"
_CLASSES = 1000


class ImageNet(ImageFolder):
    summary = "Your copy of ImageNet, as train/CLASS/ and val/CLASS/."
    options: ClassVar = {
        "path": Option(TEXT, "The folder that holds train/ and val/.", _DEFAULT_PATH, is_path=True),
        "split": Option(choice("train", "val"), "Which part.", "train"),
    }

    def root(self, options: Settings, folder: Path) -> Path:
        return locate(options["path"], folder) / str(options["split"])

    def _is_awaited(self, options: Settings, folder: Path) -> bool:
        """A spec that names no path is valid on a machine without the data. One that names a wrong path is not."""
        return options["path"] == _DEFAULT_PATH and not self.root(options, folder).is_dir()

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        if self._is_awaited(options, folder):
            return
        if (root := self.root(options, folder)).parent.is_dir() and not root.is_dir():
            fix = "name the folder that holds train/ and val/, or set `split`"
            yield "path", f"{root.parent} has no {root.name}/; {fix}"
        else:
            yield from super().review(options, folder)

    def likely_mistakes(self, options: Settings, folder: Path) -> Iterator[str]:
        if self._is_awaited(options, folder):
            yield f"ImageNet is not in {_DEFAULT_PATH}, and has no public download; set `dataset.path` to your copy"
        else:
            yield from super().likely_mistakes(options, folder)

    def files(self, options: Settings, folder: Path) -> dict[str, Path]:
        return {} if self._is_awaited(options, folder) else super().files(options, folder)

    def splits(self, options: Settings, folder: Path) -> tuple[Settings, Settings] | None:
        return ({}, {"split": "val"}) if options["split"] == "train" else None

    def stand_in(self, options: Settings, folder: Path) -> Items | None:
        return stand_in_images(options["split"], 256, _CLASSES) if self._is_awaited(options, folder) else None


COMPONENT = ImageNet()
