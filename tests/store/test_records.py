"""What a released benchlib stored still opens."""

import json

import pytest
from project import CHECKOUT

from benchlib.plan.model import table_order
from benchlib.plan.planner import make_plan
from benchlib.results.tables import write_tables
from benchlib.spec.load import load_specs
from benchlib.store.manifests import read_manifest
from benchlib.store.paths import Store
from benchlib.store.records import read_record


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


def reread(folder, **changes):
    stored = json.loads((CHECKOUT / "tests/data/record-format-1.json").read_text())
    stored = {key: value for key, value in (stored | changes).items() if value is not ...}
    store, name = Store(folder), f"{stored['trial']}-{stored['attempt']}"
    store.trials.mkdir(parents=True, exist_ok=True)
    store.record(name).write_text(json.dumps(stored))
    return read_record(store, name)


def test_large_counts_and_undecodable_names_come_back_as_they_were(tmp_path):
    odd = {"metrics": {"bytes": 2**70 + 1}, "files": {"caf\udce9": "x"}, "warnings": ["caf\udce9"]}
    record = reread(tmp_path, **odd)
    assert {name: getattr(record, name) for name in odd} == odd


@pytest.mark.parametrize(
    "harm",
    [
        {"status": ...},
        {"status": "fine"},
        {"settings": []},
        {"warnings": [1]},
        *({"metrics": {"seconds": value}} for value in (float("nan"), float("inf"), 10**400, "1", None)),
    ],
)
def test_a_damaged_record_is_not_read(tmp_path, harm):
    assert reread(tmp_path, **harm) is None


def test_a_record_without_cards_had_the_first_of_its_machine(tmp_path):
    whole = reread(tmp_path)
    on_gpu = {"machine": whole.machine | {"gpus": ["A", "B", "C"]}, "settings": {"target": "cuda", "ranks": 2}}
    assert reread(tmp_path, cards=..., **on_gpu).cards == [{"name": "A"}, {"name": "B"}]
    assert reread(tmp_path, cards=..., kind="command", **on_gpu).cards == whole.cards == []


def test_a_released_manifest_keeps_its_undecided_gate(project):
    stored = json.loads((CHECKOUT / "tests/data/released/1dfb5c3/results/.state/tables/gate.json").read_text())
    project.write("results/.state/tables/gate.json", json.dumps(stored | {"gate_doubt": "too noisy"}))
    manifest = read_manifest(Store(project.folder), "gate")
    assert (manifest.gate_undecided, manifest.figures_stored) == ("too noisy", True)
