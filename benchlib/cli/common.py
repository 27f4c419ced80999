"""What several commands share."""

import shlex
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Refusal
from benchlib.results.csv_files import COLUMNS
from benchlib.spec.load import load_specs, load_text
from benchlib.spec.model import SECONDS, Spec
from benchlib.spec.writing import save_spec, saved_text, spec_path, unsaved_text
from benchlib.store.files import write_text
from benchlib.store.secrets import Secrets

# The fewest that give an interval which holds at any stop.
_RACE_ROUNDS = 4


def specs_of(arguments: Namespace) -> list[Spec]:
    if not (specs := list(arguments.loaded)):  # some commands make their own
        if not arguments.specs and not Path("specs").is_dir():
            fix = "name one, or run `benchlib init`; a race keeps its spec only with --save"
            raise Refusal(f"no spec was named, and there is no specs/ folder here; {fix}")
        specs = load_specs(arguments.specs or [Path("specs")], arguments.set, arguments.smoke)
    for spec in specs:
        spec.is_fresh, spec.carry_on = arguments.fresh, Secrets.known(*spec.secrets).masked(_carry_on(arguments, spec))
        if arguments.is_race and spec.stopping and spec.stopping.fixed_rounds:
            spec.stopping = replace(spec.stopping, first_rounds=_RACE_ROUNDS)
        spec.more_seconds = arguments.more or 0
    return specs


@contextmanager
def generated_spec(mapping: Mapping[str, Any], name: str, arguments: Namespace) -> Iterator[Namespace]:
    """The arguments with which `run` measures a spec that a command has made. `--save` keeps its file."""
    text, assignments = unsaved_text(mapping), arguments.set
    with tempfile.TemporaryDirectory() as folder:
        path = spec_path(arguments.save) if arguments.save else Path(folder, f"{name}.yaml")
        spec = load_text(text, path, assignments)
        if arguments.save:
            save_spec(path, saved_text(text, spec, assignments, path))
            assignments = []
        else:
            write_text(path, text)
        yield Namespace(**vars(arguments) | {"specs": [path], "set": assignments, "smoke": False, "profile": None})


def _carry_on(arguments: Namespace, spec: Spec) -> str:
    """The command as it was given, but for `--json` and what would discard the rounds or save the spec again."""
    if arguments.called_as:
        return f"{arguments.called_as}(…, more={SECONDS})"
    parser = ArgumentParser(add_help=False)
    for flag in ("--fresh", "--json"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--more")
    command, *words = arguments.words
    kept = [*parser.parse_known_args(words)[1], *(["--", *arguments.rest] if arguments.rest else [])]
    if arguments.save:
        command, kept = (
            "run",
            [str(spec.path), *([] if arguments.directory == Path() else ["-d", str(arguments.directory)])],
        )
    return f"benchlib {command} --more {SECONDS} {shlex.join(kept)}".rstrip()


def renamed_columns(spec: Spec) -> list[str]:
    names = dict.fromkeys(name for configuration in spec.configurations for name in configuration.settings)
    return [
        f"{spec.path}: note: the tables have a column `{name}` of their own, so this setting's is `setting.{name}`"
        for name in names
        if name in COLUMNS
    ]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size(number: int) -> str:
    return f"{number / 1e6:,.1f} MB" if number < 1e9 else f"{number / 1e9:,.1f} GB"
