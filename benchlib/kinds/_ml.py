"""The kinds that need the extra `ml`."""

from collections.abc import Iterator
from pathlib import Path

from benchlib.components.extras import ML
from benchlib.core.settings import Settings
from benchlib.kinds._worker import WorkerKind
from benchlib.ml import origin


class MlKind(WorkerKind):
    extra = ML
    libraries = ("torch",)

    def likely_mistakes(self, settings: Settings, folder: Path) -> Iterator[str]:
        if "dataset" in self.options and (dataset := origin.builtin_dataset(settings)):
            yield from dataset.likely_mistakes(origin.dataset_options(settings), folder)
