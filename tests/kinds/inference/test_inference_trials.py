"""Single inference trials, in this process: runtimes, caches, slow starts and LoadGen's estimate."""

import json
import re
import sys

import pytest
import torch
import transformers
from inference_trials import trial_fixture  # noqa: F401

from benchlib.components import registry
from benchlib.core.settling import UNSETTLED
from benchlib.kinds.inference import sequential
from benchlib.measure import memos
from benchlib.ml import runtimes

ESTIMATE = "latency_early_stopping_ms"
LOADS = ["scenario: SingleStream", "scenario: MultiStream", "scenario: Server\nrate: 50", "scenario: Offline"]
LINEAR = "planted_runtimes.py:passing_on"


def assert_caught(outcome):
    assert outcome.status == "invalid", outcome
    assert "remembers its inputs" in outcome.reason and not outcome.metrics


def assert_unflagged(outcome):
    assert (outcome.status, outcome.caveats, outcome.warnings) == ("ok", [], []), outcome.reason
    assert "new inputs" in outcome.checks


def own(runtime):
    return f"runtime: {{name: planted_runtimes.py:{runtime}}}\n"


@pytest.mark.parametrize(
    ("runtime", "fault"),
    [
        ("tiring, after: 300", "differ from eager float32 by 100.00%"),
        ("learning_by_heart, after: 200", "remembers its inputs"),
        ("subclassed", "are a Lazy, which may put off its work"),
        ("in_one_buffer", "reuses its output tensor"),
    ],
)
def test_a_runtime_that_changes_its_ways_or_its_tensors_is_invalid(trial, runtime, fault):
    outcome = trial(LINEAR, own(runtime), min_seconds=0.7)
    assert outcome.status == "invalid" and fault in outcome.reason


def test_a_vetted_runtime_is_not_tried_on_new_inputs_but_still_held_to_the_reference(trial):
    honest = trial(LINEAR, own("scaled, by: 1"), min_seconds=0, earlier={"latency_ms": 1})
    assert "reference" in honest.checks and "new inputs" not in honest.checks
    assert trial(LINEAR, own("tiring, after: 25"), min_seconds=0, earlier=honest.metrics).status == "invalid"


def test_eager_float32_is_the_reference(trial):
    outcome = trial(LINEAR, min_seconds=0)
    assert outcome.metrics["accuracy"] == 1 and "output_difference" not in outcome.metrics
    assert outcome.unchecked["reference"].endswith("eager float32 is the reference")


@pytest.mark.parametrize("runtime", ["compiled", "int8", "onnx", "onnx-int8"])
def test_a_runtime_does_the_work_and_keeps_the_answers(trial, monkeypatch, runtime):
    eager_calls, forward = [], torch.nn.Linear.forward

    def counted(layer, inputs):
        if not torch.compiler.is_compiling():
            eager_calls.append(inputs)
        return forward(layer, inputs)

    monkeypatch.setattr(torch.nn.Linear, "forward", counted)
    outcome = trial(LINEAR, f"runtime: {runtime}\nbatch_size: 5", min_seconds=0)
    assert outcome.status == "ok" and "reference" in outcome.checks, outcome.reason
    assert outcome.metrics["accuracy"] == 1
    least, most = (1e-4, 0.03) if runtime.endswith("int8") else (0, 1e-6)
    assert least <= outcome.metrics["output_difference"] < most
    assert len(eager_calls) == 2  # These gave the reference for the ten items.
    assert outcome.observed.get("calibration items") == (10 if runtime == "onnx-int8" else None)


@pytest.mark.parametrize(
    ("model", "more", "reason"),
    [
        *((LINEAR, f"runtime: {name}\nprecision: bf16", "takes a float32 model") for name in ("int8", "onnx-int8")),
        ("Fickle", "runtime: int8", "this model has none"),
        ("picky", own("traced"), "is no torch module"),
    ],
)
def test_a_runtimes_limit_is_named(trial, model, more, reason):
    outcome = trial(model, more)
    assert outcome.status == "unsupported" and reason in outcome.reason


def test_ones_own_runtime_is_timed_with_its_options_and_tolerance(trial):
    outcome = trial(LINEAR, own("scaled, by: 1.05, seconds: 0.002, tolerance: 0.10"), min_seconds=0)
    assert outcome.metrics["output_difference"] == pytest.approx(0.05, rel=1e-3)
    assert min(outcome.series["latency_ms"]) == pytest.approx(2, rel=0.25)


