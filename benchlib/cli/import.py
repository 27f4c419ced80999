"""benchlib import"""

from argparse import Namespace

from benchlib.core.text import printable
from benchlib.exchange.dawnbench import ENTRY_COLUMNS, Row, key_of, read_entries
from benchlib.report.leaderboards import imported_entries
from benchlib.report.page import write_report
from benchlib.results.csv_files import read_csv, write_csv
from benchlib.store.files import mark_as_output
from benchlib.store.ownership import protect_outputs
from benchlib.store.paths import Store
from benchlib.store.typed import read_if_whole
from benchlib.workflow.graph import Graph
from benchlib.workflow.lifetime import lock


def main(arguments: Namespace) -> int:
    store, (new, stray_logs) = Store(arguments.directory), read_entries(arguments.folder)
    for log in stray_logs:
        print(printable(f"note: {log} is left out, since no .json has its name"))
    protect_outputs(store, [], store.entries_csv)
    with open(lock(store)):
        _add(new, store)
    return 0


def _add(new: list[Row], store: Store) -> None:
    earlier = read_csv(store.entries_csv) if imported_entries(store) else []
    for folder in (store.results, store.report.parent):
        mark_as_output(folder)
    rows = {key_of(row): row for row in [*earlier, *new]}
    write_csv(store.entries_csv, ENTRY_COLUMNS, (rows[key] for key in sorted(rows)))
    last_run = read_if_whole(store.graph, Graph)
    write_report(list(filter(store.has_tables, last_run.tables if last_run else [])), store)
    for row in new:
        if row["note"]:
            print(printable(f"note: {'/'.join(key_of(row))}: {row['note']}"))
    print(f"Imported {len(new):,}; {store.entries_csv} holds {len(rows):,}.\nReport: {store.report.absolute()}")
