"""benchlib check"""

from argparse import Namespace

from benchlib.cli.common import count, printable, specs_of
from benchlib.support import registry


def main(arguments: Namespace) -> int:
    for spec in specs_of(arguments):
        kind = registry.kind(spec.kind)
        for doubt in dict.fromkeys(d for each in spec.configurations for d in kind.doubts(each.settings, spec.folder)):
            print(f"{spec.path}: warning: {printable(doubt)}")
        cells = len(spec.configurations)
        print(f"{spec.path}: ok, {count(cells, 'configuration')}, {count(cells * spec.repeats, 'trial')}")
    return 0
