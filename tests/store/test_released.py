"""Results that released commits wrote still open.

Each folder in data/released is what its commit's `benchlib run gate.yaml train.yaml` left, without logs, converted
data, orders and the report. Only the names of the host, its kernel and the folder were replaced.
"""

import csv
import json
import shutil

import pytest
from project import CHECKOUT, Project, reasons

import benchlib
from benchlib.plan.planner import make_plan
from benchlib.report.findings import Findings
from benchlib.results.tables import write_tables
from benchlib.spec.load import load_specs
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.typed import read_typed

RELEASED = CHECKOUT / "tests/data/released"
# What each gave for work_ms, and for the seconds to quality.
FIGURES = {
    "a061387": ([10.0, 20.0], 13.9, "6.38 to 30.3"),
    "1dfb5c3": ([10.1, 20.0], 10.4, "1.17 to 92.0"),
}


@pytest.fixture(params=FIGURES)
def released(tmp_path, request):
    return Project(shutil.copytree(RELEASED / request.param, tmp_path / request.param))


def test_the_python_api_opens_them(released):
    gate, train = (
        benchlib.load(released.folder / name).results(released.folder) for name in ("gate.yaml", "train.yaml")
    )
    work, seconds, interval = FIGURES[released.folder.name]
    assert (gate.ok, train.ok) == (False, True)
    assert [(row["metric"], row["verdict"]) for row in gate.comparisons] == [
        ("work_ms", "slower"),
        ("output_bytes", "slower"),
    ]
    assert [round(row["value"], 1) for row in gate.json["values"] if row["metric"] == "work_ms"] == work
    assert gate.gate == "tripped" and "`size: 20`" in gate.answer
    assert f"{seconds} seconds to quality ({interval})" in train.answer
    assert (len(gate.trials), len(train.trials), len(train.tables["curves"])) == (6, 3, 3)
    assert {"ratios", "values"} <= gate.charts.keys() and {"curves", "machine"} <= train.charts.keys()


@pytest.mark.parametrize("spec", ["gate", "train"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_the_report_gets_the_figures_of_the_released_tables(released, spec, is_stored):
    store, written = Store(released.folder), released.table("summary", spec)
    if is_stored:
        write_tables(read_typed(store.manifest(spec), TableOrder), store)
        shutil.rmtree(store.trials)
    rows = [row for each in Findings(store, spec).results for row in (each.row, *each.other_metrics)]
    assert [(row.metric, row.verdict or "") for row in rows] == [(row["metric"], row["verdict"]) for row in written]
    for row, cells in zip(rows, written, strict=True):
        figures = [*(row.value or [None] * 3), *(row.ratio or [None] * 3)]
        columns = ("value", "low", "high", "ratio", "ratio_low", "ratio_high")
        assert figures == pytest.approx([float(cells[name]) if cells[name] else None for name in columns])


def test_compare_sets_them_against_new_results(released, tmp_path):
    new = Project(shutil.copytree(released.folder, tmp_path / "new"))
    store = Store(new.folder)
    for name, record in new.records().items():
        if "work_ms" in record["metrics"]:
            record["metrics"]["work_ms"] *= 3
        new.write(f"results/trials/{name}", json.dumps(record | {"finished": "2030-01-01T00:00:00+00:00"}))
    write_tables(read_typed(store.manifest("gate"), TableOrder), store)
    found = json.loads(released.quick("compare", ".", str(new.folder), "--json", "--fail-if", "slower", status=1))
    judged = [
        (each["metric"], each["ratio"]["value"], each["verdict"]) for each in found["specs"]["gate"]["comparisons"]
    ]
    assert judged == [("work_ms", pytest.approx(3), "slower"), ("output_bytes", pytest.approx(1), "equivalent")] * 2
    assert found["specs"]["train"]["comparisons"][0]["old"]["value"] == pytest.approx(
        FIGURES[released.folder.name][1], abs=0.05
    )


def test_export_writes_their_tables_charts_and_runs(released):
    for form, spec in (("csv", "gate"), ("svg", "gate"), ("dawnbench", "train"), ("mllog", "train")):
        released.quick("export", form, f"{spec}.yaml", "-o", "out")
    out = released.folder / "out"
    rival = list(csv.DictReader((out / "gate.csv").read_text().splitlines()))[1]
    assert (rival["verdict"], rival["output_bytes"], rival["output_bytes verdict"]) == ("slower", "2000", "worse")
    assert "size=20" in (out / "gate-ratios.svg").read_text()
    for trial in released.table("trials", "train"):
        entry = out / f"digits/train/train_run{trial['repeat']}.json"
        assert json.loads(entry.read_text())["costPerHour"] == 0.1
        hours = float(entry.with_suffix(".tsv").read_text().splitlines()[-1].split("\t")[1])
        assert 3600 * hours == pytest.approx(float(trial["seconds_to_quality"]))
    assert all('"status": "success"' in (out / f"train/result_{run}.txt").read_text() for run in range(3))


@pytest.mark.parametrize(("spec", "trials"), [("gate", 6), ("train", 3)])
def test_plan_says_why_their_trials_must_be_measured_again(released, spec, trials):
    store = Store(released.folder)
    # A plan names three changes at most, so this machine, its libraries and the defaults stand in for the release's.
    today = make_plan(load_specs([released.folder / f"{spec}.yaml"]), store).by_spec[spec].entries[0].identity.parts
    manifest = json.loads(store.manifest(spec).read_text())
    stand_ins = ("machine", "libraries", "environment", "files", "settings")
    for each in manifest["configurations"]:
        each["identity"] |= {part: today[part] for part in stand_ins}
    store.manifest(spec).write_text(json.dumps(manifest))
    plan = json.loads(released.quick("plan", "--json", f"{spec}.yaml"))
    assert plan["to_run"] == trials
    assert {"benchlib's measuring code changed" in reason for reason in reasons(plan)} == {True}
