"""kind: serve. Throughput and latency of a server that streams a language model's answers."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from benchlib import devices
from benchlib.components.interpreters import find_program
from benchlib.core.contracts import Metric, Needs
from benchlib.core.options import HIGHEST
from benchlib.core.settings import Settings, names_among, names_in, texts_in
from benchlib.core.tasks import Launcher, Outcome, Task
from benchlib.kinds import _argv
from benchlib.kinds._worker import WorkerKind
from benchlib.kinds.serve.options import OPTIONS, PORT, problems
from benchlib.store.inputs import locate

# The trial keeps its own time limit, so that it can still end the server and quote its log.
_GRACE_SECONDS = 30
# Servers that would ask for updates or report their use, and Python's buffer, which a kill would take from the log.
_VARIABLES = dict.fromkeys(("HF_HUB_DISABLE_UPDATE_CHECK", "VLLM_NO_USAGE_STATS", "PYTHONUNBUFFERED"), "1")
_UNWATCHED_GPU = (
    "`target` is cpu on a machine with a GPU; if the server uses that, set `target: gpu` to count its energy"
)


class Serve(WorkerKind):
    summary = "Throughput, latency and cost of a server that speaks OpenAI's streaming protocol."
    extra, libraries = "serve", ("aiohttp", "tokenizers")
    headline = Metric("output_tokens_per_s", "higher")
    runs_program = True
    billed = "cost_per_million_tokens", "seconds_per_million_tokens"
    energy: ClassVar = {"joules_per_million_tokens": "seconds_per_million_tokens"}
    aliases: ClassVar = {"qps": "rate", "max_tokens": "output_tokens"}
    options: ClassVar = OPTIONS

    def headline_of(self, configurations: Sequence[Settings]) -> Metric:
        searches = all(settings["rate"] == HIGHEST for settings in configurations)
        return Metric("highest_rate", "higher") if searches else self.headline

    def placeholders(self, settings: Settings) -> set[str]:
        named = names_in(settings) | names_among(texts_in(settings.get("server")), settings)
        return named | {PORT} if PORT in settings else named - {PORT}

    def why_fresh(self, settings: Settings) -> str | None:
        return "the server at `url` may have changed" if settings["url"] else None

    def complete(self, settings: Settings, written: set[str], folder: Path) -> Settings:
        streams = settings["concurrency"] or (None if settings["rate"] else 1)
        defaults = {
            "concurrency": streams,
            "requests": max(100, 4 * (streams or 0)),
            "warmup": streams or 4,
            "min_seconds": 30 if settings["rate"] == HIGHEST else None,
            "prompt_tokens": None if settings["prompts"] else 128,
        }
        # Where a spec may invent settings, `gpu` would be a mere label.
        target = devices.spelled(settings["target"]) or settings["target"]
        return settings | {name: defaults[name] for name in defaults if settings[name] is None} | {"target": target}

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        return problems(settings, folder)

    def likely_mistakes(self, settings: Settings, folder: Path) -> Iterator[str]:
        for program in _argv.filled(settings["server"], settings, folder)[:1] if settings["server"] else ():
            if not find_program(program, settings, folder):
                yield f"there is no program `{program}`; check its name and PATH"

    def needs(self, settings: Settings, folder: Path) -> Needs:
        needs = Needs(libraries=list(self.libraries), may_fork=False, variables=dict(_VARIABLES))
        named = (settings[name] for name in ("prompts", "questions", "model", "tokenizer"))
        needs.inputs = [path for path in named if path and os.path.exists(locate(path, folder))]
        if settings["server"]:
            needs.command = _argv.words_of(_argv.filled(settings["server"], settings, folder))
            needs.watched = dict.fromkeys(_argv.named_files(needs.command[1:], settings, folder), False)
        return needs

    def run(self, task: Task, launch: Launcher) -> Outcome:
        outcome = launch.function(f"{self.trial}:measure", task.settings["timeout"] + _GRACE_SECONDS)
        if (
            task.settings["server"]
            and task.device == "cpu"
            and any(device.installed() for device in devices.known().values())
        ):
            outcome.warnings.append(_UNWATCHED_GPU)
        known = {*outcome.metrics, *outcome.unmeasured, *self.billed, *self.energy}
        if outcome.status == "ok" and task.metric and task.metric not in known:
            outcome.warnings.append(f"the spec's `metric` is {task.metric}, which is not among this trial's figures")
        return outcome


COMPONENT = Serve()
