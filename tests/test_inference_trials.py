"""Single inference trials, in this process: caches, slow starts and LoadGen's estimate."""

import json
import re
import sys
from pathlib import Path

import pytest
import transformers

from benchlib.components import origin
from benchlib.core.settling import UNSETTLED
from benchlib.kinds.inference import sequential
from benchlib.kinds.inference.trial import measure
from benchlib.plan.planner import make_plan
from benchlib.spec.load import load_specs
from benchlib.store.converted import Converted
from benchlib.store.paths import Store
from benchlib.trial.attempt import attempt

ESTIMATE = "latency_early_stopping_ms"
LOADS = ["scenario: SingleStream", "scenario: MultiStream", "scenario: Server\nrate: 50", "scenario: Offline"]


@pytest.fixture
def trial(project, monkeypatch):
    for name in ("argv", "path"):  # loading a plug-in changes them
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))

    def run(model, more="", samples=10, dataset="planted.py:one_hot", min_seconds=0.1):
        dataset = dataset if "{" in dataset else f"{{name: {dataset}, samples: {samples}}}"
        model = model if model.startswith("huggingface") else f"planted.py:{model}"
        spec = f"kind: inference\nsource: {Path(__file__).parent}\ndataset: {dataset}\nmin_seconds: {min_seconds}\n"
        file = project.write("spec.yaml", f"{spec}model: {{name: {model}}}\n{more}")
        task = make_plan(load_specs([file]), Store(project.folder)).rounds[0].trials[0][0].identity.task
        for part in [task, origin.held_out(task)] if task.held_out else [task]:
            Path(part.data).mkdir(parents=True, exist_ok=True)
            Converted(Path(part.data), "in place", len(origin.chosen_indices(samples, part))).save()
        return attempt(lambda: measure(task))

    return run


def assert_caught(outcome):
    assert outcome.status == "invalid", outcome
    assert "remembers its inputs" in outcome.reason and not outcome.metrics


def assert_unflagged(outcome):
    assert (outcome.status, outcome.caveats, outcome.warnings) == ("ok", [], []), outcome.reason
    assert "new inputs" in outcome.checks


@pytest.mark.parametrize(
    ("cache", "more"),
    [
        *((f"key: {key}", "") for key in ("bytes", "sum", "object", "id", "address")),
        *((f"key: bytes, {way}", "") for way in ("share: 0.5", "visits: 2", "last_only: true", "in_place: true")),
        ("key: bytes, room: 24", ""),
        ("key: items", "batch_size: 4"),
        ("key: bytes", "precision: bfloat16\nbatch_size: 4"),
        *(("key: items", load) for load in LOADS),
    ],
)
def test_a_model_behind_a_cache_is_invalid(trial, cache, more):
    assert_caught(trial(f"Remembering, {cache}", more))


def test_a_cache_that_takes_new_inputs_for_old_ones_fails_against_the_reference(trial):
    """Each input is cast to a copy, which gets the address of the last."""
    assert "differ from eager float32" in trial("Stale", "precision: float16").reason


def test_a_cache_is_found_with_one_blank_item(trial):
    assert_caught(trial("Remembering, key: bytes", samples=1, dataset="planted.py:blanks"))


def test_a_cache_of_questions_is_found(trial, project):
    asked = {"question": "Where is it", "answers": [{"text": "It", "answer_start": 0}]}
    paragraphs = [{"context": "It is by the door. " * n, "qas": [asked | {"id": n}]} for n in (1, 2, 12)]
    project.write("questions.json", json.dumps({"data": [{"paragraphs": paragraphs}]}))
    questions = "{name: squad, path: questions.json}"
    assert_caught(trial("remembering_reader, key: items", dataset=questions))
    assert_unflagged(trial("remembering_reader, key: nothing", dataset=questions))


@pytest.mark.parametrize(
    ("model", "milliseconds"),
    [("Remembering, key: nothing", 10), ("quicker_when_sure", 2), ("Paced, later: [9, 3, 3]", 3)],
)
def test_an_honest_model_keeps_its_time(trial, model, milliseconds):
    outcome = trial(model, min_seconds=0.3)
    assert_unflagged(outcome)
    assert min(outcome.series["latency_ms"]) == pytest.approx(milliseconds, rel=0.1)
    assert outcome.metrics["accuracy"] == 1 and outcome.metrics["queries"] % 10 == 0


