"""benchlib export"""

import json
from argparse import Namespace

from benchlib.cli.common import count, specs_of
from benchlib.core.contracts import Refusal
from benchlib.core.text import printable
from benchlib.exchange.writers import dawnbench_files, finished_runs, mllog_files
from benchlib.kinds import traits_of
from benchlib.plan.model import table_order
from benchlib.plan.planner import make_plan
from benchlib.report.charts.catalog import chart_files
from benchlib.report.findings import Findings, findings_of
from benchlib.report.json_forms import action_benchmark_files, bencher_files
from benchlib.report.leaderboards import imported_entries
from benchlib.report.tables import FORMS, table_file
from benchlib.spec.targets import profile_targets
from benchlib.store.files import encoded
from benchlib.store.ownership import write_files
from benchlib.store.paths import Store

_FIX = "choose another folder with -o"
_TRACKERS = {"bencher": bencher_files, "github-action-benchmark": action_benchmark_files}


def main(arguments: Namespace) -> int:
    if arguments.format in ("dawnbench", "mllog"):
        return _export_runs(arguments)
    store = Store(arguments.directory)
    specs = [findings_of(spec, store) for spec in specs_of(arguments)]
    if tracker := _TRACKERS.get(arguments.format):
        if arguments.smoke:
            raise Refusal("a smoke run's numbers mean nothing, so they are not for a tracker; run without --smoke")
        files = {name: f"{json.dumps(content, indent=2)}\n".encode() for name, content in tracker(specs).items()}
    else:
        files = {name: content for spec in specs for name, content in _files_of(spec, arguments.format, store).items()}
    if not files:
        what = "nothing" if tracker else "no chart"
        raise Refusal(f"{store.results}: there is {what} to export; that needs a trial that was measured")
    if tracker is action_benchmark_files:  # CI would upload an earlier export's other direction as new
        files = {path.name: b"[]\n" for path in arguments.output.glob("custom*IsBetter.json")} | files
    write_files({arguments.output / name: content for name, content in files.items()}, _FIX)
    for name in files:
        print(printable(f"Wrote {arguments.output / name}"))
    return 0


def _files_of(findings: Findings, form: str, store: Store) -> dict[str, bytes]:
    if form not in FORMS:
        return chart_files(findings, form, imported_entries(store))
    name, text = table_file(findings, form)
    return {name: text.encode(errors="backslashreplace")}


def _export_runs(arguments: Namespace) -> int:
    store, writer = Store(arguments.directory), mllog_files if arguments.format == "mllog" else dawnbench_files
    specs = specs_of(arguments)
    if spec := next((spec for spec in specs if not traits_of(spec.kind).race), None):
        raise Refusal(f"{spec.path}:1: a {spec.kind} spec has no such results; name a train or inference spec")
    # Records that still stand need no tables. Those of an earlier release are known only through theirs.
    plan = make_plan(specs, store, profile_targets(arguments.profile))
    is_due = plan.rounds or plan.checkouts
    found = [findings_of(spec, store).manifest if is_due else table_order(plan.by_spec[spec.name]) for spec in specs]
    finished = (run for order in found for run in finished_runs(order, store))
    runs = [files for run in finished if (files := writer(run, arguments.author))]
    if not runs:
        hint = ", and for inference an MLPerf `scenario`" if writer is mllog_files else ""
        raise Refusal(f"{specs[0].path}: there is nothing to export; that needs a trial that was measured{hint}")
    write_files({arguments.output / name: encoded(text) for files in runs for name, text in files.items()}, _FIX)
    trials = sum(len(one.records) for order in found for one in order.configurations)
    left = f" {count(trials - len(runs), 'trial')} had nothing to write." if len(runs) < trials else ""
    print(f"Wrote {count(len(runs), 'run')} to {arguments.output}.{left}")
    return 0
