"""What the rules run: `python -m benchlib.workflow.jobs JOB [NAME]`.

Each job imports its own stage only, so that a round starts without the report's libraries.
"""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import IO, NoReturn

from benchlib.core.contracts import Refusal
from benchlib.core.tasks import Conversion
from benchlib.core.text import printable
from benchlib.run.neighbours import present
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

    with present(_STORE):
        run_conversions(read_order(_STORE.order("convert", name), list[Conversion]), _STORE)


def measure_round(name: str) -> None:
    from benchlib.run.round import run_rounds

    def batches() -> Iterator[list[TrialOrder]]:
        yield read_order(_STORE.order("round", name), list[TrialOrder])
        if _STORE.waiting(1).exists() and read_typed(_STORE.graph, Graph).is_local:
            from benchlib.workflow.staging import further_rounds

            yield from further_rounds(_STORE)

    sweep_abandoned()
    with present(_STORE):
        run_rounds(batches(), _STORE)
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


def race() -> None:
    """All of a run that has one round job at most, and so nothing to schedule. It makes no page."""
    graph = read_typed(_STORE.graph, Graph)
    _STORE.report_stamp.unlink(missing_ok=True)
    for name in graph.rounds:
        measure_round(name)
    for spec in graph.tables:
        table(spec)
    write_text(_STORE.job_log("all", "status"), "")


def explain() -> None:
    from benchlib.workflow import explaining

    explaining.explain(read_order(_STORE.order("explain", "all"), explaining.ExplainJob), _STORE)
    if _STORE.report_stamp.exists():
        report()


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
        "race": race,
        "explain": explain,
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


class Forked:
    """A job as a fork of this process, which has imported most of what it needs. It is used as a Popen is."""

    def __init__(self, job: str, store: Store, log: IO[str]) -> None:
        def work() -> None:
            os.chdir(store.root)
            sys.stdout = sys.stderr = log
            main(job)

        self.returncode: int | None = None
        self._process = multiprocessing.get_context("fork").Process(target=work)
        self._process.start()

    def wait(self) -> None:
        self._process.join()
        self.returncode = self._process.exitcode

    def terminate(self) -> None:
        self._process.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
