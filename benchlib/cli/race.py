"""benchlib race"""

from argparse import Namespace

from benchlib.cli import run
from benchlib.cli.common import generated_spec
from benchlib.spec.race import command_race


def main(arguments: Namespace) -> int:
    with generated_spec(command_race(arguments.lines), "race", arguments) as as_run:
        return run.main(as_run)
