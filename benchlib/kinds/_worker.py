"""The kinds whose trial is benchlib's own code, in a worker process."""

from benchlib.core.contracts import Kind
from benchlib.core.tasks import Launcher, Outcome, Task


class WorkerKind(Kind):
    @property
    def trial(self) -> str:
        return f"{type(self).__module__}.trial"

    def run(self, task: Task, launch: Launcher) -> Outcome:
        return launch.function(f"{self.trial}:measure", task.settings["timeout"])
