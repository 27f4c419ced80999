"""benchlib race"""

import tempfile
from argparse import Namespace
from pathlib import Path

from benchlib.cli import run
from benchlib.spec.load import load_text
from benchlib.spec.race import command_race
from benchlib.spec.writing import save_spec, saved_text, spec_path, unsaved_text
from benchlib.store.files import write_text


def main(arguments: Namespace) -> int:
    text, assignments = unsaved_text(command_race(arguments.lines)), arguments.set
    with tempfile.TemporaryDirectory() as folder:
        path = spec_path(arguments.save) if arguments.save else Path(folder, "race.yaml")
        spec = load_text(text, path, assignments)
        if arguments.save:
            save_spec(path, saved_text(text, spec, assignments, path))
            assignments = []
        else:
            write_text(path, text)
        as_run = {"specs": [path], "set": assignments, "smoke": False, "profile": None}
        return run.main(Namespace(**vars(arguments) | as_run))