def test_what_the_processor_learns_is_no_cache(trial):
    outcome = trial("pooling", dataset="planted.py:noise")
    assert outcome.status == "ok" and "new inputs" in outcome.checks


def test_a_model_that_takes_only_real_items_is_marked_as_unchecked(trial):
    outcome = trial("picky")
    assert outcome.status == "ok" and "new inputs" not in outcome.checks
    assert "refuses altered items" in outcome.unchecked["new inputs"]


def test_a_pretrained_model_without_a_head_gets_a_warning(trial, tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.ViTModel(transformers.ViTConfig(image_size=64, **sizes)).save_pretrained(tmp_path / "body")
    transformers.ViTImageProcessor().save_pretrained(tmp_path / "body")
    outcome = trial(f"huggingface, repository: {tmp_path / 'body'}", dataset="planted.py:noise")
    assert outcome.warnings == ["the model came without a head, so the quality is random; add `training`"]


def test_a_model_with_too_few_outputs_is_not_trained(trial):
    outcome = trial("narrow", "training: {epochs: 1}", samples=50)
    assert outcome.status == "invalid" and "has 2 outputs and the data 10 classes" in outcome.reason


def test_the_quality_is_that_of_all_timed_passes(trial):
    outcome = trial("Paced, later: [0], wrong_after: 200", min_seconds=0.5)
    assert outcome.metrics["queries"] > 1000 and outcome.metrics["accuracy"] <= 0.3


@pytest.mark.parametrize(
    ("slow", "more"),
    [("[600], each: 5", ""), ("[30], each: 45", ""), ("[30], each: 70", "scenario: SingleStream")],
)
def test_a_slow_start_is_not_timed(trial, slow, more):
    outcome = trial(f"Paced, later: [2], first: {slow}", more, min_seconds=0.7)
    assert outcome.status == "ok" and UNSETTLED not in outcome.caveats
    assert outcome.metrics["latency_p90_ms"] < 30
    start, end = outcome.series["timed"][0]
    assert more or 0.7 <= end - start < 1.2


def test_times_that_keep_falling_get_a_caveat(trial, monkeypatch):
    falling = (0.8**call for call in range(10**6))
    monkeypatch.setattr(sequential, "timed", lambda answer, inputs: (next(falling), answer(inputs)))
    assert trial("Paced, later: [0]", min_seconds=0).caveats == [UNSETTLED]


def test_the_early_stopping_estimate_is_loadgens(trial):
    """Of 64 queries it is the slowest, where the 90th percentile passes over six."""
    outcome = trial(f"Paced, later: {[1] * 31 + [60]}", "scenario: SingleStream", min_seconds=0)
    summary = outcome.series["loadgen"]["mlperf_log_summary.txt"]
    assert outcome.metrics[ESTIMATE] == int(re.search(r"90.0th percentile estimate: (\d+)", summary)[1]) / 1e6
    assert outcome.metrics[ESTIMATE] >= 60 > 2 * outcome.metrics["latency_ms"]
    assert outcome.metrics["latency_ms"] == outcome.metrics["latency_p90_ms"]


def test_multistream_has_an_estimate_for_whole_queries(trial):
    outcome = trial("Paced, later: [0]", "scenario: MultiStream", min_seconds=0)
    summary = outcome.series["loadgen"]["mlperf_log_summary.txt"]
    assert outcome.metrics[ESTIMATE] == int(re.search(r"99.0th percentile estimate: (\d+)", summary)[1]) / 1e6


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("", "only LoadGen"),
        ("scenario: SingleStream\nqueries: 63", "needs 64 queries"),
        ("scenario: MultiStream\nqueries: 661", "needs 662 queries"),
        ("scenario: Server\nrate: 1000", "no estimate for Server"),
        ("scenario: Offline", "no estimate for Offline"),
    ],
)
def test_a_missing_estimate_has_a_reason(trial, more, reason):
    outcome = trial("Paced, later: [0]", more, min_seconds=0)
    assert ESTIMATE not in outcome.metrics and reason in outcome.unmeasured[ESTIMATE]
