"""The kinds whose trial is benchlib's own code, in a worker process."""

from collections.abc import Iterator
from pathlib import Path

from benchlib.components import origin
from benchlib.core.contracts import Kind
from benchlib.core.settings import Settings
from benchlib.core.tasks import Launcher, Outcome, Task


class WorkerKind(Kind):
    @property
    def trial(self) -> str:
        return f"{type(self).__module__}.trial"

    def doubts(self, settings: Settings, folder: Path) -> Iterator[str]:
        if "dataset" in self.options and (dataset := origin.builtin_dataset(settings)):
            yield from dataset.doubts(origin.dataset_options(settings), folder)

    def run(self, task: Task, launch: Launcher) -> Outcome:
        return launch.function(f"{self.trial}:measure", task.settings["timeout"])
