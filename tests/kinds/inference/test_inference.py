"""kind: inference, against models whose speed and answers are known."""

import json
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
from jsonschema import Draft202012Validator
from PIL import Image
from project import SUPPORT, require
from repository import Repository

from benchlib.core.settings import digest
from benchlib.run.round import _Ledger
from benchlib.spec.load import load_specs

PLANTED = f"kind: inference\nsource: {SUPPORT}\nrepeats: 1\n"
PLANTED += "dataset: {name: planted.py:one_hot, samples: 30}\n"
RUNTIMES = ["compiled", "eager", "int8", "onnx", "onnx-int8"]


def test_a_known_latency_and_quality_are_found_and_a_poor_model_has_no_rank(project):
    project.write(
        "spec.yaml",
        PLANTED + "quality: 90\nprice_per_hour: 3.6\ncompare: {axis: model}\nmatrix:\n  model:\n"
        "    - {name: planted.py:sleeper, seconds: 0.05, wrong: 1}\n"
        "    - {name: planted.py:sleeper, seconds: 0.001, wrong: 2}\n",
    )
    output = project.run()
    good, poor = project.table("trials")
    assert float(good["latency_p50_ms"]) == pytest.approx(50, rel=0.05) and 50 <= float(good["latency_ms"]) < 60
    assert good["latency_early_stopping_ms"] == ""
    assert float(good["cost_per_10k_items"]) == pytest.approx(float(good["latency_ms"]) / 100)
    assert [(row["accuracy"], row["reached_target"]) for row in (good, poor)] == [("0.9", "1"), ("0.8", "0")]
    row = project.headline("latency_ms", "configuration")[poor["configuration"]]
    assert row["verdict"] == row["ratio"] == "" and "not ranked: missed the target of 0.9" in row["note"]
    assert re.search("best typical value .* with .*seconds=0.05", output) and project.verdicts() == [None]

    project.quick("export", "dawnbench", "spec.yaml", "-o", "out")
    project.quick("import", "dawnbench", "out", "-d", "elsewhere")
    project.folder /= "elsewhere"
    entry = max(project.table("entries", "dawnbench"), key=lambda each: float(each["latency_ms"]))
    assert (entry["latency_ms"], entry["quality"]) == (good["latency_ms"], "0.9")
    assert float(entry["cost_per_10k_items"]) == pytest.approx(float(good["cost_per_10k_items"]), rel=1e-9)


@pytest.mark.slow
def test_loadgens_scenarios_and_the_time_spent_queueing(project):
    project.write(
        "spec.yaml",
        PLANTED + "model: {name: planted.py:sleeper, seconds: 0.02}\nqueries: 64\nrate: 100\nmin_seconds: 0.5\n"
        "matrix: {scenario: [singlestream, multistream, server]}\ninclude: [{scenario: offline, batch_size: 4}]",
    )
    project.run()
    rows = {row["scenario"]: row for row in project.table("trials")}
    single, multi, server, offline = (rows[name] for name in ("SingleStream", "MultiStream", "Server", "Offline"))
    assert float(single["latency_p50_ms"]) == pytest.approx(20, rel=0.05)
    assert single["latency_ms"] == single["latency_p90_ms"] and multi["latency_ms"] == multi["latency_p99_ms"]
    assert 320 < float(multi["samples_per_s"]) <= 400 and 160 < float(offline["samples_per_s"]) <= 200
    # Queries arrive twice as fast as they are answered, so the last of 64 waits for about 32 others.
    assert 400 < float(server["latency_ms"]) < 1000
    assert "fell behind `rate`" in project.headline("latency_ms", "scenario")["Server"]["note"]
    assert {row["accuracy"] for row in rows.values()} == {"1"}
    project.quick("export", "mllog", "spec.yaml", "-o", "logs")
    summaries = [file.read_text() for file in project.folder.glob("logs/*/run_1/mlperf_log_summary.txt")]
    assert sorted(re.search(r"Scenario : (\w+)", text)[1] for text in summaries) == sorted(rows)
    project.quick("export", "dawnbench", "spec.yaml", "-o", "out")
    project.quick("import", "dawnbench", "out")
    assert sorted(entry["scenario"] for entry in project.table("entries", "dawnbench")) == sorted(rows)


