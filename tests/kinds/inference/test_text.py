"""Inference on text and on several tensors, without labels."""

import json

import planted_text
import pytest
import torch
from inference_trials import trial_fixture  # noqa: F401
from planted_text import SENTENCES, WIDTH, modules, repository
from project import SUPPORT
from safetensors.torch import save_file

from benchlib.kinds.inference import sequential

TEXT = "{name: text, path: sentences.txt}"
MEAN = {"modules.json": modules("Pooling"), "1_Pooling/config.json": {"pooling_mode_mean_tokens": True}}


@pytest.fixture
def answers(trial, project, monkeypatch):
    """Runs a trial on the repository in `model`, and gives its outcome and the last outputs that it timed."""
    timed, seen = sequential.timed, []
    project.write("sentences.txt", "\n".join(SENTENCES))

    def watched(answer, inputs):
        seen.append(result := timed(answer, inputs))
        return result

    def run(more="", dataset=TEXT):
        model = f"huggingface, repository: {project.folder / 'model'}"
        outcome = trial(model, f"batch_size: 4\n{more}", dataset=dataset, min_seconds=0, earlier={"latency_ms": 1})
        return outcome, seen[-1][1] if seen else None

    monkeypatch.setattr(sequential, "timed", watched)
    return run


def alone(model, *texts):
    """With no padding."""
    with torch.no_grad():
        return model(**planted_text.tokenizer()(*texts, return_tensors="pt"))[0][0]


def weighted(states):
    places = torch.arange(1.0, len(states) + 1)
    return places @ states / places.sum()


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda states: states.mean(0)),
        ({"pooling_mode_max_tokens": 1, "pooling_mode_cls_token": 1}, lambda s: torch.cat([s[0], s.amax(0)])),
        ({"pooling_mode": ["lasttoken", "weightedmean"]}, lambda states: torch.cat([states[-1], weighted(states)])),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda states: states.sum(0) / len(states) ** 0.5),
    ],
)
def test_an_encoder_is_pooled_as_its_repository_says_whatever_the_padding(answers, project, config, pool):
    model = repository(project.folder / "model", files=MEAN | {"1_Pooling/config.json": config})
    outcome, outputs = answers()
    assert (outcome.status, outcome.warnings) == ("ok", []), outcome.reason
    torch.testing.assert_close(outputs, torch.stack([pool(alone(model, text)) for text in SENTENCES]))
    assert outcome.metrics["padding_share"] == 1 - 20 / 32
    assert outcome.metrics["tokens_per_s"] == pytest.approx(5 * outcome.metrics["samples_per_s"])


def test_the_repositorys_prompt_limit_dense_layer_and_normalisation_are_followed(answers, project):
    files = {
        "modules.json": modules("Pooling", "Dense", "Normalize"),
        "2_Dense/config.json": {"in_features": WIDTH, "out_features": 4, "bias": False},
        "sentence_bert_config.json": {"max_seq_length": 7},
        "config_sentence_transformers.json": {"prompts": {"query": "h "}, "default_prompt_name": "query"},
    }
    model, weight = repository(project.folder / "model", files=MEAN | files), torch.randn(4, WIDTH)
    save_file({"linear.weight": weight}, project.folder / "model/2_Dense/model.safetensors")
    outcome, outputs = answers()
    vectors = torch.stack([(weight @ alone(model, f"h {text[:7]}").mean(0)).tanh() for text in SENTENCES])
    torch.testing.assert_close(outputs, vectors / vectors.norm(dim=1, keepdim=True))
    assert outcome.warnings == ["1 of 4 texts reach the limit of 7 tokens, and are cut there"]


def test_an_encoder_that_names_no_pooling_is_averaged_with_a_warning(answers, project):
    model = repository(project.folder / "model")
    outcome, outputs = answers()
    torch.testing.assert_close(outputs, torch.stack([alone(model, text).mean(0) for text in SENTENCES]))
    assert "no modules.json" in outcome.warnings[0]


def test_a_step_that_benchlib_does_not_know_is_not_left_out(answers, project):
    repository(project.folder / "model", files=MEAN | {"modules.json": modules("Pooling", "LayerNorm")})
    outcome, _ = answers()
    assert outcome.status == "unsupported" and "LayerNorm" in outcome.reason


def test_a_classifier_agrees_by_its_top_class(answers, project):
    model = repository(project.folder / "model", labels=4)
    outcome, outputs = answers("runtime: {name: planted_runtimes.py:scaled, by: 1.2, tolerance: 0.3}")
    torch.testing.assert_close(outputs, 1.2 * torch.stack([alone(model, text) for text in SENTENCES]))
    assert (outcome.metrics["agreement"], outcome.observed["agreement by"]) == (1, "top class")


def test_a_reranker_takes_pairs_from_tabs_or_columns(answers, project):
    model, pairs = repository(project.folder / "model", labels=1), list(zip("abcd", SENTENCES, strict=True))
    scores = torch.stack([alone(model, *pair) for pair in pairs])
    assert "no pairs" in answers()[0].warnings[0]
    project.write("sentences.txt", b"\xef\xbb\xbf" + "\r\n\r\n".join(map("\t".join, pairs)).encode() + b"\t\r\n")
    project.write("pairs.jsonl", "\n".join(json.dumps({"q": query, "p": passage}) for query, passage in pairs))
    for dataset in (TEXT, "{name: text, path: pairs.jsonl, column: q, pair_column: p}"):
        outcome, outputs = answers(dataset=dataset)
        torch.testing.assert_close(outputs, scores)
        assert (outcome.warnings, outcome.observed["agreement by"]) == ([], "correlation")
    project.write("sentences.txt", "a\tb\n\nc d\n")
    outcome, _ = answers()
    assert outcome.status == "invalid" and "sentences.txt, line 3" in outcome.reason


