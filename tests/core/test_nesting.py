"""Whatever JSON or YAML a user gives, deep nesting is refused with its place and without a traceback."""

import json

import pytest

import benchlib
from benchlib.core.contracts import Failure, Invalid
from benchlib.core.settings import DEEPEST, TOO_DEEP, load_json
from benchlib.ml import catalog
from benchlib.ml.contracts.columns import _nested
from benchlib.ml.datasets.text import documents
from benchlib.ml.models.huggingface import written_config

# Python's parsers cope with the first, and only what comes after them overflows.
DEPTHS = pytest.mark.parametrize("depth", [300, 10_000])
SERVE = "kind: serve\nurl: http://127.0.0.1:1\nmodel: m\nprompts: deep.jsonl"


def nested(depth):
    return "[" * depth + "]" * depth


def test_the_limit_is_exact_and_brackets_in_text_do_not_count():
    assert load_json(nested(DEEPEST)) == json.loads(nested(DEEPEST))
    assert load_json(json.dumps(["[" * 1000]).encode("utf-16")) == ["[" * 1000]
    with pytest.raises(json.JSONDecodeError, match=f"{TOO_DEEP}: line 2 column {DEEPEST}"):
        load_json(f'["\\"[[[",\n{nested(DEEPEST)}]')


@DEPTHS
@pytest.mark.parametrize(
    ("spec", "place"),
    [
        (SERVE, "deep.jsonl:2"),
        ("kind: step\nsequence_length: 8\nmodel: {name: huggingface, config: deep.json}", "deep.json"),
        ("kind: loader\ndataset: {name: mds, path: .}", "index.json"),
        ("kind: command\ncommand: [sleep, DEEP]", "spec.yaml:2"),
    ],
    ids=["prompts", "config", "index", "spec"],
)
def test_check_names_the_file(project, depth, spec, place):
    project.write("deep.jsonl", f'{{"prompt": "a"}}\n{{"prompt": {nested(depth)}}}')
    for name in ("deep.json", "index.json"):
        project.write(name, nested(depth))
    project.write("spec.yaml", spec.replace("DEEP", nested(depth)))
    output = project.quick("check", "spec.yaml", status=2)
    assert place in output and TOO_DEEP in output


@DEPTHS
def test_assignments_imports_and_mappings_are_refused(project, depth):
    project.write("spec.yaml", "kind: command\ncommand: [sleep, 0]")
    assert TOO_DEEP in project.quick("check", "spec.yaml", "--set", f"env={nested(depth)}", status=2)
    project.write("entries/CIFAR10/train/deep.json", nested(depth))
    assert f"deep.json:1: this is not JSON: {TOO_DEEP}" in project.quick("import", "dawnbench", "entries", status=2)
    value = []
    for _ in range(depth):
        value = [value]
    with pytest.raises(benchlib.Error, match=TOO_DEEP):
        benchlib.load({"kind": "command", "command": value})


@DEPTHS
def test_datasets_name_the_file(project, depth):
    file = project.write("annotations/instances_train2017.json", nested(depth))
    project.image("train2017/0.jpg", 0)
    readings = [
        lambda: list(documents(file, "text", "line")),
        lambda: catalog.dataset("squad").open({"path": str(file), "split": "train"}, project.folder),
        lambda: catalog.dataset("coco").open({"path": ".", "split": "train"}, project.folder),
        lambda: written_config(str(file), project.folder),
    ]
    for read in readings:
        with pytest.raises((Failure, Invalid), match=f"{file.name}.*{TOO_DEEP}"):
            read()
    with pytest.raises(ValueError, match=TOO_DEEP):  # which leaves a shard's row out as unreadable
        _nested({"json": nested(depth)}, "json.label")
