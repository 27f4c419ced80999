"""What the rules run: `python -m benchlib.workflow.jobs JOB [NAME]`.

Each job imports its own stage only, so that a round starts without the report's libraries.
"""

import atexit
import gc
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from benchlib.core.contracts import Refusal
from benchlib.core.tasks import Conversion
from benchlib.core.text import printable
from benchlib.run.processes.leftovers import sweep_abandoned
from benchlib.store.files import complaint, is_out_of_room, write_text
from benchlib.store.manifests import TableOrder, exit_status, read_manifest
from benchlib.store.ownership import protect_outputs
from benchlib.store.paths import Store
from benchlib.store.records import TrialOrder
from benchlib.store.secrets import shown_error
from benchlib.store.typed import read_order, read_typed
from benchlib.workflow import lifetime
from benchlib.workflow.graph import Graph

_STORE = Store()
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def convert(name: str) -> None:
    from benchlib.run.conversion import run_conversions

    run_conversions(read_order(_STORE.order("convert", name), list[Conversion]), _STORE)


def measure_round(name: str) -> None:
    from benchlib.run.round import run_round

    sweep_abandoned()
    run_round(read_order(_STORE.order("round", name), list[TrialOrder]), _STORE)
    _stop_before_users_files()


def _stop_before_users_files() -> None:
    """A trial may have written where a table goes. Snakemake would delete that file as it starts the table's job."""
    protect_outputs(_STORE, read_typed(_STORE.graph, Graph).tables)


def advance(stage: str) -> None:
    from benchlib.workflow.staging import stage_next

    stage_next(int(stage), _STORE)
    _stop_before_users_files()


def table(spec: str) -> None:
    from benchlib.results.tables import write_tables

    write_tables(read_typed(_STORE.order("table", spec), TableOrder), _STORE)


def report() -> None:
    from benchlib.report.page import write_report

    graph = read_typed(_STORE.graph, Graph)
    write_report(list(graph.tables), _STORE)
    write_text(_STORE.report_stamp, graph.report)


def status() -> None:
    """Failed trials are records, so that the report is still made. This last job turns them into an exit status."""
    manifests = [read_manifest(_STORE, spec) for spec in read_typed(_STORE.graph, Graph).tables]
    for manifest in manifests:
        failed = manifest.failed and f"{manifest.failed} trials failed"
        for trouble in filter(None, [failed, manifest.gate, manifest.gate_undecided]):
            print(printable(f"{manifest.name}: {trouble}"))
    print(f"Report: {_STORE.report.absolute()}")
    sys.exit(exit_status(manifests))


def _unwind(number: int, _: object) -> NoReturn:
    """As an exception, a signal passes through the code that ends a trial's processes."""
    for stop in _STOPS:  # a second one must not cut that short
        signal.signal(stop, signal.SIG_IGN)
    sys.exit(128 + number)


def main(job: str, *arguments: str) -> None:
    for stop in _STOPS:
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, _unwind)
    lifetime.end_with_starter(signal.SIGTERM)
    lifetime.end_with_run(_STORE)
    jobs: dict[str, Callable[..., None]] = {
        "convert": convert,
        "round": measure_round,
        "advance": advance,
        "table": table,
        "report": report,
        "status": status,
    }
    # Collecting among the libraries' objects, as they are imported and again at exit, is a third of a short job.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        jobs[job](*arguments)
    except Refusal as refusal:
        sys.exit(shown_error(refusal))
    except OSError as error:
        if not is_out_of_room(error):
            raise
        print(complaint(error))  # stderr is a log on that disk
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
