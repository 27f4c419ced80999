"""What a released benchlib stored still opens."""

import json

import pytest
from project import CHECKOUT

from benchlib.plan.planner import make_plan
from benchlib.results.tables import write_tables
from benchlib.spec.load import load_specs
from benchlib.store.paths import Store
from benchlib.workflow.staging import table_order


def test_a_record_of_format_1_gives_its_tables(project):
    text = (CHECKOUT / "tests/data/record-format-1.json").read_text()
    record = json.loads(text)
    name = f"{record['trial']}-{record['attempt']}"
    project.write(f"results/trials/{name}.json", text)
    store = Store(project.folder)
    spec = project.write("spec.yaml", "kind: loader\ndataset: digits\nrepeats: 1")
    order = table_order(make_plan(load_specs([spec]), store).by_spec["spec"])
    order.configurations[0].records = [name]
    write_tables(order, store)
    values = {row["metric"]: float(row["value"]) for row in project.table("summary")}
    assert values == pytest.approx(record["metrics"])
    assert "1 trial record" in project.quick("clean", "--trials", "--dry-run")
