"""The kinds whose trial is benchlib's own code, in a worker process."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchlib.components import origin, registry
from benchlib.core.contracts import Kind
from benchlib.core.settings import Settings
from benchlib.core.tasks import Launcher, Outcome, Task


class WorkerKind(Kind):
    @property
    def trial(self) -> str:
        return f"{type(self).__module__}.trial"

    def doubts(self, settings: Settings, folder: Path) -> Iterator[str]:
        if "dataset" in self.options and origin.builtin_dataset(settings):
            yield from _doubts(settings["dataset"], json.dumps(origin.dataset_options(settings)), folder)

    def run(self, task: Task, launch: Launcher) -> Outcome:
        return launch.function(f"{self.trial}:measure", task.settings["timeout"])


@cache
def _doubts(dataset: str, options: str, folder: Path) -> list[str]:
    """Remembered, since it may take listing a large folder, and a matrix has many cells."""
    return list(registry.dataset(dataset).doubts(json.loads(options), folder))
