"""`kind: step` on models whose time, memory and counts are known."""

import json
import shutil

import pytest
from compute_trial import accounted, measure
from project import CHECKOUT, browse


@pytest.fixture
def planted(project, monkeypatch):
    monkeypatch.setenv("ACCOUNTS", str(project.folder))
    shutil.copy(CHECKOUT / "tests/support/planted_compute.py", project.folder / "planted.py")
    return project


def test_time_and_memory_are_split_as_planted(planted):
    planted.write(
        "spec.yaml",
        "kind: step\nmodel: planted.py:Sleeper\ninput_shape: [100]\noptimizer: adam\nthreads: 1\nrepeats: 1",
    )
    planted.run()
    (record,) = planted.records().values()
    metrics, weights = record["metrics"], 4 * (101 * 1000 + 1001 * 10)
    for phase in ("forward", "backward"):
        # The shares come from the last third of the steps, which a busy machine may treat otherwise.
        own = accounted(planted.folder / phase, 1)
        assert 0.9 * min(own) < metrics[f"{phase}_seconds"] < 1.25 * max(own)
    steps = zip(
        *(accounted(planted.folder / phase, metrics["steps"]) for phase in ("forward", "backward")), strict=False
    )
    assert metrics["seconds_per_batch"] in [pytest.approx(sum(own), rel=0.1) for own in steps]
    assert 0 < metrics["update_seconds"] < 0.03 and metrics["first_step_seconds"] > 1.3
    parts = sum(metrics[f"{phase}_seconds"] for phase in ("forward", "backward", "update"))
    assert parts == pytest.approx(metrics["seconds_per_batch"]) == pytest.approx(64 / metrics["samples_per_s"])
    assert (metrics["macs"], metrics["weights_bytes"], metrics["gradient_bytes"]) == (110_000, weights, weights)
    assert metrics["optimizer_bytes"] == 2 * weights + 4 * 4  # and a count of steps for each array
    assert metrics["activation_bytes"] == 64 * (1000 + 10) * 4 + 4  # the tanh, and the loss's two
    assert metrics["tflops"] * 1e12 == pytest.approx(2 * (3 * 110_000 - 100_000) * metrics["samples_per_s"])
    assert record["unmeasured"]["compile_seconds"] == "nothing is compiled"


@pytest.mark.slow
def test_a_model_that_training_would_overflow_stays_finite():
    outcome = measure("step", model="alexnet-s", image_size=99, batch_size=2, steps=20, min_seconds=0)
    assert (outcome.status, outcome.checks) == ("ok", ["loss", "weights"])


def test_every_step_meets_the_first_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCOUNTS", str(tmp_path))
    settings = {"input_shape": [4], "optimizer": "adamw", "steps": 500, "min_seconds": 0}
    assert measure("step", model="planted_compute.py:Witness", **settings).checks == ["loss", "weights"]
    met = (tmp_path / "weights").read_text().splitlines()
    assert len(met) > 500 and len(set(met)) == 1


@pytest.mark.parametrize(("model", "complaint"), [("LearnsOnce", "did not change"), ("NanGradient", "to nan")])
def test_a_fault_after_the_first_step_is_invalid(model, complaint):
    outcome = measure("step", model=f"planted_compute.py:{model}", input_shape=[4], min_seconds=0)
    assert outcome.status == "invalid" and complaint in outcome.reason


def test_a_sweep_past_the_memory_limit_records_oom_and_goes_on(planted):
    spec = """
        kind: step
        model: planted.py:Hog
        input_shape: [4]
        memory_limit_gb: 1.5
        min_seconds: 0
        matrix: {batch_size: [200, 2, 1000000]}
        repeats: 1
    """
    planted.write("spec.yaml", spec)
    planted.run_warm(status=1)
    rows = planted.table("trials")
    assert [(row["status"], bool(row["seconds_per_batch"])) for row in rows] == [
        ("oom", False),
        ("ok", True),
        ("oom", False),
    ]
    assert "1.5 GB that `memory_limit_gb` allows" in rows[0]["reason"]
    assert planted.report.exists() and planted.plan()["to_run"] == 0


