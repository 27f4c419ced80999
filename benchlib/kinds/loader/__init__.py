"""kind: loader. How many samples a second a data loader delivers."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from benchlib.core.contracts import DYNAMO, Metric, Needs
from benchlib.core.options import GPU_OPTIONS, WORKER_OPTIONS
from benchlib.core.settings import Settings
from benchlib.data.loading.review import problems
from benchlib.data.loading.settings import OPTIONS, applicable, loading_needs
from benchlib.kinds._worker import WorkerKind


class LoaderKind(WorkerKind):
    summary = "Samples per second of a data loader, over whole epochs."
    headline = Metric("samples_per_s", "higher")
    aliases: ClassVar = {"loader.batches": "batches", "dataset.data_dir": "data_dir"}
    options: ClassVar = OPTIONS | GPU_OPTIONS | WORKER_OPTIONS

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        return problems(settings, folder)

    def settle(self, settings: Settings, written: set[str]) -> Settings:
        return applicable(settings, written)

    def needs(self, settings: Settings, folder: Path) -> Needs:
        needs = loading_needs(settings)
        needs.modules += [__name__, self.trial]
        needs.preload += [] if settings["model"] in ("none", "emulated") else [DYNAMO]
        # Ranks that shared their libraries would seem to need less memory than under torchrun.
        needs.may_fork = (settings["ranks"] or 1) == 1
        return needs


COMPONENT = LoaderKind()
