"""kind: script. Seconds per step of a training script that runs as it is."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import ClassVar

from benchlib.components import command_line
from benchlib.core.contracts import DYNAMO, Metric, Needs, WorkerKind
from benchlib.core.options import FLAG, TEXT, WORKER_OPTIONS, Option, choice, list_of, whole
from benchlib.core.scripts import NO_CHANGE, TRACE_MODES, read_changes
from benchlib.core.settings import Settings, fill_words, names_among, names_in, texts_in
from benchlib.kinds.script.subject import Program
from benchlib.measure.options import SHARED, offer_turns

_own = partial(Option, is_placeholder=False)
# A few dozen steps are no experiment, and their checkpoint is nothing to publish.
_NO_TRACKERS = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "MLFLOW_TRACKING_URI": "sqlite:///{private}/mlflow.db",
    "HF_HUB_OFFLINE": "1",
}
# These take longer to import than a trial takes, so a fork server does it for a script that always would.
_SLOW_IMPORTS = {
    "lightning": rb"^(import|from) lightning\b",
    "pytorch_lightning": rb"^(import|from) pytorch_lightning\b",
    "transformers.trainer": rb"^from transformers import (\([^)]*|.*)Trainer\b",
}


class Script(WorkerKind):
    summary = "Seconds per step of an unchanged PyTorch training script, and where they go."
    headline = Metric("seconds_per_step", "lower")
    runs_program = True
    energy: ClassVar = {"joules_per_step": "seconds_per_step"}
    options: ClassVar = {
        "command": _own(list_of(TEXT, at_least=1), "python, the script and its arguments.", required=True),
        "cwd": _own(TEXT, "The folder in which the script runs."),
        "timed_steps": _own(whole(1, 1_000_000), "Time at least so many steps.", 20),
        "min_seconds": SHARED["min_seconds"],
        "changes": _own(TEXT, "What to change without editing the script, such as `workers=2 fused`.", NO_CHANGE),
        "split_step": _own(FLAG, "Whether further steps show where a step's time goes.", True),
        "private_writes": _own(FLAG, "Whether all that the script writes is dropped after each trial.", True),
        "trace": _own(choice(*TRACE_MODES), "For `benchlib speedup`: record the steps' samples, losses and updates."),
        "trace_against": _own(TEXT, "For `benchlib speedup`: a file with the traces to compare with.", is_path=True),
        "turns": SHARED["turns"],
        **WORKER_OPTIONS,
    }

    def placeholders(self, settings: Settings) -> set[str]:
        return names_in(settings) | names_among(texts_in(settings.get("cwd")), settings)

    def complete(self, settings: Settings, written: set[str], folder: Path) -> Settings:
        """The trial's interpreter is the script's."""
        words = fill_words(settings["command"] or [], settings)
        if not words or (settings["python"] and "/" not in words[0]):
            return settings
        is_relative = "/" in words[0] and not words[0].startswith("~")
        return settings | {"python": os.path.join(command_line.cwd_of(settings) * is_relative, words[0])}

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        if mistakes := list(command_line.mistakes(settings["command"], settings, folder)):
            yield from (("command", mistake) for mistake in mistakes)
            return
        try:
            Program.of(settings)
        except ValueError as mistake:
            yield "command", str(mistake)
        try:
            read_changes(settings["changes"])
        except ValueError as mistake:
            yield "changes", str(mistake)

    def likely_mistakes(self, settings: Settings, folder: Path) -> Iterator[str]:
        program, cwd = Program.of(settings), command_line.cwd_of(settings)
        if not (program.is_module or os.path.exists(folder / cwd / program.name)):
            home = "`cwd`" if cwd else "the spec file"
            yield f"there is no script `{program.name}`; write its path relative to {home}"

    def needs(self, settings: Settings, folder: Path) -> Needs:
        words, cwd = command_line.filled(settings["command"], settings, folder), command_line.cwd_of(settings)
        needs = Needs(command=words, cwd=cwd, libraries=["torch"], variables=dict(_NO_TRACKERS))
        needs.watched = dict.fromkeys(command_line.named_files(words[1:], settings, folder), False)
        needs.preload, needs.private_writes = ["torch", DYNAMO], settings["private_writes"]
        if settings["trace"]:  # a vocabulary that is made from a set must be the same in every run
            needs.variables["PYTHONHASHSEED"] = "0"
        with suppress(OSError, ValueError):
            source = (folder / cwd / Program.of(settings).name).read_bytes()
            needs.preload += [name for name, line in _SLOW_IMPORTS.items() if re.search(line, source, re.MULTILINE)]
        offer_turns(needs, settings, "its steps are traced" if settings["trace"] else None)
        return needs


COMPONENT = Script()
