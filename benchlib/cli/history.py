"""benchlib history and benchlib bisect"""

from argparse import Namespace

from benchlib.cli import run
from benchlib.spec.commit_range import DEFAULT_COMMITS, bisect_spec, history_spec


def main(arguments: Namespace) -> int:
    most = DEFAULT_COMMITS if arguments.commits is None else arguments.commits
    spec = history_spec(arguments.spec, arguments.set, arguments.range, most)
    return run.main(Namespace(**vars(arguments) | {"loaded": [spec]}))


def bisect(arguments: Namespace) -> int:
    spec = bisect_spec(arguments.spec, arguments.set, arguments.good, arguments.bad)
    return run.main(Namespace(**vars(arguments) | {"loaded": [spec]}))
