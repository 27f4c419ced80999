"""The commands that deal with specs and measure nothing: init, check and schema."""

import json
import os
import shlex
from argparse import Namespace
from itertools import chain
from pathlib import Path

import benchlib
from benchlib.cli.common import count, renamed_columns, specs_of
from benchlib.components import registry
from benchlib.core.contracts import Refusal
from benchlib.core.settings import options_of
from benchlib.core.text import printable
from benchlib.spec.document import pasted_texts
from benchlib.spec.schema import spec_schema

_STARTER = Path(__file__).with_name("starter.yaml")
_SNAKEFILE = """\
# `snakemake --cores all` runs specs/*.yaml.
import benchlib
workflow.include(benchlib.WORKFLOW, overwrite_default_target=True)
"""


def init(arguments: Namespace) -> int:
    folder: Path = arguments.directory
    spec = folder / "specs" / "first.yaml"
    files = {spec: _STARTER.read_text(), folder / "Snakefile": _SNAKEFILE}
    shipped = Path(benchlib.WORKFLOW).parent
    for profile in ["default", *["slurm"] * arguments.slurm, *["generic"] * arguments.cluster]:
        copied = sorted(shipped.glob(f"profiles/{profile}/*"))
        files |= {folder / source.relative_to(shipped): source.read_text() for source in copied}
    missing = [path for path in files if not os.path.lexists(path)]
    if not missing:
        raise Refusal(f"{spec}: it exists already, as does the Snakefile; name another folder to start afresh")
    for path, text in files.items():
        if path in missing:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        print(f"{'Wrote' if path in missing else 'Kept your'} {path}")
    print(f"Next: {'' if folder == Path() else f'cd {shlex.quote(str(folder))} && '}benchlib run specs/first.yaml")
    return 0


def check(arguments: Namespace) -> int:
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
        for warning in dict.fromkeys(chain.from_iterable(warnings)):
            print(f"{spec.path}: warning: {printable(warning)}")
        for note in renamed_columns(spec):
            print(note)
        cells = len(spec.configurations)
        trials = count(cells * spec.first_rounds, "trial") + " or more" * bool(spec.stopping)
        print(f"{spec.path}: ok, {count(cells, 'configuration')}, {trials}")
    return 0


def schema(arguments: Namespace) -> int:
    from benchlib.report.json_forms import SCHEMA  # `check` starts sooner without the report

    print(json.dumps(spec_schema(), indent=2) if arguments.of == "spec" else SCHEMA.read_text().rstrip())
    return 0
