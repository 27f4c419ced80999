"""`kind: step` across frameworks: equal work, and profiles."""

import json
import shutil

import pytest
from project import CHECKOUT, browse, require

from benchlib.components import extras

# With the last two, these hold every kind of layer but the sigmoid and the padded shortcut, which the studies have.
SPEC = """
    kind: step
    batch_size: 8
    threads: 1
    min_seconds: 0.1
    learning_rate: 1000  # were the weights to move, they would overflow within a few steps
    profile: true
    matrix:
      model: [alexnet-r]
      framework: [torch, TensorFlow, jax]
    include:
      - {framework: tensorflow, model: {name: paradnn-cnn, filters: 4, side: 64, outputs: 10}}
      - {framework: jax, model: {name: paradnn-rnn, cell: lstm}}
      - {framework: jax, model: gan}
    repeats: 1
    compare: {axis: framework}
"""


@pytest.fixture(scope="module", autouse=True)
def frameworks():
    require(all(map(extras.python_of, ["jax", "tensorflow"])), "benchlib install jax tensorflow")


@pytest.fixture(scope="module")
def ran(shared_project):
    shared_project.write("spec.yaml", SPEC)
    shared_project.run()
    return shared_project


def test_all_frameworks_do_the_same_work_on_one_core(ran):
    rows = [row for row in ran.table("trials") if row["model"] != "gan"]
    assert [row["status"] for row in rows] == ["ok"] * 5
    for row in rows:
        assert float(row["cpu_cores"]) < 1.05
        assert float(row["weights_bytes"]) == float(row["optimizer_bytes"]) == 4 * float(row["parameters"])
        assert (row["compile_seconds"] == "") == (row["framework"] == "pytorch")
        if row["framework"] != "pytorch":
            assert float(row["output_difference"]) < 1e-5 and 0 < float(row["update_difference"]) < 0.05
    assert {(row["parameters"], row["macs"]) for row in rows[:3]} == {("85098", "10732160")}
    records = [each for each in ran.records().values() if each["settings"]["model"] == "alexnet-r"]
    losses = [each["series"]["first_loss"] for each in records]
    assert losses == pytest.approx([losses[0]] * 3, rel=1e-5)
    # At the least, each keeps the output of the first convolution.
    assert all(1 < float(row["activation_bytes"]) / (8 * 32 * 32 * 32 * 4) < 5 for row in rows[:3])


def test_a_torch_module_is_not_passed_off_as_jax(ran):
    (row,) = (row for row in ran.table("trials") if row["model"] == "gan")
    assert (row["status"], row["seconds_per_batch"]) == ("unsupported", "")
    assert "gan is a torch module" in row["reason"]


def test_profiles_find_the_convolutions_in_each_framework(ran):
    for framework in ("pytorch", "tensorflow", "jax"):
        rows = [row for row in ran.table("profile") if (row["model"], row["framework"]) == ("alexnet-r", framework)]
        shares = {(row["by"], row["part"]): float(row["share"]) for row in rows}
        assert shares["operator type", "convolution"] > 0.15 and shares.get(("operator type", "other"), 0) < 0.2
        assert shares["layer", "convolution2"] > shares["layer", "dense1"]
        assert sum(shares.values()) == pytest.approx(2)
    keys = {(row["model"], row["framework"]): row["configuration"] for row in ran.table("trials")}
    alike = {(row["configuration"], row["other"]): float(row["similarity"]) for row in ran.table("similarity")}
    ours = keys["alexnet-r", "pytorch"]
    assert alike[ours, ours] == pytest.approx(1)
    assert alike[ours, keys["alexnet-r", "tensorflow"]] > 0.6 > alike[ours, keys["paradnn-rnn", "jax"]]


def test_a_generated_model_is_its_own_closest_and_proposals_are_valid(ran):
    proposals = {row["model"]: row for row in ran.table("proposals")}
    assert (
        "cell: lstm, layers: 1, size: 100, length: 10, vocabulary: 1024" in proposals["paradnn-rnn"]["proposed_model"]
    )
    assert [proposals["paradnn-rnn"][name] for name in ("proposed_batch_size", "macs_ratio")] == ["8", "1"]
    assert "paradnn-cnn" in proposals["alexnet-r"]["proposed_model"]
    ran.write("next.yaml", f"kind: step\nmodel: {proposals['alexnet-r']['proposed_model']}")
    ran.quick("check", "next.yaml")


def test_the_report_draws_it_all_and_links_to_traces(ran):
    with browse(ran.report) as page:
        text = page.inner_text("body")
        links = [each.get_attribute("href") for each in page.query_selector_all("td a[download]")]
        assert page.complaints == []
    assert "without Keras" in text and "share of the operators' time" in text and "optimizer state" in text
    assert len(links) == 5
    assert all(len(json.loads((ran.report.parent / link).read_text())["traceEvents"]) > 20 for link in links)
    ran.quick("clean", "--trials")
    assert not [*ran.folder.glob("results/traces/*"), *ran.folder.glob("results/spec/*")]


def test_a_wrong_port_is_invalid(project):
    shutil.copy(CHECKOUT / "tests/support/planted_ports.py", project.write("planted/sitecustomize.py", ""))
    spec = """
        kind: step
        model: {name: paradnn-fc, layers: 2, nodes: 32}
        framework: jax
        source: planted
        matrix: {env.FAULT: [output, gradient]}
    """
    project.write("spec.yaml", spec)
    project.run_warm("spec.yaml", "--smoke", status=1)
    output, gradient = project.table("trials")
    assert (output["status"], gradient["status"], output["seconds_per_batch"]) == ("invalid", "invalid", "")
    assert "first outputs differ" in output["reason"] and "first update of dense1.weight" in gradient["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "model: {name: paradnn-rnn, length: 200}\nprecision: bfloat16\nmatrix: {framework: [tensorflow, jax]}",
        "model: resnet-56\nmatrix: {precision: [bfloat16, float16], framework: [pytorch, tensorflow, jax]}",
        "model: paradnn-rnn\nmatrix: {model.cell: [basic, gru], framework: [tensorflow, jax]}",
        "model: paradnn-cnn\nmode: forward\nmatrix: {framework: [pytorch-compiled, tensorflow, jax]}",
        "model: fcn-r\noptimizer: {nesterov: true}\nmatrix: {framework: [pytorch-compiled, tensorflow, jax]}",
    ],
)
def test_other_precisions_cells_and_modes_agree(project, settings):
    project.write("spec.yaml", f"kind: step\nbatch_size: 8\nmin_seconds: 0\nrepeats: 1\n{settings}")
    project.run_warm()
    assert all("output" in record["checks"] for record in project.records().values())