def test_ranks_share_a_batch_or_add_to_it_and_their_traces_are_merged(project):
    spec = """
        kind: step
        model: {name: paradnn-fc, layers: 2, nodes: 64}
        batch_size: 6
        processes: 2
        min_seconds: 0
        profile: true
        matrix: {scaling: [strong, weak]}
        repeats: 1
        compare: {axis: scaling}
    """
    project.write("spec.yaml", spec)
    project.run_warm()
    rows = project.table("trials")
    assert [float(row["samples_per_s"]) * float(row["seconds_per_batch"]) for row in rows] == pytest.approx([6, 12])
    assert all("first update" in record["checks"] for record in project.records().values())
    assert (
        "a global batch of 12, and the baseline with 6"
        in project.headline("seconds_per_batch", "scaling")["weak"]["note"]
    )
    assert "`results/spec/profile.csv`" in project.answer()["answer"] and project.verdicts() == ["inconclusive"]
    events = json.loads(next(project.folder.glob("results/traces/*.json")).read_text())["traceEvents"]
    assert [each["args"]["name"] for each in events if each["ph"] == "M"] == ["rank 0", "rank 1"]
    # No rank can finish an all-reduce before the other has begun it, so on one clock they overlap.
    reductions = sorted((each for each in events if each["name"] == "gloo:all_reduce"), key=lambda each: each["ts"])
    ours, theirs = (next(each for each in reductions if each["pid"] == pid) for pid in (1, 2))
    assert ours["ts"] < theirs["ts"] + theirs["dur"] and theirs["ts"] < ours["ts"] + ours["dur"]


@pytest.mark.slow
def test_real_images_text_and_ones_own_dataset(planted):
    text = "".join(f" the {word} sat on the mat \n" for word in ("cat", "dog", "café") * 9)
    planted.write("plain.txt", text)
    planted.write("saved.txt", b"\xef\xbb\xbf\r\n" + text.replace("\n", "\r\n\r\n").encode())
    spec = """
        kind: step
        model: paradnn-rnn
        matrix: {dataset: [{name: ptb, path: plain.txt}, {name: ptb, path: saved.txt}]}
        include:
          - {model: alexnet-r, dataset: digits}
          - {model: planted.py:Hog, dataset: planted.py:pairs}
    """
    planted.write("spec.yaml", spec)
    planted.run_warm("spec.yaml", "--smoke")
    losses = {each["settings"].get("dataset.path"): each["series"]["first_loss"] for each in planted.records().values()}
    assert losses["plain.txt"] == losses["saved.txt"]
    assert [row["macs"] for row in planted.table("trials")][2:] == ["10732160", "8"]


@pytest.mark.slow
def test_published_accuracy_is_marked_as_published(project):
    spec = "kind: step\nmode: forward\nmodel: torchvision\nmatrix: {model.architecture: [squeezenet1_1, resnet18]}"
    project.write("spec.yaml", spec)
    project.run_warm("spec.yaml", "--smoke")
    row = project.headline("published_accuracy", "model.architecture")["resnet18"]
    assert (row["value"], row["low"], row["note"]) == ("0.69758", "", "published, not measured")
    assert project.headline("macs", "model.architecture")["resnet18"]["value"] == "1814073344"
    assert project.headline("backward_seconds", "model.architecture")["resnet18"]["value"] == ""
    with browse(project.report) as page:
        assert page.inner_text("body").count("ImageNet top-1 accuracy, as published") == 4
        assert page.complaints == []


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("kind: step\nmodel: gan\ndataset: digits", "spec.yaml:3: gan brings its own batches"),
        ("kind: step\nmodel: torch.nn:Linear", "spec.yaml:2: your model needs inputs"),
        ("kind: step\nmodel: lstm\nranks: 3\nscaling: strong\nbatch_size: 8", "spec.yaml:5: 3 ranks cannot share 8"),
        ("kind: step\nmodel: lstm\nframework: jaxx", "did you mean jax?"),
        ("kind: loader\ndataset: digits\nmodel: gan", "spec.yaml:3: gan serves only `kind: step`"),
    ],
)
def test_mistakes_are_named(project, spec, complaint):
    project.write("spec.yaml", spec)
    assert complaint in project.quick("check", "spec.yaml", status=2)


def test_resnet_56_keeps_its_meaning_outside_a_step(project):
    project.write("spec.yaml", "kind: loader\ndataset: digits\nmatrix: {model: [resnet-56, none]}")
    project.write("step.yaml", "kind: step\nmatrix: {model: [resnet-56, resnet56]}")
    assert "resnet56" in (plan := project.quick("plan", "spec.yaml")) and "resnet-56" not in plan
    assert "resnet56" in (plan := project.quick("plan", "step.yaml")) and "resnet-56" in plan