@pytest.mark.parametrize("runtime", ["int8", pytest.param("onnx-int8", marks=pytest.mark.slow)])
def test_int8_keeps_an_encoders_answers(answers, project, runtime):
    repository(project.folder / "model", files=MEAN)
    outcome, _ = answers(f"runtime: {runtime}")
    assert 0.99 < outcome.metrics["agreement"] < 1 - 1e-7 and outcome.metrics["reached_target"] == 1


def test_onnx_takes_several_tensors_of_any_length_and_quantises_tokens_dynamically(trial):
    more = "runtime: onnx-int8\nbatch_size: 2"
    outcome = trial("planted_text.py:Bag", more, dataset="planted_text.py:tokenised", min_seconds=0)
    assert outcome.status == "ok" and 0.99 < outcome.metrics["agreement"] < 1 - 1e-7, outcome.reason
    assert "calibration items" not in outcome.observed and "new inputs" in outcome.checks


@pytest.mark.parametrize(("form", "accuracy"), [("flat", 0.8), ("nested", 0.8), ("dict", 0.8), ("bare", None)])
def test_ones_own_model_takes_several_tensors(trial, form, accuracy):
    dataset = f"{{name: planted_text.py:pairs, samples: 10, form: {form}}}"
    metrics = trial("planted_text.py:Difference", "batch_size: 4", dataset=dataset, min_seconds=0).metrics
    assert (metrics.get("accuracy"), metrics.get("agreement")) == (accuracy, None if accuracy else 1)


def test_ones_own_texts_need_a_tokenizer(trial):
    texts = {"dataset": "planted_text.py:sentences", "min_seconds": 0}
    assert trial("planted_text.py:bag_with_tokenizer", **texts).metrics["padding_share"] == 0
    assert "needs a tokenizer" in trial("planted_text.py:Bag", **texts).reason


def test_the_spec_may_ask_for_another_agreement(trial):
    more = "runtime: {name: planted_runtimes.py:turned, cosine: 0.95, tolerance: 0.5}\nquality: 0.9"
    metrics = trial("planted_text.py:Bag", more, dataset="planted_text.py:tokenised", min_seconds=0).metrics
    assert (metrics["agreement"], metrics["reached_target"]) == (pytest.approx(0.95), 1)


@pytest.mark.parametrize(
    "dataset", [TEXT, pytest.param("{name: planted_text.py:tokenised, samples: 6}", marks=pytest.mark.slow)]
)
def test_a_runtime_that_disagrees_is_named_with_its_figure_and_gets_no_verdict(project, dataset):
    project.write("sentences.txt", "\n".join(SENTENCES))
    model = "bag_with_tokenizer" if dataset == TEXT else "Bag"
    project.write(
        "spec.yaml",
        f"kind: inference\nsource: {SUPPORT}\ndataset: {dataset}\nmodel: planted_text.py:{model}\nmin_seconds: 0\n"
        "matrix: {runtime: [eager, {name: planted_runtimes.py:turned, cosine: 0.97, tolerance: 0.5}]}\n"
        "compare: {axis: runtime}\nrepeats: 1\nthreads: 1",
    )
    output = " ".join(project.run_warm().split())
    found = sorted((round(float(row["agreement"]), 4), row["reached_target"]) for row in project.table("trials"))
    assert found == [(0.97, "0"), (1, "1")] and "its agreement is 0.97" in output
    assert sorted(row["verdict"] for row in project.headline("latency_ms", "runtime").values()) == ["", "baseline"]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        (f"kind: inference\ndataset: {TEXT}\nmodel: convnet", "convnet takes no text"),
        (f"kind: inference\ndataset: {TEXT}\nmodel: m.py:m\ntraining: {{epochs: 1}}", "remove `training`"),
        (f"kind: inference\ndataset: {TEXT}\nmodel: m.py:m\nquality_metric: f1", "choose from agreement"),
        (f"kind: inference\ndataset: {TEXT}\nmodel: m.py:m\ndataset.pair_column: p", "put a tab"),
        (f"kind: loader\ndataset: {TEXT}", "`dataset.tokenizer` is missing"),
        ("kind: train\ndataset: digits\nmodel: convnet\nquality: 0.9\nquality_metric: agreement", "has no agreement"),
    ],
)
def test_a_mistake_is_named(project, spec, complaint):
    project.write("sentences.txt", "a")
    project.write("m.py", "")
    project.write("spec.yaml", spec)
    assert complaint in project.quick("check", "spec.yaml", status=2)


@pytest.mark.slow
def test_minilm_keeps_its_answers_in_onnx_int8_and_later_rounds_export_nothing(project):
    subjects = ["The train", "My neighbour's cat", "A long spell of rain", "The committee that met on Tuesday"]
    ends = ["was late.", "surprised nobody.", "is the reason why the garden looks as it does now.", "came back."]
    project.write("sentences.txt", "\n".join(f"{subject} {end}" for subject in subjects for end in ends))
    project.write(
        "spec.yaml",
        f"kind: inference\ndataset: {TEXT}\nbatch_size: 4\nmatrix: {{runtime: [eager, onnx-int8]}}\nrepeats: 2\n"
        "model: {name: huggingface, repository: sentence-transformers/all-MiniLM-L6-v2}\nmin_seconds: 0",
    )
    project.run()
    first, later = (row for row in project.table("trials") if row["runtime"] == "onnx-int8")
    assert 0.98 < float(first["agreement"]) < 1 and first["reached_target"] == "1"
    assert (later["agreement"], later["setup_seconds"]) == (first["agreement"], first["setup_seconds"])
