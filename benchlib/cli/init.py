"""benchlib init"""

import os
import shlex
from argparse import Namespace
from pathlib import Path

import benchlib
from benchlib.core.contracts import Refusal

_STARTER = Path(__file__).with_name("starter.yaml")
_SNAKEFILE = """\
# `snakemake --cores all` runs specs/*.yaml.
import benchlib
workflow.include(benchlib.WORKFLOW, overwrite_default_target=True)
"""


def main(arguments: Namespace) -> int:
    folder: Path = arguments.directory
    spec = folder / "specs" / "first.yaml"
    files = {spec: _STARTER.read_text(), folder / "Snakefile": _SNAKEFILE}
    shipped = Path(benchlib.WORKFLOW).parent
    for profile in ("default", "slurm") if arguments.slurm else ("default",):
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