@pytest.mark.parametrize(
    ("runtime", "status", "reason"),
    [
        ("scaled, by: 1.002", "invalid", "differ from eager float32 by 0.20%, and 0.1% is allowed"),
        ("scaled, by: 0, tolerance: 0.5", "invalid", "by 100.00%, and 50.0% is allowed"),
        ("transposed", "invalid", "no tensor of shape [1, 10]"),
        ("as_arrays", "invalid", "no tensor of shape [1, 10]"),
        ("remembering", "invalid", "remembers its inputs"),
        ("forgotten", "error", "return the converted model"),
    ],
)
def test_a_wrong_runtime_gives_no_figures(trial, runtime, status, reason):
    outcome = trial(LINEAR, own(runtime))
    assert (outcome.status, outcome.metrics) == (status, {}) and reason in outcome.reason


@pytest.fixture
def forgetful_registry():
    def forget():
        registry.builtin.cache_clear()
        registry.entry_points.cache_clear()

    forget()
    yield
    forget()


def test_an_installed_package_can_bring_a_runtime(trial, project, monkeypatch, forgetful_registry):
    project.write("site/swift-1.dist-info/METADATA", "Name: swift\nVersion: 1\n")
    project.write("site/swift-1.dist-info/entry_points.txt", "[benchlib.runtimes]\nswift = planted_runtimes:traced\n")
    monkeypatch.syspath_prepend(project.folder / "site")
    outcome = trial(LINEAR, "runtime: swift", min_seconds=0)
    assert outcome.metrics["output_difference"] < 1e-6 and outcome.metrics["accuracy"] == 1


def test_one_more_file_is_one_more_runtime(trial, project, monkeypatch, forgetful_registry):
    file = project.write(
        "more/rough.py",
        """
        from benchlib.ml.runtimes import Runtime

        class Rough(Runtime):
            summary = "Too large by a tenth."
            tolerance = 0.2

            def convert(self, model, serving):
                return lambda inputs: model(inputs) * 1.1

        COMPONENT = Rough()
        """,
    )
    monkeypatch.setattr(runtimes, "__path__", [*runtimes.__path__, str(file.parent)])
    assert trial(LINEAR, "runtime: Rough", min_seconds=0).metrics["output_difference"] == pytest.approx(0.1, rel=1e-3)


def test_a_precision_that_answers_otherwise_is_invalid(trial):
    outcome = trial("Fickle", "precision: bfloat16")
    assert outcome.status == "invalid" and "the outputs differ from eager float32 by 200.00%" in outcome.reason


def test_answers_that_change_under_load_are_invalid_where_there_are_enough_to_tell(trial):
    load = "scenario: server\nrate: 300\nbatch_size: 16\nqueries: "
    few, enough = (trial("sociable", f"{load}{queries}", samples=30, min_seconds=0) for queries in (2, 64))
    assert enough.status == "invalid" and int(re.search(r"only \d+ of (\d+) answers", enough.reason)[1]) >= 64
    assert enough.reason.endswith("set `batch_size: 1`")
    assert few.status == "ok" and "answers under load" not in few.checks
    assert "too few" in few.unchecked["answers under load"]


@pytest.mark.parametrize(
    ("options", "more"),
    [
        *((f"key: {key}", "") for key in ("bytes", "sum", "object", "id", "address")),
        *((f"key: bytes, {way}", "") for way in ("share: 0.5", "visits: 2", "last_only: true", "in_place: true")),
        ("key: bytes, room: 24", ""),
        ("key: items", "batch_size: 4"),
        ("key: bytes", "precision: bfloat16\nbatch_size: 4"),
        *(("key: items", load) for load in LOADS),
    ],
)
def test_a_model_behind_a_cache_is_invalid(trial, monkeypatch, options, more):
    # Sweeping the processor's caches takes most of the time, and matters only to a model that does real work.
    monkeypatch.setattr(memos, "_SWEPT_BYTES", 1)
    assert_caught(trial(f"Remembering, {options}", more))


def test_a_cache_that_takes_new_inputs_for_old_ones_fails_against_the_reference(trial):
    """Each input is cast to a copy, which gets the address of the last."""
    assert "differ from eager float32" in trial("Stale", "precision: float16").reason


def test_a_cache_is_found_with_one_blank_item(trial):
    assert_caught(trial("Remembering, key: bytes", samples=1, dataset="planted.py:blanks"))


@pytest.fixture
def questions(project):
    """Of three lengths."""
    asked = {"question": "Where is it", "answers": [{"text": "It", "answer_start": 0}]}
    paragraphs = [{"context": "It is by the door. " * n, "qas": [asked | {"id": n}]} for n in (1, 2, 12)]
    project.write("questions.json", json.dumps({"data": [{"paragraphs": paragraphs}]}))
    return "{name: squad, path: questions.json}"


