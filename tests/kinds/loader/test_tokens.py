"""Tokens through the loaders: the figures against known truth, and planted faults."""

import shutil
import tempfile

import numpy as np
import pytest
import seaweed
from libraries import CHOSEN, LOCAL_ONLY
from project import SUPPORT, require
from token_corpus import write_corpus, write_tokenizer
from token_trials import serving

from benchlib.core.tasks import TIMED
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.formats.flat import DATA

LOADERS = list(dict.fromkeys([*CHOSEN, "memmap"]))
CHECKS = {"count", "ids", "order", "labels", "shape", "dtype", "sampled tokens", "tokens"}
RESUMING = dict.fromkeys(("grain", "litdata", "streaming", "torchdata"), "workers: 2") | {"datasets": "shuffle: false"}
# 201 blocks, of which the last has one token.
RANDOM = "dataset: {name: random-tokens, tokens: 3201, vocabulary: 300}\nsequence_length: 16\nbatch_size: 8\n"


@pytest.fixture(scope="module")
def trials():
    # pytest's folders are too deep for the sockets of a DataLoader.
    with tempfile.TemporaryDirectory() as private, serving("pytorch", private) as trials:
        yield trials


@pytest.fixture
def planted(project):
    shutil.copy(SUPPORT / "planted_tokens.py", project.folder / "own.py")
    return project


def passed(outcome, checks=CHECKS):
    assert outcome.status == "ok", outcome.reason
    assert checks <= set(outcome.checks), outcome.unchecked
    metrics = outcome.metrics
    assert metrics["tokens_per_s"] == pytest.approx(metrics["tokens"] / sum(outcome.series["epoch_seconds"]))
    return metrics


@pytest.mark.parametrize("loader", LOADERS)
def test_each_loader_delivers_every_token(project, loader):
    write_corpus(project.folder / "corpus")
    lengths = list(map(len, write_tokenizer(project.folder / "tokenizer")))
    np.random.default_rng(0).integers(200_000, size=5003, dtype="uint32").tofile(project.folder / "train.bin")
    shared = f"loader: {loader}\nsequence_length: 48\nbatch_size: 8\nepochs: 2\ndataset: "
    text = "{name: text, path: corpus, tokenizer: tokenizer, "
    with tempfile.TemporaryDirectory() as private, serving(loader, private) as trials:
        task = trials.converted(project, shared + text + "packing: padded}")
        metrics = passed(trials.measure(task, workers=2, cache="cold"))
        blocks = sum(-(-length // 48) for length in lengths)
        assert (metrics["tokens"], metrics["samples"]) == (2 * sum(lengths), 2 * blocks)
        assert metrics["padding_share"] == pytest.approx(1 - sum(lengths) / (48 * blocks))

        metrics = passed(trials.run(project, shared + text + "tokenize_at: loading}\nworkers: 1"))
        assert metrics["tokens"] == 2 * sum(lengths) and "tokenising_seconds" not in metrics

        metrics = passed(
            trials.run(project, shared + "{name: tokens, path: train.bin, dtype: uint32}\nworkers: 1\nranks: 2")
        )
        # Hub leaves out a block, to give both ranks the same number.
        assert 0 <= 2 * 5003 - metrics["tokens"] <= 48 * metrics["dropped_samples"] <= 96

        if loader in RESUMING:
            outcome = trials.run(project, f"{RANDOM}loader: {loader}\nresume: true\n{RESUMING[loader]}")
            assert passed(outcome, {"resume", "tokens"})["tokens"] == 3201


def test_ones_own_tokens_resume_or_are_invalid(planted, trials):
    task = trials.converted(planted, "loader: own.py:Resumed\ncount: input_ids\nresume: true")
    assert passed(trials.measure(task), set())["resume_after_batches"] == 1
    outcome = trials.measure(task, **{"loader.starts_again": True})
    assert outcome.status == "invalid" and outcome.reason.startswith("repeated samples: after a resume")


@pytest.mark.parametrize(
    ("dataset", "reason"),
    [("random, samples: 32, size: 8", "wrong pixels"), ("random-tokens, tokens: 32768", "changed tokens")],
)
def test_a_resume_with_the_right_ids_and_the_wrong_content_is_invalid(project, trials, dataset, reason):
    lines = f"source: {SUPPORT}\nloader: planted_resumes.py:Stored\nresume: true\nshuffle: false"
    task = trials.converted(project, f"{lines}\ndataset: {{name: {dataset}}}")
    assert "resume" in trials.measure(task).checks
    outcome = trials.measure(task, **{"loader.fault": "reads from the start"})
    assert outcome.status == "invalid" and outcome.reason.startswith(reason)
    assert outcome.reason.endswith("seen after a resume at batch 2")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("tails", "dropped samples: an epoch delivered 197 of 201"),
        ("same blocks", "duplicate samples: 201 came more than once in an epoch"),
        ("last tokens", "changed tokens: block"),
    ],
)
def test_a_faulty_loader_is_invalid(planted, trials, fault, reason):
    outcome = trials.run(planted, f"{RANDOM}loader: {{name: own.py:sharded, fault: {fault}}}")
    assert outcome.status == "invalid" and outcome.reason.startswith(reason)