def test_weights_and_a_runtimes_code_are_followed_and_classes_numbered_as_in_training(project):
    for split, names in (("train", "abc"), ("val", "ac")):
        for name in names:
            colour = tuple(255 * (each == name) for each in "abc")
            Image.new("RGB", (1, 1), colour).save(project.write(f"images/{split}/{name}/0.png", b""))
    project.write("net.py", "from torch import nn\nnet = nn.Sequential(nn.Flatten(), nn.Linear(3, 3, bias=False))")
    torch.save({"1.weight": torch.eye(3)}, project.folder / "right.pt")
    spec = "kind: inference\ndataset: {name: imagefolder, path: images}\nmodel: net.py:net\nrepeats: 1\n"
    spec += "runtime: {name: own.py:convert, by: 1.01, tolerance: 0.02}\nmin_seconds: 0\n"
    project.write("own.py", "def convert(model, by):\n    return lambda inputs: model(inputs) * by")
    project.write("spec.yaml", spec + "weights: right.pt")
    project.run_warm()
    (row,) = project.table("trials")
    assert row["accuracy"] == "1" and float(row["output_difference"]) == pytest.approx(0.01, rel=1e-3)
    project.edit("own.py", "* by", "/ by")
    assert "1 to run" in project.quick("plan", "spec.yaml")
    project.edit("own.py", "/ by", "* by")
    assert "1 to run" not in project.quick("plan", "spec.yaml")
    project.write("other.yaml", spec)
    torch.save({"1.weight": -torch.eye(3)}, project.folder / "right.pt")
    assert all("1 to run" in project.quick("plan", name) for name in ("spec.yaml", "other.yaml"))


def test_a_runtime_may_be_spelled_in_any_way_and_keeps_its_label(project):
    matrix = "matrix: {runtime: [COMPILED, Eager, int_8, ONNX, onnx_int8]}"
    (spec,) = load_specs([project.write("spec.yaml", f"{PLANTED}model: convnet\n{matrix}")])
    assert [each.labels for each in spec.configurations] == [{"runtime": name} for name in RUNTIMES]


@pytest.mark.parametrize(
    ("runtime", "complaint"),
    [
        ("onxx", "unknown runtime `onxx`; did you mean onnx?"),
        ("absent.py:convert", "there is no file"),
        ("{name: onnx, tolerance: 0.5}", "onnx has no option `tolerance`"),
        *((f"{{name: planted.py:own, tolerance: {share}}}", "write 0.02 for 2%") for share in ("0.9", "2%", "-0.1")),
    ],
)
def test_a_mistake_in_a_runtime_is_named(project, runtime, complaint):
    project.write("spec.yaml", f"{PLANTED}runtime: {runtime}\nmodel: convnet")
    output = project.quick("check", "spec.yaml", status=2)
    assert output.startswith("spec.yaml:5: ") and complaint in output


