"""What the rules run: `python -m benchlib.workflow.jobs JOB [NAME]`.

Each job imports its own stage only, so that a round starts without the report's libraries.
"""

import os
import signal
import sys
from collections.abc import Callable

from benchlib.core.contracts import Conversion, Task
from benchlib.run.process import when_orphaned
from benchlib.support.files import read_json, write_text
from benchlib.support.store import Store

_STORE = Store()


def convert(name: str) -> None:
    from benchlib.run.convert import run_conversions

    order = read_json(_STORE.order("convert", name))
    tasks = ({part: Task(**each[part]) for part in ("reading", "writing")} for each in order)
    run_conversions([Conversion(**each | own) for each, own in zip(order, tasks, strict=True)], _STORE)


def measure_round(name: str) -> None:
    from benchlib.run.round import run_round

    run_round(read_json(_STORE.order("round", name)), _STORE)


def table(spec: str) -> None:
    from benchlib.results.tables import write_tables

    write_tables(read_json(_STORE.order("table", spec)), _STORE)


def report() -> None:
    from benchlib.report.page import write_report

    graph = read_json(_STORE.graph)
    write_report(list(graph["tables"]), _STORE)
    write_text(_STORE.report_stamp, graph["report"])


def status() -> None:
    """Failed trials are records, so that the report is still made. This last job turns them into an exit status."""
    troubles = []
    for spec in read_json(_STORE.graph)["tables"]:
        manifest = read_json(_STORE.manifest(spec))
        troubles += [f"{spec}: {manifest['failed']} trials failed"] if manifest["failed"] else []
        troubles += [f"{spec}: {manifest['gate']}"] if manifest["gate"] else []
    print(*troubles, f"Report: {_STORE.report.absolute()}", sep="\n")
    sys.exit(1 if troubles else 0)


def main(job: str, *arguments: str) -> None:
    # As an exception, a signal unwinds through the code that ends a trial's processes.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    when_orphaned(lambda: os.kill(os.getpid(), signal.SIGTERM))
    jobs: dict[str, Callable[..., None]] = {
        "convert": convert,
        "round": measure_round,
        "table": table,
        "report": report,
        "status": status,
    }
    jobs[job](*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
