"""benchlib check"""

from argparse import Namespace
from itertools import chain

from benchlib.cli.common import count, printable, specs_of
from benchlib.components import registry
from benchlib.spec.pasted import pasted_texts


def main(arguments: Namespace) -> int:
    for spec in specs_of(arguments):
        kind = registry.kind(spec.kind)
        doubts = (
            chain(pasted_texts(each.settings), kind.doubts(each.settings, spec.folder)) for each in spec.configurations
        )
        for doubt in dict.fromkeys(chain.from_iterable(doubts)):
            print(f"{spec.path}: warning: {printable(doubt)}")
        cells = len(spec.configurations)
        print(f"{spec.path}: ok, {count(cells, 'configuration')}, {count(cells * spec.repeats, 'trial')}")
    return 0