def test_a_sound_loader_of_ones_own_is_counted_by_its_ids_or_says_why_not(planted, trials):
    task = trials.converted(planted, f"{RANDOM}loader: own.py:sharded")
    assert passed(trials.measure(task))["tokens"] == 3201
    outcome = trials.measure(task, **{"loader.fault": "no ids"})
    assert "tokens_per_s" not in outcome.metrics and "set `count`" in outcome.unmeasured["tokens_per_s"]
    assert "tokens" in outcome.unchecked
    metrics = passed(trials.measure(task, count="0", **{"loader.fault": "no ids"}), set())
    assert (metrics["tokens"], metrics["padding_share"]) == (3201, pytest.approx(15 / 3216))


def test_one_changed_token_is_found_in_a_block_that_is_not_sampled(project, trials):
    task = trials.converted(project, f"{RANDOM}loader: memmap")
    data = Converted.of(task)
    block = max(set(range(data.samples)) - data.probe_ids())
    np.memmap(data.payload / DATA, "uint16", "r+")[16 * block + 5] ^= 1
    for ranks in (1, 2):
        outcome = trials.measure(task, ranks=ranks)
        assert outcome.status == "invalid" and outcome.reason.startswith("changed tokens: ")
        assert f"(ids {block}" in outcome.reason


def test_a_short_epoch_is_credited_with_its_own_tokens(project, trials):
    task = trials.converted(project, RANDOM.replace("3201", "3200") + "batches: 3\nloader: memmap")
    assert passed(trials.measure(task), {"ids", "tokens"})["tokens"] == 3 * 8 * 16


def test_the_diagnosis_with_an_emulated_model(project, trials):
    metrics = passed(trials.run(project, f"{RANDOM}cache: cold\nmodel: {{name: emulated, samples_per_s: 2010}}"))
    assert metrics["compute_seconds"] >= 0.1 and metrics["tokens_per_s"] <= 32010
    assert {"fetch_stall_seconds", "preparation_stall_seconds"} <= set(metrics)


@pytest.mark.slow
def test_ones_own_model_trains_on_the_next_token(planted, trials):
    task = trials.converted(planted, f"{RANDOM}model: own.py:model")
    passed(trials.measure(task), {"loss", "weights", "tokens"})
    outcome = trials.measure(task, model="resnet18")
    assert outcome.status == "unsupported" and "resnet18 does not take tokens" in outcome.reason


@pytest.mark.parametrize(
    ("lines", "tokens", "places"),
    [
        ("loader: own.py:documents\ncount: input_ids", 78, 4 * (4 + 8 + 12)),
        ("loader: own.py:documents\ncount: input_ids\nsequence_length: 20", 78, 12 * 20),
        ("loader: {name: own.py:documents, form: object}\ncount: input_ids", 78, 96),
        ("loader: {name: own.py:documents, form: lists}\ncount: input_ids", 78, 96),
        ("loader: {name: own.py:documents, form: float mask}\ncount: input_ids", 78, 96),
        ("loader: {name: own.py:documents, form: nested}\ncount: net.input_ids", 78, 96),
        ("loader: {name: own.py:documents, form: ragged}\ncount: input_ids", 78, None),
        ("loader: {name: own.py:documents, form: pair}\ncount: 0", 96, None),
        ("loader: own.py:flattened\ncount: input_ids", 78, None),
        ("dataset: own.py:items\nbatch_size: 4\ncount: input_ids", 78, 12 * 16),
    ],
)
def test_count_names_the_tokens_of_ones_own_batches(planted, trials, lines, tokens, places):
    metrics = passed(outcome := trials.run(planted, lines), set())
    assert metrics["tokens"] == outcome.observed["tokens an epoch"] == tokens
    assert metrics.get("padding_share") == (places and pytest.approx(1 - tokens / places))
    assert any("any padding counts as tokens" in each for each in outcome.caveats) == (places is None)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("loader: own.py:documents\ncount: ids", "no `ids`; set `count` to one of input_ids, attention_mask"),
        ("loader: {name: own.py:documents, form: square mask}\ncount: input_ids", "cannot tell the padding"),
        ("loader: {name: own.py:documents, form: added mask}\ncount: input_ids", "attention_mask has negative values"),
        ("loader: {name: own.py:documents, form: embedded}\ncount: input_ids", "holds fractions, which are no tokens"),
        ("loader: own.py:unsharded\ncount: inputs", "every worker delivered the same batches"),
    ],
)
def test_a_count_that_would_be_wrong_is_invalid(planted, trials, lines, reason):
    outcome = trials.run(planted, lines)
    assert outcome.status == "invalid" and reason in outcome.reason


