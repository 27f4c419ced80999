"""benchlib check"""

from argparse import Namespace
from itertools import chain

from benchlib.cli.common import count, renamed_columns, specs_of
from benchlib.components import registry
from benchlib.core.settings import options_of
from benchlib.core.text import printable
from benchlib.spec.document import pasted_texts


def main(arguments: Namespace) -> int:
    for spec in specs_of(arguments):
        kind = registry.kind(spec.kind)
        # Listing a dataset's folder can be slow, so cells that share a dataset are asked once.
        cases = {
            repr([configuration.settings.get("dataset"), options_of(configuration.settings, "dataset")])
            if "dataset" in kind.options
            else place: configuration.settings
            for place, configuration in enumerate(spec.configurations)
            if not configuration.build  # it may make what is missing
        }
        warnings = [pasted_texts(configuration.settings) for configuration in spec.configurations]
        warnings += [kind.likely_mistakes(settings, spec.folder) for settings in cases.values()]
        for doubt in dict.fromkeys(chain.from_iterable(warnings)):
            print(f"{spec.path}: warning: {printable(doubt)}")
        for note in renamed_columns(spec):
            print(note)
        cells = len(spec.configurations)
        print(f"{spec.path}: ok, {count(cells, 'configuration')}, {count(cells * spec.repeats, 'trial')}")
    return 0
