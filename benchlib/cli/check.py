"""benchlib check"""

from argparse import Namespace

from benchlib.cli.common import count, specs_of


def main(arguments: Namespace) -> int:
    for spec in specs_of(arguments):
        cells = len(spec.configurations)
        print(f"{spec.path}: ok, {count(cells, 'configuration')}, {count(cells * spec.repeats, 'trial')}")
    return 0