def test_counting_is_off_the_clock_unless_the_loader_may_gain_by_it(planted, trials):
    task = trials.converted(planted, "loader: {name: own.py:paced, waits: false}\ncount: input_ids")
    serial, waiting = trials.measure(task), trials.measure(task, **{"loader.waits": True})
    (epoch,), (waits,) = serial.series["epoch_seconds"], serial.series["batch_wait_seconds"]
    ((started, finished),) = serial.series[TIMED]
    assert 0.02 <= sum(waits) <= epoch < sum(waits) + (finished - started - sum(waits)) / 2
    assert serial.metrics["counting_share"] == 0 and not any("counting" in each for each in serial.caveats)
    assert waiting.metrics["counting_share"] > 0.03
    assert any("benchlib's own counting took over 3%" in each for each in waiting.caveats)


def test_a_run_reports_tokens_a_second(planted):
    rivals = "matrix:\n  loader: [memmap, own.py:documents]\ncompare: {axis: loader}\n"
    planted.write("spec.yaml", f"kind: loader\n{RANDOM.replace('batch_size: 8', 'count: input_ids')}{rivals}repeats: 1")
    output = planted.run_warm()
    assert "tokens/s" in output and "padding, %" in output and "tokens/s" in planted.report.read_text()
    assert {name: float(row["value"]) for name, row in planted.headline("tokens", "loader").items()} == pytest.approx(
        {"memmap": 3201, "own.py:documents": 78}
    )


@pytest.mark.slow
def test_tuning_follows_tokens_a_second(project):
    spec = f"kind: loader\n{RANDOM}matrix:\n  loader: [pytorch, memmap]\n  workers: [0, 1]\nrepeats: 3\n"
    project.write("spec.yaml", spec + "tune: {axes: [workers]}\ncompare: {axis: loader}")
    assert "tokens/s" in project.run_warm()
    assert {row["status"] for row in project.table("trials")} == {"ok"} and project.table("tuning")


@pytest.mark.slow
def test_tokens_come_from_s3(project, tmp_path):
    require(shutil.which("weed"), "SeaweedFS's `weed` on PATH")
    lines = f"data_dir: s3://{seaweed.BUCKET}/tokens\nworkers: 1\ncache: cold\nrepeats: 1\nmatrix:\n  loader: {LOADERS}"
    project.write("spec.yaml", f"kind: loader\n{RANDOM}{lines}")
    (tmp_path / "s3").mkdir()
    with seaweed.running(tmp_path / "s3") as server:
        project.run_warm(env=server.environment())
    records = project.records()
    assert len(records) == len(LOADERS)
    for record in records.values():
        if record["settings"]["loader"] in LOCAL_ONLY:
            assert record["status"] == "unsupported" and "cannot read from S3" in record["reason"]
        else:
            assert record["status"] == "ok" and set(record["checks"]) >= CHECKS, record["reason"]
            assert record["metrics"]["tokens"] == 3201 and record["metrics"]["network_read_bytes"] > 6402


def test_a_vetted_trial_checks_its_timed_epochs_and_makes_no_further_pass(project, trials):
    task = trials.converted(project, RANDOM)
    task.earlier_metrics = passed(trials.measure(task))
    later = trials.measure(task)
    assert passed(later, CHECKS - {"tokens"})["tokens"] == 3201
    assert "tokens" not in [*later.checks, *later.unchecked]
