"""kind: inference, against models whose speed and answers are known."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from project import require

PLANTED = f"kind: inference\nsource: {Path(__file__).parent}\nrepeats: 1\n"
PLANTED += "dataset: {name: planted.py:one_hot, samples: 30}\n"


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
    assert re.search("best typical value .* with model=.*seconds=0.05", output)

    project.quick("export", "dawnbench", "spec.yaml", "-o", "out")
    project.quick("import", "dawnbench", "out", "-d", "elsewhere")
    project.folder /= "elsewhere"
    entry = max(project.table("entries", "dawnbench"), key=lambda each: float(each["latency_ms"]))
    assert (entry["latency_ms"], entry["quality"]) == (good["latency_ms"], "0.9")
    assert float(entry["cost_per_10k_items"]) == pytest.approx(float(good["cost_per_10k_items"]), rel=1e-9)


def test_answers_that_change_under_load_are_invalid_where_there_are_enough_to_tell(project):
    project.write(
        "spec.yaml",
        PLANTED + "model: planted.py:sociable\nscenario: server\nrate: 100\nbatch_size: 16\nmin_seconds: 0\n"
        "matrix: {queries: [2, 64]}",
    )
    project.run(status=1)
    few, enough = sorted(project.records().values(), key=lambda record: record["settings"]["queries"])
    assert enough["status"] == "invalid" and int(re.search(r"only \d+ of (\d+) answers", enough["reason"])[1]) >= 64
    assert enough["reason"].endswith("set `batch_size: 1`")
    assert few["status"] == "ok" and "answers under load" not in few["checks"]
    assert "too few" in few["unchecked"]["answers under load"]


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


def test_weights_are_followed_and_classes_numbered_as_in_training(project):
    for split, names in (("train", "abc"), ("val", "ac")):
        for name in names:
            colour = tuple(255 * (each == name) for each in "abc")
            Image.new("RGB", (1, 1), colour).save(project.write(f"images/{split}/{name}/0.png", b""))
    project.write("net.py", "from torch import nn\nnet = nn.Sequential(nn.Flatten(), nn.Linear(3, 3, bias=False))")
    torch.save({"1.weight": torch.eye(3)}, project.folder / "right.pt")
    spec = "kind: inference\ndataset: {name: imagefolder, path: images}\nmodel: net.py:net\nrepeats: 1\n"
    project.write("spec.yaml", spec + "weights: right.pt")
    project.run()
    assert project.table("trials")[0]["accuracy"] == "1"
    project.write("other.yaml", spec)
    torch.save({"1.weight": -torch.eye(3)}, project.folder / "right.pt")
    assert all("1 to run" in project.quick("plan", name) for name in ("spec.yaml", "other.yaml"))


def test_a_variant_that_answers_otherwise_is_invalid(project):
    project.write("spec.yaml", PLANTED + "model: planted.py:Fickle\nprecision: bfloat16")
    assert "the outputs differ from eager float32 by 200.00%" in project.run(status=1)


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
