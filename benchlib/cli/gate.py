"""benchlib gate"""

from argparse import Namespace

from benchlib.cli import run
from benchlib.cli.common import generated_spec
from benchlib.core.contracts import Refusal
from benchlib.core.text import printable
from benchlib.spec.gate import gate_spec
from benchlib.store.ownership import refuse_to_replace, write_files
from benchlib.store.paths import Store

_FIX = "choose another folder with -d"


def main(arguments: Namespace) -> int:
    if arguments.line and arguments.rest:
        raise Refusal(f"gate takes one revision, and compares the working tree with it; remove `{arguments.line[0]}`")
    store = Store(arguments.directory)
    mapping = gate_spec(arguments.revision, arguments.rest or arguments.line, arguments.build, arguments.whole)
    with generated_spec(mapping, "gate", arguments) as as_run:
        name = as_run.specs[0].stem
        refuse_to_replace([page := store.report.with_name(f"{name}.md")], _FIX)
        page.unlink(missing_ok=True)  # CI would show an earlier gate's answer, if this one ends without any
        status = run.main(as_run)
    if store.job_log("all", "status").exists():
        from benchlib.report.findings import Findings
        from benchlib.report.tables import table_file

        _, text = table_file(Findings(store, name), "markdown")
        write_files({page: text.encode(errors="backslashreplace")}, _FIX)
        print(printable(f"For a pull request: {page.absolute()}"))
    return status