@pytest.mark.slow
def test_onnx_takes_questions_of_any_length_and_needs_no_calibration(trial, questions):
    outcome = trial("reader", "runtime: onnx-int8", dataset=questions)
    assert outcome.status == "ok" and 1e-4 < outcome.metrics["output_difference"] < 0.1, outcome.reason
    assert "calibration items" not in outcome.observed


def test_a_cache_of_questions_is_found(trial, questions):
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


SEARCH = "scenario: Server\nrate: highest\nqueries: 60\nslo: {latency_ms: %s}"


def test_the_highest_rate_is_one_that_the_model_sustains_although_a_loose_bound_holds_beyond_it(trial):
    outcome = trial("Paced, later: [2]", SEARCH % 10_000, min_seconds=0)
    assert 100 < outcome.metrics["highest_rate"] == outcome.metrics["samples_per_s"] <= 500
    assert max(rate for rate, held in outcome.series["rates_tried"] if held) < 800
    assert outcome.series["rates_tried"][-1][1]


def test_a_bound_below_one_call_gives_no_rate_but_a_reason(trial):
    outcome = trial("Paced, later: [1]", SEARCH.replace("60", "8") % 0.5, min_seconds=0)
    assert "highest_rate" not in outcome.metrics and "loosen `slo`" in outcome.unmeasured["highest_rate"]


def test_a_fixed_rate_that_misses_its_bound_says_so(trial):
    outcome = trial("Paced, later: [2]", SEARCH.replace("highest", "300") % 1, min_seconds=0)
    assert "missed the bound of 1 ms" in outcome.caveats


def test_the_server_scenario_records_no_graph_on_the_clock(trial, monkeypatch):
    """The stand-in, like torch, records a graph in the second call of each thread with each shape."""
    monkeypatch.setattr("benchlib.kinds.inference.trial.uses_graphs", lambda settings: True)
    load = own("recording") + "scenario: Server\nrate: 2000\nqueries: 200\nbatch_size: 4"
    outcome = trial("planted_text.py:Bag", load, dataset="planted_text.py:tokenised", min_seconds=0)
    assert outcome.status == "ok", outcome.reason
    ((start, end),), calls = outcome.series["timed"], sys.modules["planted_runtimes"].GRAPH_CALLS
    timed = {key: [number for number, when in enumerate(times) if start < when < end] for key, times in calls.items()}
    assert len([key for key, numbers in timed.items() if numbers]) > 4
    assert min(number for numbers in timed.values() for number in numbers) >= 2
    assert 0 < outcome.metrics["padding_share"] < 1


def test_later_trials_take_the_first_ones_training_and_export_and_are_still_checked(trial, monkeypatch, tmp_path):
    spec = {"more": "training: {epochs: 2}\nruntime: onnx", "samples": 50, "min_seconds": 0, "kept": tmp_path / "kept"}
    first = trial(LINEAR, **spec)
    assert "weights" in first.checks and not first.measured_once
    with monkeypatch.context() as patched:
        patched.setattr(torch.onnx, "export", None)
        patched.setattr(torch.optim, "SGD", None)
        later = trial(LINEAR, **spec, earlier=first.metrics)
    assert later.status == "ok" and {"reference", "answers"} <= set(later.checks), later.reason
    assert all(later.metrics[name] == first.metrics[name] for name in ("setup_seconds", "accuracy"))
    assert {"setup_seconds", "accuracy"} <= set(later.measured_once)

    (exported,) = tmp_path.glob("kept/*/runtime/model.onnx")
    torch.onnx.export(torch.nn.Linear(10, 10).eval(), (torch.ones(1, 10),), exported, input_names=["inputs"])
    assert "differ from eager float32" in trial(LINEAR, **spec, earlier=first.metrics).reason


def test_a_model_with_other_weights_in_each_trial_is_held_to_its_own_answers(trial, tmp_path):
    spec = {"more": own("scaled, by: 1"), "dataset": "planted_text.py:tokenised", "kept": tmp_path / "kept"}
    first = trial("planted_text.py:unseeded", **spec, min_seconds=0)
    later = trial("planted_text.py:unseeded", **spec, min_seconds=0, earlier=first.metrics)
    assert later.metrics["agreement"] == pytest.approx(1) and len(list(tmp_path.glob("kept/*/"))) == 1


def test_outputs_that_are_far_off_get_a_note_unless_a_quality_is_asked(trial):
    assert "over 10% off" in trial(LINEAR, own("scaled, by: 1.24, tolerance: 0.5"), min_seconds=0).caveats[0]
    held = trial(LINEAR, own("scaled, by: 1.24, tolerance: 0.5") + "quality_metric: agreement", min_seconds=0)
    assert (held.caveats, held.metrics["agreement"], held.metrics["reached_target"]) == ([], 1, 1)
