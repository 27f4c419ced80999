"""The command that measures a spec again."""

import shlex
from pathlib import Path

from benchlib.report.findings import Findings
from benchlib.spec.model import UNSAVED

# Without its profile, a cluster's results would be replaced by this machine's. The shell stops if it is unset.
_PROFILE = ' --profile "${PROFILE:?}"'


def rerun_command(findings: Findings, on_page: list[Findings], root: Path) -> str:
    """Stored trials would be reused, so it removes them first. It runs all the page's specs, or they would leave it."""
    folder, root = findings.manifest.folder, root.resolve()
    options = shlex.join([*findings.options, *([] if str(root) == folder else ["-d", str(root)])])
    ending = (f" {options}" if options else "") + (_PROFILE if findings.manifest.on_cluster else "")
    files = [
        spec.file if spec.manifest.folder == folder else str(Path(spec.manifest.folder, spec.file))
        for spec in on_page
        if spec is findings or spec.manifest.folder
    ]
    is_unsaved = findings.manifest.text.startswith(UNSAVED)
    advice = "# First save the spec under this name, with --save, save= or Benchmark.save.\n" if is_unsaved else ""
    steps = [f"cd {shlex.quote(folder)}"] if folder else []
    steps += [f"benchlib clean --trials {shlex.quote(findings.file)}{ending}"]
    route = findings.manifest.route
    words = [route.command, findings.file, *route.words] if route else ["run", *files]
    return advice + " &&\n".join([*steps, f"benchlib {shlex.join(words)}{ending}"])