def test_the_list_and_the_schema_show_the_runtimes(project, monkeypatch):
    # Only the loaders' and frameworks' own environments are slow to ask.
    monkeypatch.setattr("benchlib.cli.install.missing_libraries", lambda name: [])
    listed = project.quick("list").partition("\nruntimes:\n")[2]
    assert re.findall(r"^  (\S+) \(available\)", listed, re.MULTILINE) == RUNTIMES
    schema = Draft202012Validator(json.loads(project.quick("schema")))
    for runtime in [*RUNTIMES, {"name": "my.py:convert", "level": 3}, "unheard-of"]:
        assert schema.is_valid({"kind": "inference", "runtime": runtime}) == (runtime != "unheard-of")


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["onnx-int8", "int8", "onnx", "compiled"])
def test_a_runtime_keeps_the_quality_on_real_digits_and_calls_nobody(project, runtime):
    require(shutil.which("strace"), "strace")
    project.write(
        "spec.yaml",
        f"kind: inference\ndataset: digits\nmodel: convnet\ntraining: {{epochs: 3}}\nruntime: {runtime}\n"
        "quality: 0.93\nbatch_size: 16\nrepeats: 1",
    )
    traced = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg", "-o", "calls"]
    command = ["unshare", "-rn", *traced, sys.executable, "-m", "benchlib", "run", "spec.yaml"]
    subprocess.run(command, cwd=project.folder, check=True)
    (row,) = project.table("trials")
    assert row["reached_target"] == "1"
    assert (float(row["output_difference"]) > 1e-4) == runtime.endswith("int8")
    assert "AF_INET" not in (project.folder / "calls").read_text()


@pytest.mark.slow
def test_an_edit_to_what_only_the_training_read_measures_all_rounds_again(project, tmp_path_factory):
    (recipe := tmp_path_factory.mktemp("elsewhere") / "recipe.py").write_text("SCALE = 1")
    project.write(
        "net.py",
        f"""
        import importlib, sys, torch

        class Net(torch.nn.Linear):
            def forward(self, inputs):
                if len(inputs) == 4:  # only training has such batches
                    sys.path.append({str(recipe.parent)!r})
                    inputs = inputs * importlib.import_module("recipe").SCALE * int(open("noise.cfg").read())
                return super().forward(inputs)

        net = Net(2, 2)
        pairs = [(torch.eye(2)[index % 2], index % 2) for index in range(20)]
        """,
    )
    noise = project.write("noise.cfg", "1")
    spec = "kind: inference\ndataset: net.py:pairs\nmodel: net.py:net\ntraining: {epochs: 1, batch_size: 4}\n"
    project.write("spec.yaml", spec + "repeats: 3\nmin_seconds: 0")
    project.run_warm()
    for file in (recipe, noise):
        assert "3 cached" in project.quick("plan", "spec.yaml")
        file.write_text((text := file.read_text()).replace("1", "2"))
        assert "3 to run" in project.quick("plan", "spec.yaml")
        file.write_text(text)


def test_a_round_on_files_that_were_kept_from_before_an_edit_is_measured_again():
    def record(noise, log):
        used = {"file:noise.cfg": noise, "file:log": log}
        return SimpleNamespace(identity={}, imports={}, used=used, written=["file:log"], unsteady=[])

    ledger, records = _Ledger(None, None), [record(*states) for states in ("aa", "ab", "bc", "bd")]
    for last, later in pairwise(records):
        ledger._last[digest({})] = last
        ledger.inherit(SimpleNamespace(kept="folder", is_vetted=True), later)
    assert [one.unsteady for one in records] == [[], [], ["noise.cfg"], ["noise.cfg"]]


@pytest.mark.slow
def test_runs_of_revisions_are_exported_even_without_their_checkouts(tmp_path):
    project = Repository(tmp_path / "project")
    spec = "kind: inference\ndataset: net.py:pairs\nmodel: net.py:net\nrevision: main\nrepeats: 1\nmin_seconds: 0"
    code = "import torch\nnet = torch.nn.Identity()\npairs = [(torch.eye(2)[index], index) for index in (0, 1)]"
    project.commit("First", {"spec.yaml": spec, "net.py": code})
    assert "run it first" in project.quick("export", "dawnbench", "spec.yaml", "-o", "out", status=2)
    project.run_warm()
    project.quick("export", "dawnbench", "spec.yaml", "-o", "out")
    shutil.rmtree(project.folder / "results/.checkouts")
    project.quick("export", "dawnbench", "spec.yaml", "-o", "again")
    (entry,), (again,) = (project.folder.glob(f"{folder}/*/inference/*.json") for folder in ("out", "again"))
    assert entry.read_text() == again.read_text() and json.loads(entry.read_text())["top1Accuracy"] == 100
