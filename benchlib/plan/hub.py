"""The commit that a name on the Hugging Face hub stands for now."""

import os
import subprocess
from contextlib import suppress

from benchlib.components import registry
from benchlib.components.interpreters import worker_python
from benchlib.components.used import repository_and_revision
from benchlib.core import placeholders
from benchlib.core.settings import texts_in
from benchlib.core.tasks import Task
from benchlib.plan.checkouts import commands_python

# A download would move the cache's own ref. The hub names the commit even where that lacks the file.
_ASK = """
import sys
sys.path = [entry for entry in sys.path if entry]
import huggingface_hub as hub
try:
    print(hub.get_hf_file_metadata(hub.hf_hub_url(sys.argv[1], "config.json", revision=sys.argv[2])).commit_hash or "")
except hub.errors.HfHubHTTPError as error:
    print(error.response.headers.get("X-Repo-Commit", ""))
"""


class Hub:
    def __init__(self) -> None:
        self._answers: dict[str, str] = {}

    def commit(self, ref: str, task: Task) -> str:
        """It is empty if the spec does not name the repository, or the hub does not answer."""
        repository, revision = repository_and_revision(ref)
        if not any(repository in text for text in texts_in(task.settings)):
            return ""
        variables = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"} | placeholders.environment(task.settings)
        question = repr([ref, {name: value for name, value in variables.items() if name.startswith("HF_")}])
        if question not in self._answers:
            self._answers[question] = ""
            command = [_python_of(task) or "python", "-c", _ASK, repository, revision]
            with suppress(OSError):  # the trial will say why its interpreter does not start
                printed = subprocess.run(command, env=variables, capture_output=True, text=True).stdout
                self._answers[question] = "".join(printed.splitlines()[-1:])
        return self._answers[question]


def _python_of(task: Task) -> str | None:
    if registry.kind(task.kind).trial or task.settings["python"]:
        return worker_python(task.settings, task.folder)
    return commands_python(task.kind, task.settings, task.folder)
