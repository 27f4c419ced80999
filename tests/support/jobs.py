"""A run's own planning, rounds and tables in one process, without the seconds that Snakemake and the report take."""

import json
import subprocess
import sys
from itertools import chain
from pathlib import Path

from benchlib.plan.planner import make_plan
from benchlib.results.tables import write_tables
from benchlib.run.conversion import run_conversions
from benchlib.run.round import run_rounds
from benchlib.spec.load import load_specs
from benchlib.store.files import read_json
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.typed import read_typed
from benchlib.workflow.staging import further_rounds, round_order, write_orders


def start(project, *assignments, **options):
    """A round ends every process below it, so it cannot run within pytest."""
    command = [sys.executable, __file__, *assignments]
    return subprocess.Popen(command, cwd=project.folder, stdout=subprocess.PIPE, text=True, **options)


def finish(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return json.loads(output.splitlines()[-1])


def measure(project, *assignments, **options):
    """The manifest of spec.yaml, once it is measured."""
    return finish(start(project, *assignments, **options))


if __name__ == "__main__":
    store = Store()
    plan = make_plan(load_specs([Path("spec.yaml")], sys.argv[1:]), store)
    write_orders(plan, store)
    for origin in dict.fromkeys(each.origin for each in plan.conversions):
        run_conversions([each for each in plan.conversions if each.origin == origin], store)
    run_rounds(chain([[trial for each in plan.rounds for trial in round_order(each)]], further_rounds(store)), store)
    write_tables(read_typed(store.order("table", "spec"), TableOrder), store)
    print(json.dumps(read_json(store.manifest("spec"))))
