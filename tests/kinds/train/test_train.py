"""kind: train, against models whose progress is known."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from libraries import CHOSEN
from mlperf_logging.compliance_checker import mlp_compliance, mlp_parser
from project import SUPPORT, browse

from benchlib.exchange import writers
from benchlib.exchange.writers import Run
from benchlib.ml import catalog
from benchlib.ml.contracts.loading import Purpose
from benchlib.ml.learning.classification import augmented
from benchlib.store.paths import Store
from benchlib.store.records import read_record

PLANTED = f"source: {SUPPORT}\ndataset: planted.py:one_hot\nbatch_size: 10\nrepeats: 1\n"
# 80 of the 100 samples train: 8 steps an epoch, with an evaluation after every 4.
KNOWN = f"""kind: train
{PLANTED}quality: 94
epochs: 2
evaluations_per_epoch: 2
price_per_hour: 36
matrix:
  model:
    - {{name: planted.py:Pupil, steps: 10, step_seconds: 0.1, evaluation_seconds: 0.5}}
    - {{name: planted.py:Pupil, steps: 99}}
    - {{name: planted.py:Pupil, steps: 99, nan_after: 5}}
compare: {{axis: model}}
"""


@pytest.fixture(scope="module")
def known(shared_project):
    shared_project.write("spec.yaml", KNOWN)
    shared_project.output = shared_project.run(status=1)
    return shared_project


def test_the_first_evaluation_at_the_target_gives_the_time(known):
    row = known.table("trials")[0]
    assert (row["status"], row["epochs_to_quality"], row["samples_to_quality"]) == ("ok", "1.5", "120")
    assert 1.2 <= float(row["training_seconds_to_quality"]) < 1.6
    assert 1.5 <= float(row["seconds_to_quality"]) - float(row["training_seconds_to_quality"]) < 2
    assert float(row["cost"]) == pytest.approx(float(row["seconds_to_quality"]) / 100)
    assert row["held_out_samples"] == "20"
    assert {record["observed"]["start"] for record in known.records().values() if record["status"] == "ok"} == {"fresh"}
    curve = [point for point in known.table("curves") if point["trial"] == row["trial"]]
    assert [(point["epoch"], point["accuracy"]) for point in curve] == [("0.5", "0"), ("1", "0"), ("1.5", "1")]


def test_a_run_that_misses_or_diverges_is_shown_and_has_no_time(known):
    _, missed, diverged = known.table("trials")
    assert (missed["status"], missed["reached_target"], missed["seconds_to_quality"]) == ("ok", "0", "")
    assert "missed the target of 0.94: the best accuracy was 0, in 2 epochs" in missed["reason"]
    assert diverged["status"] == "invalid" and "the loss turned NaN after 0.69 epochs" in diverged["reason"]
    for row in list(known.headline("seconds_to_quality", "configuration").values())[1:]:
        assert row["value"] == row["ratio"] == "" and "1 of 1 runs missed the target" in row["note"]
    assert known.output.count("missed the quality target in 1 of 1 runs") == 2
    assert [row["ratio"] for row in known.answer()["comparisons"]] == [None, None]


@pytest.mark.parametrize("change", ["quality=0.94", "quality=94%", "quality=94.0 %", "quality_metric=top1Accuracy"])
def test_a_target_is_the_same_however_it_is_written(known, change):
    assert json.loads(known.quick("plan", "spec.yaml", "--json", "--set", change))["to_run"] == 0


def test_a_new_price_changes_the_cost_and_runs_nothing(known, project):
    shutil.copytree(known.folder, project.folder, dirs_exist_ok=True)
    project.edit("spec.yaml", "price_per_hour: 36", "price_per_hour: 72")
    project.run(status=1)
    assert project.records() == known.records()
    assert float(project.table("trials")[0]["cost"]) == pytest.approx(2 * float(known.table("trials")[0]["cost"]))


def test_export_and_import_return_the_same_times_and_costs(known, project):
    shutil.copytree(known.folder, project.folder, dirs_exist_ok=True)
    project.quick("export", "dawnbench", "spec.yaml", "-o", "out")
    project.quick("import", "dawnbench", "out")
    entries, trial = project.table("entries", "dawnbench"), known.table("trials")[0]
    (arrived,) = [entry for entry in entries if entry["hours"]]
    assert 3600 * float(arrived["hours"]) == pytest.approx(float(trial["seconds_to_quality"]), rel=1e-9)
    assert float(arrived["cost"]) == pytest.approx(float(trial["cost"]), rel=1e-9)
    assert len(entries) == 3

    with browse(project.report) as page:
        assert page.complaints == []
        by_time, by_cost = (each.locator("tbody tr").all_inner_texts() for each in page.locator(".leaderboard").all())
        assert [row.split("\t")[0] for row in by_time] == ["1", "1", "", "", "", ""]
        assert sum("imported" in row for row in by_cost) == 3
        curves = page.locator(".chart").first
        assert curves.locator("[aria-roledescription=point]").count() == len(known.table("curves"))
        assert "accuracy: 94%" in curves.locator("[aria-roledescription='rule mark']").get_attribute("aria-label")
        assert "Pareto front" in page.inner_text("body")


def test_mlperf_logging_reads_the_logs_and_finds_its_common_rules_met(known, tmp_path):
    known.quick("export", "mllog", "spec.yaml", "-o", str(tmp_path))
    endings = {}
    for file in tmp_path.glob("*/result_0.txt"):
        lines, failed = mlp_parser.parse_file(str(file), ruleset="6.1.0")
        events = {line.key: line for line in lines}
        assert not failed
        endings[file] = events["run_stop"].value["metadata"]["status"]
        if endings[file] == "success":
            seconds = (events["run_stop"].timestamp - events["run_start"].timestamp) / 1000
            assert seconds == pytest.approx(float(known.table("trials")[0]["seconds_to_quality"]), abs=0.001)
            checker = mlp_compliance.make_checker("training", "6.1.0", quiet=True, werror=False)
            rules = Path(mlp_compliance.__file__).parent / "training_6.1.0" / "common.yaml"
            checker.configured_checks(lines, rules)
            assert not checker.has_messages()
            checker.configured_checks(lines[:-1], rules)
            assert checker.has_messages()
    assert sorted(endings.values()) == ["aborted", "aborted", "success"]


@pytest.mark.parametrize(
    ("target", "precision", "tf32", "logged"),
    [
        ("cuda", "float32", True, "tf32"),
        ("cuda", "float32", False, "fp32"),
        ("cuda", "bfloat16", True, "bfloat16"),
        ("cpu", "float32", True, "fp32"),
    ],
)
def test_the_log_names_the_precision_that_was_in_force(known, target, precision, tf32, logged):
    record = read_record(Store(known.folder), next(iter(known.records())).removesuffix(".json"))
    record.settings |= {"target": target, "precision": precision, "tf32": tf32}
    (log,) = writers.mllog_files(Run("name", "task", record.settings, record, {}), "author").values()
    events = {each["key"]: each["value"] for each in map(json.loads, log.replace(":::MLLOG", "").splitlines())}
    parts = ("linear", "attn", "comm")
    assert [events[f"lowest_numerical_precision_in_{part}"] for part in parts] == [logged, logged, "fp32"]


@pytest.mark.slow
def test_a_run_that_times_out_is_exported_as_a_miss(project):
    project.write(
        "spec.yaml", f"kind: train\n{PLANTED}quality: 1\ntimeout: 0.1\nmodel: {{name: planted.py:Pupil, steps: 1}}"
    )
    project.run_warm(status=1)
    assert project.headline("reached_target", "metric")["reached_target"]["value"] == "0"
    for form in ("dawnbench", "mllog"):
        assert "Wrote 1 run" in project.quick("export", form, "spec.yaml", "-o", "out")
    assert '"status": "aborted"' in (project.folder / "out/spec/result_0.txt").read_text()


@pytest.mark.slow
def test_own_optimizer_and_step_follow_the_schedule_until_time_runs_out(project):
    project.write(
        "spec.yaml",
        f"kind: train\n{PLANTED}quality: 1\nepochs: 2\nenv: {{SPY: rates}}\nstep: planted.py:whole_step\n"
        "optimizer: {name: planted.py:Spy, lr: 0.8}\nschedule: step\nwarmup_epochs: 0.25\nmax_seconds: 2.7\n"
        "model: {name: planted.py:Pupil, steps: 99, step_seconds: 0.2}",
    )
    project.run_warm()
    rates = list(map(float, (project.folder / "rates").read_text().split()))
    assert 11 <= len(rates) <= 15
    assert rates == pytest.approx([0.2, 0.6, *[0.8] * 6, *[0.08] * 4, *[0.008] * 4][: len(rates)])
    assert "missed the target" in project.table("trials")[0]["reason"]


@pytest.mark.slow
def test_real_digits_are_learnt_by_two_ranks_with_uneven_shards(project):
    project.write(
        "spec.yaml",
        """
        kind: train
        dataset: digits
        model: resnet20
        quality: 80%
        loader: {name: webdataset, shard_size: 300}
        ranks: 2
        batch_size: 32
        stochastic_depth: 0.3
        augment: [cutout]
        repeats: 1
        """,
    )
    project.run_warm()
    (record,) = project.records().values()
    metrics = record["metrics"]
    assert metrics["accuracy"] >= 0.8 and metrics["held_out_samples"] == 359
    assert metrics["samples_to_quality"] == (1797 - 359) * metrics["epochs_to_quality"]
    assert {"ids", "count", "labels", "pixels", "held out", "weights"} <= set(record["checks"])


@pytest.mark.slow
def test_a_folder_of_splits_is_judged_by_class_name_and_a_leak_is_noted(project):
    from PIL import Image

    for split, names in (("train", "abc"), ("val", "bc")):  # without `a`, val numbers its classes otherwise
        for name in names:
            for shade in range(6):
                colour = [200 + shade + 20 * (split == "val") if each == name else 0 for each in "abc"]
                Image.new("RGB", (8, 8), tuple(colour)).save(project.write(f"images/{split}/{name}/{shade}.png", b""))
    shutil.copytree(project.folder / "images/train/b", project.folder / "copy/b")
    spec = "kind: train\ndataset: {name: imagefolder, path: images}\nmodel: convnet\nquality: 100%\nbatch_size: 6\n"
    project.write("spec.yaml", spec + "repeats: 1\ninclude: [{validation: {name: imagefolder, path: copy}}]")
    project.run_warm()
    apart, leaking = project.table("trials")
    assert (apart["accuracy"], apart["held_out_samples"], apart["validation.path"]) == ("1", "12", "images/val")
    notes = project.headline("seconds_to_quality", "configuration")
    assert "has trained on 100% of its held-out items" in notes[leaking["configuration"]]["note"]
    assert "has trained on" not in notes[apart["configuration"]]["note"]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("resnet20", 269_722), ("resnet56", 853_018), ("resnet164", 1_703_258), ("resnet9", 6_573_120)],
)
def test_the_networks_have_their_published_sizes(name, parameters):
    network = catalog.model(name).build({}, Purpose(10, 32))
    assert sum(each.numel() for each in network.parameters()) == parameters


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("quality=150", "it must be at most 100"),
        ("quality=0", "it must be above 0"),
        ("quality=high", "write it like 0.94, 94 or 94%"),
        ("quality=0,94", "write it like 0.94, 94 or 94%"),
        ("quality_metric=f1", "this dataset has no f1"),
        ("validation=digits", "`validation` is the data that is trained on"),
        ("matrix.price_per_hour=[1,2]", "`price_per_hour` is no axis"),
        ("step=missing.py:step", "there is no file"),
        ("target=0.94", "write `quality: 0.94`"),
        ("price=3", "did you mean price_per_hour?"),
        ("augment=true", "write any of [shift, flip, cutout]"),
        ("model=none", "this kind needs a model"),
    ],
)
def test_mistakes_are_named(project, change, message):
    project.write("spec.yaml", "kind: train\ndataset: digits\nmodel: convnet\nquality: 0.9")
    assert message in project.quick("check", "spec.yaml", "--set", change, status=2)


def test_each_augmentation_changes_each_image_by_itself():
    torch.manual_seed(0)
    image = torch.arange(1.0, 1025).view(1, 1, 32, 32)
    batch = image.expand(64, 3, 32, 32)
    flipped, cut, shifted = (augmented(batch, [step]) for step in ("flip", "cutout", "shift"))
    assert {each[0, 0, 0].item() for each in flipped} == {1, 32}
    assert (cut == 0).sum((1, 2, 3)).unique().tolist() == [3 * 8 * 8] and len(cut.unique(dim=0)) > 32
    moves = (shifted - image)[:, :, 4:-4, 4:-4].flatten(1)
    assert moves.std(1).max() == 0 and len(moves[:, 0].unique()) > 32
    assert set(moves[:, 0].tolist()) <= {32 * down + across for down in range(-4, 5) for across in range(-4, 5)}


@pytest.mark.slow
def test_digits_are_learnt_compiled_and_in_half_precision(project):
    spec = "kind: train\ndataset: digits\nmodel: convnet\nquality: 0.9\nrepeats: 1\ncompile: true\n"
    project.write("spec.yaml", spec + "include: [{compile: no, precision: fp16}, {compile: no, precision: bf16}]")
    project.run_warm()
    assert [row["reached_target"] for row in project.table("trials")] == ["1"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("loader", CHOSEN)
def test_digits_are_learnt_through_any_loader(project, loader):
    project.write("spec.yaml", f"kind: train\ndataset: digits\nmodel: convnet\nquality: 0.9\nloader: {loader}")
    project.run_warm("spec.yaml", "--set=repeats=1", "--set=workers=1", "--set=evaluations_per_epoch=3")
    assert project.table("trials")[0]["reached_target"] == "1"
