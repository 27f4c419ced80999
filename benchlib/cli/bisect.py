"""benchlib bisect"""

from argparse import Namespace

from benchlib.cli import run
from benchlib.spec.commit_range import bisect_spec


def main(arguments: Namespace) -> int:
    spec = bisect_spec(arguments.spec, arguments.set, arguments.good, arguments.bad)
    return run.main(Namespace(**vars(arguments), loaded=[spec]))
