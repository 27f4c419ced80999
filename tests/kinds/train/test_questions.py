"""Question answering, held to torchmetrics' SQuAD scores."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from project import SUPPORT
from torchmetrics.functional.text import squad

from benchlib.core.tasks import Task
from benchlib.ml.learning.training import _items
from benchlib.ml.modalities.questions.answering import score_answers

XQUAD = Path(os.environ.get("XQUAD", "xquad.en.json")).resolve()
TEXTS = st.lists(st.sampled_from(["The", "a", "an", "cat", "Cat's", "U.S.", "é", "-", " ", "3,000", "the-end"]))


def independently(answers, accepted):
    """Question by question, because its running sums are float32."""
    scores = [
        squad({"id": "", "prediction_text": answer}, {"id": "", "answers": {"text": texts, "answer_start": []}})
        for answer, texts in zip(answers, accepted, strict=True)
    ]
    return {name: sum(float(each[name]) for each in scores) / len(scores) / 100 for name in ("f1", "exact_match")}


@given(TEXTS.map(" ".join), st.lists(TEXTS.map(" ".join), min_size=1, max_size=3))
def test_the_scores_are_those_of_torchmetrics(answer, accepted):
    expected = independently([answer], [accepted])
    if independently([answer], [[""]])["exact_match"]:  # there torchmetrics follows SQuAD 2.0
        expected["f1"] = 0
    assert score_answers([answer], [accepted]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("answer", "truth"), [("", ""), ("The", "a"), (".", "an")])
def test_two_empty_answers_match_but_share_no_word(answer, truth):
    assert score_answers([answer], [[truth]]) == {"f1": 0, "exact_match": 1}


@pytest.mark.parametrize(("paragraphs", "held_out"), [(20, 28), (2, 7)])
def test_a_single_file_is_held_out_by_whole_paragraphs(project, paragraphs, held_out):
    """Each paragraph stands twice in the file, as it does in files that have one entry for each question."""
    asked = {"question": "Where is it", "answers": [{"text": "It", "answer_start": 0}]}
    entries = [
        {"context": f"It is in room {room}.", "qas": [asked | {"id": f"{room}-{each}"} for each in part]}
        for part in (range(3), range(3, 7))
        for room in range(paragraphs)
    ]
    project.write("questions.json", json.dumps({"data": [{"paragraphs": entries}]}))
    settings = {"dataset": "squad", "dataset.path": "questions.json", "dataset.split": "train", "dataset.limit": None}
    trained, judged = (
        _items(Task("train", settings | {"holdout": 0.2, "is_held_out": side}, str(project.folder)))
        for side in (False, True)
    )
    assert (len(trained), len(judged)) == (7 * paragraphs - held_out, held_out)
    assert not {each["context"] for each in trained} & {each["context"] for each in judged}


@pytest.mark.slow
def test_a_model_learns_to_answer_from_paragraphs_longer_than_its_window(project):
    paragraphs = []
    for before in range(60):
        lead, answer = "Nothing here. " * (before % 30) + "It is by the ", ["red door", "blue window"][before // 30]
        question = {"id": before, "question": "Where is it", "answers": [{"text": answer, "answer_start": len(lead)}]}
        paragraphs.append({"context": f"{lead}{answer}. Nothing here.", "qas": [question]})
    project.write("questions.json", json.dumps({"data": [{"paragraphs": paragraphs}]}).encode("utf-8-sig"))
    project.write(
        "spec.yaml",
        f"kind: train\nsource: {SUPPORT}\ndataset: {{name: squad, path: questions.json}}\nrepeats: 1\n"
        "model: planted.py:reader\noptimizer: adam\nlr: 0.01\nbatch_size: 8\nepochs: 40\n"
        "quality: 100%\nquality_metric: exact_match",
    )
    project.run()
    (record,) = project.records().values()
    assert (record["metrics"]["f1"], record["metrics"]["held_out_samples"]) == (1, 12)
    assert record["series"]["training_samples"] > 48  # windows
    assert all(text == ["red door", "blue window"][int(key) // 30] for key, text in record["series"]["answers"].items())


@pytest.mark.slow
@pytest.mark.skipif(not XQUAD.exists(), reason="set XQUAD to the path of xquad.en.json")
def test_pretrained_distilbert_on_real_questions(project):
    project.write(
        "spec.yaml",
        f"kind: inference\ndataset: {{name: squad, path: {XQUAD}}}\nquality: 0.75\nrepeats: 1\n"
        "model: {name: huggingface, repository: distilbert/distilbert-base-cased-distilled-squad}",
    )
    project.run()
    (record,) = project.records().values()
    questions = [q for each in json.loads(XQUAD.read_bytes())["data"] for p in each["paragraphs"] for q in p["qas"]]
    answers = [record["series"]["answers"][question["id"]] for question in questions]
    expected = independently(answers, [[answer["text"] for answer in each["answers"]] for each in questions])
    assert len(answers) == 1190 and record["metrics"]["reached_target"] == 1
    assert {name: record["metrics"][name] for name in expected} == pytest.approx(expected, abs=1e-6)
