"""Specs as people write them: what they mean, and what `check` says when they are wrong."""

import codecs
import json
import re
import textwrap

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from project import CHECKOUT, Project

from benchlib.cli.main import main

LOADER = """\
kind: loader
dataset: {name: random, samples: 5000, size: 224}
matrix:
  loader: [pytorch, webdataset]
  workers: [0, 1, 2]
  batch_size: [16, 64]
exclude: [{loader: webdataset, workers: 0}]
repeats: 5
compare: {axis: loader, baseline: pytorch, tolerance: 0.02}
"""
DIGITS = "kind: loader\ndataset: digits\n"
ECHO = 'kind: command\ncommand: [echo, "{x}"]\n'


def cells(project, text, *arguments):
    project.write("spec.yaml", text)
    plan = json.loads(project.quick("plan", "spec.yaml", "--json", *arguments))
    return [entry["settings"] for entry in plan["specs"]["spec"]]


def complaints(project, text, *arguments):
    project.write("spec.yaml", text)
    return project.quick("check", "spec.yaml", *arguments, status=2).splitlines()


def test_the_matrix_expands_without_its_excluded_cells(project):
    found = cells(project, LOADER)
    assert len(found) == 10
    assert {cell["workers"] for cell in found if cell["loader"] == "webdataset"} == {"1", "2"}


def test_include_only_appends(project):
    text = DIGITS + "matrix: {workers: [0, 1]}\nexclude: [{workers: 1}]\ninclude: [{workers: 4, batch_size: 8}]"
    assert cells(project, text) == [{"workers": "0", "batch_size": "64"}, {"workers": "4", "batch_size": "8"}]


def test_dotted_keys_reach_into_a_component(project):
    text = "kind: loader\ndataset: {name: random, size: 8}\nmatrix: {dataset.size: [16, 32]}\n"
    assert cells(project, text + "exclude: [{dataset: {size: 16}}]") == [{"dataset.size": "32"}]


def test_namesakes_are_told_apart_by_their_options(project):
    text = DIGITS + "matrix: {loader: [pytorch, webdataset, {name: webdataset, shuffle_buffer: 10}]}\n"
    found = cells(project, text + "compare: {axis: loader, baseline: webdataset}")
    assert [cell["loader"] for cell in found] == [
        "pytorch",
        "webdataset (shuffle_buffer=1000)",
        "webdataset (shuffle_buffer=10)",
    ]


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + LOADER.encode(),
        LOADER.replace("\n", "\r\n").encode(),
        LOADER.encode("utf-16"),
        ("# Loaders\n\n---\n" + LOADER.replace("\n", "  \n\n")).encode(),
        LOADER.replace("kind: loader", "Kind: Loader").replace("pytorch", "PyTorch").replace("size:", "Size:").encode(),
        LOADER.replace("5000", "5_000").replace("[16, 64]", '["16", 6.4e1]').replace("0.02", "2e-2").encode(),
        LOADER.replace(
            "{name: random, samples: 5000, size: 224}", "{<<: &base {name: random}, samples: 5000}"
        ).encode(),
    ],
)
def test_a_spec_means_the_same_however_it_was_saved(project, saved):
    project.write("spec.yaml", LOADER)
    clean = project.quick("plan", "spec.yaml", "--json")
    project.write("spec.yaml", saved)
    assert project.quick("plan", "spec.yaml", "--json") == clean


def test_scalars_keep_their_spelling(project):
    typed = ["1e-3", "2.10", "2.1", "on", "no", "010", "1:30", "2024-01-05", "null", "True"]
    assert [cell["x"] for cell in cells(project, ECHO + f"matrix: {{x: [{', '.join(typed)}]}}")] == typed


def test_exclude_prefers_the_exact_spelling(project):
    assert cells(project, ECHO + "matrix: {x: [2.1, 2.10]}\nexclude: [{x: 2.10}]") == [{"x": "2.1"}]
    assert cells(project, ECHO + "matrix: {x: [1e-3, 1]}\nexclude: [{x: 0.001}]") == [{"x": "1"}]


def test_set_overrides_settings_axes_and_structure(project):
    assert {cell["workers"] for cell in cells(project, LOADER, "--set", "workers=2")} == {"2"}
    assert {cell["batch_size"] for cell in cells(project, LOADER, "--set", "batch_size=[1,2]")} == {"1", "2"}
    assert "70 trials" in project.quick("check", "spec.yaml", "--set", "repeats=7", "--set", "dataset.size=8")
    assert complaints(project, LOADER, "--set", "wokers=2") == [
        "spec.yaml: --set wokers=2: unknown setting `wokers`; did you mean workers?"
    ]


def test_curly_quotes_that_would_reach_a_program_get_a_warning(project):
    project.write("spec.yaml", "kind: command\ncommand: [echo, “--fast”]  # “a comment”")
    assert "warning: `command` holds curly quotes" in project.quick("check", "spec.yaml")


def test_a_gate_starts_with_five_rounds(project):
    project.write("spec.yaml", ECHO + "matrix: {x: [a, b]}\ncompare: {axis: x, fail_if: slower}")
    assert "10 trials or more" in project.quick("check", "spec.yaml")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (DIGITS + "wokers: 2", 3, "did you mean workers"),
        (DIGITS + "matrix:\n  wokers: [2]", 4, "did you mean workers"),
        (ECHO + "x: 1\ntimout: 2", 4, "did you mean timeout"),
        ("kind: loadr", 1, "did you mean loader"),
        ("dataset: digits", 1, "no `kind`"),
        ("", 1, "no `kind`"),
        ("- a\n- b", 1, "no `kind`"),
        ("kind: loader", 1, "no dataset"),
        ("kind: command", 1, "`command` is missing"),
        (DIGITS + "loader: webdatset", 3, "did you mean webdataset"),
        (DIGITS + "loader: {name: pytorch, shuffle_buffer: 9}", 3, "pytorch has no option `shuffle_buffer`"),
        (DIGITS + "loader: missing.py:make", 3, "no file"),
        ("kind: loader\ndataset: {samples: 3}", 2, "give the dataset a `name`"),
        ("kind: loader\ndataset: imagefolder", 2, "`dataset.path` is missing"),
        ("kind: loader\ndataset:\n  name: imagefolder\n  path: nowhere", 4, "no folder"),
        ("kind: loader\ndataset: {name: imagefolder, path: .}", 2, "holds no images"),
        (DIGITS + "prefetch_factor: 4", 3, "did you mean loader.prefetch"),
        ("kind: loader\ndataset: .", 2, "{name: imagefolder, path: .}"),
        (DIGITS + "compare: workers", 3, "{axis: …}"),
        (DIGITS + "workers:\N{NO-BREAK SPACE}2\nepochs: 1", 3, "no-break spaces"),
        ("kind:\N{NO-BREAK SPACE}loader\N{NO-BREAK SPACE}", 1, "no-break spaces"),
        (DIGITS + "matrix:\n\N{NO-BREAK SPACE} workers: [1, 2]", 4, "no-break spaces"),
        (DIGITS + "matrix: {workers: [1,\N{NO-BREAK SPACE}2]}", 3, "no-break spaces"),
        ("kind: command\ncommand: [echo, “{x}”]\nx: 1", 2, "curly quotes"),
        (DIGITS + "cache: “cold”", 3, "curly quotes"),
        ("kind: command\ncommand: run --lr {lr}\nlr: 1", 2, '[run, --lr, "{lr}"]'),
        (DIGITS + 'data_dir: "data\\01"', 3, "single quotes"),
        (DIGITS + "limit: 10", 3, "did you mean dataset.limit"),
        (DIGITS + "workers: -1", 3, "at least 0"),
        (DIGITS + "workers: 1.5", 3, "whole number"),
        (DIGITS + "workers:", 3, "has no value"),
        (DIGITS + "workers: [0, 2]", 3, "under `matrix`"),
        (DIGITS + "timeout: 0,5", 3, "with a point"),
        (DIGITS + "timeout: .nan", 3, "must be a number"),
        (DIGITS + "cache: hot", 3, "choose from cold, warm"),
        (DIGITS + "repeats: 0", 3, "at least 1"),
        (DIGITS + "python: no/such/python", 3, "no interpreter"),
        (DIGITS + "source: nowhere", 3, "no folder"),
        (DIGITS + "inputs: [nothing.txt]", 3, "matches no file"),
        (DIGITS + "workers: 1\nworkers: 2", 4, "duplicate key"),
        (DIGITS + "workers: 1\nWorkers: 2", 4, "duplicate key"),
        (DIGITS + "workers: 1\nmatrix: {workers: [2]}", 4, "set twice"),
        (DIGITS + "matrix: {workers: []}", 3, "is empty"),
        (DIGITS + "matrix: {workers: 2}", 3, "write [2]"),
        (DIGITS + "matrix: {repeats: [2]}", 3, "top level"),
        (DIGITS + "matrix:\n  workers:\n  - 1\n  - 1.0", 6, "duplicate cell"),
        (DIGITS + "matrix: {workers: [1]}\ninclude: [{workers: 1}]", 4, "duplicate cell"),
        (DIGITS + "matrix: {workers: [1, 2]}\nexclude: [{workers: 3}]", 4, "matches no cell"),
        (DIGITS + "matrix: {workers: [1]}\nexclude: [{workers: 1}]", 4, "every cell"),
        (DIGITS + "matrix: {workers: [1, 2]}\ncompare: {axis: worker}", 4, "did you mean workers"),
        (DIGITS + "matrix: {workers: [1, 2]}\ncompare: {axis: workers, baseline: 0}", 4, "choose from 1, 2"),
        (DIGITS + "matrix: {workers: [1, 2]}\ncompare: {axis: workers, tolerance: 5}", 4, "0.02 is 2%"),
        (DIGITS + "matrix: {workers: [1, 2]}\ncompare: {axis: workers, fail_if: slow}", 4, "did you mean slower"),
        (DIGITS + "matrix: {workers: [1, 2]}\ncompare: {axis: workers, basline: 1}", 4, "did you mean baseline"),
        (DIGITS + "matrix:\n\tworkers: [1]", 4, "spaces, not tabs"),
        (DIGITS + "matrix: {workers: [1, 2}\nrepeats: 3", 3, "not valid YAML"),
        (DIGITS + "seed: !!python/object/apply:os.getpid []", 3, "means nothing in a spec"),
        ((DIGITS + "# café").encode("latin-1"), 3, "save the file as UTF-8"),
        (ECHO, 2, "{x} has no value"),
        (ECHO + "matrix: {x: [1], y: [1, 2]}", 3, "no placeholder uses it"),
        (ECHO + "x: 1\nmetric: {name: speed}", 4, "better"),
        ("kind: command\ncommand: [echo, {x}]\nx: 1", 2, 'needs quotes: "{x}"'),
        ("kind: command\ncommand: sleep 1", 2, "[sleep, 1]"),
        ("kind: command\ncommand: [sleep 1]", 2, "[sleep, 1]"),
        ("kind: command\ncommand: [wc, <, words.txt]", 2, "no shell"),
        ('kind: command\ncommand: [ls, "|", wc]', 2, "no shell"),
        ("kind: command\ncommand: [ls, |, wc]", 2, "no shell"),
        ('kind: command\ncommand: [ls, "2>&1"]', 2, "no shell"),
    ],
)
def test_a_mistake_gets_its_line_and_a_fix(project, text, line, words):
    found = complaints(project, text)
    assert any(each.startswith(f"spec.yaml:{line}: ") and words in each for each in found), found
    assert all(re.match(r"spec\.yaml:\d+: .+; .+", each) for each in found), found


@pytest.mark.parametrize(
    ("written", "advice", "mended"),
    [
        ("adamw, amsgrad: true", "of your own that takes it, as file.py:name or module:name", "torch.optim:AdamW"),
        ("adamw, momentum: 0.5", "as in {name: sgd, momentum: …}", "sgd"),
    ],
)
def test_the_advice_for_an_option_that_a_component_lacks_works(project, written, advice, mended):
    project.write("spec.yaml", f"kind: step\nmodel: paradnn-fc\noptimizer: {{name: {written}}}")
    assert advice in project.quick("check", "spec.yaml", status=2)
    project.edit("spec.yaml", "adamw", mended)
    project.quick("check", "spec.yaml")


def test_every_mistake_of_every_spec_is_reported_at_once(project):
    project.write("other.yaml", "kind: command\ncommand: []")
    text = DIGITS + "wokers: 2\nrepeats: many\nmatrix:\n  batch_size: [0, 4]\n  epochs: []\ncompare: {axis: size}"
    places = [each.split(": ")[0] for each in complaints(project, text, "other.yaml", "absent.yaml")]
    assert places == [*(f"spec.yaml:{line}" for line in (3, 4, 6, 7, 8)), "other.yaml:2", "absent.yaml"]


def test_check_warns_of_a_program_or_script_that_is_not_there(project):
    project.write("spec.yaml", "kind: command\nmatrix: {command: [[pyhton, a.py], [python, a.py]]}")
    output = project.quick("check", "spec.yaml")
    assert "no program `pyhton`" in output and "no script `a.py`" in output


def test_an_aliased_option_tells_values_of_its_axis_apart(project):
    text = "kind: loader\nmatrix: {dataset: [{name: digits, data_dir: a}, {name: digits, data_dir: b}]}"
    assert cells(project, text) == [{"dataset": "digits (data_dir=a)"}, {"dataset": "digits (data_dir=b)"}]
    assert "10 to run" in project.quick("plan", "spec.yaml")


def test_two_specs_cannot_share_a_name(project):
    project.write("other/spec.yaml", DIGITS)
    assert "same name" in complaints(project, DIGITS, "other/spec.yaml")[0]


def test_an_invalid_spec_runs_nothing(project):
    project.write("spec.yaml", DIGITS + "wokers: 2")
    assert "spec.yaml:3: unknown setting" in project.run(status=2)
    output = project.snakemake("--cores", "1", "--config", "specs=spec.yaml", status=2)
    assert "spec.yaml:3: unknown setting" in output and "Traceback" not in output
    assert not (project.folder / "results").exists()


ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (DIGITS + f"matrix: {{{', '.join(f'env.V{n}: [1, 2, 3]' for n in range(40))}}}", "limit is 100,000"),
        (DIGITS + f"matrix: {{batch_size: {list(range(1, 202))}, epochs: {list(range(1, 101))}}}", "100,500 trials"),
        (DIGITS + "repeats: 1e12", "limit is 100,000"),
        (DIGITS + ALIAS_BOMB, "aliases"),
        (DIGITS + "env: &self {again: *self}", "aliases"),
        (DIGITS + "env: " + "[" * 5000, "too large"),
        (DIGITS + "#" * 300_000, "256 KiB"),
    ],
    ids=["wide", "just-over", "repeats", "bomb", "cycle", "deep", "long"],
)
def test_input_past_a_limit_is_refused(project, text, words):
    assert words in complaints(project, text)[0]


KEYS = st.sampled_from(
    re.findall(
        r"\S+",
        "kind loader dataset dataset.size loader.x workers matrix exclude include compare axis baseline fail_if "
        "name path env env.A command metric better repeats inputs source python x",
    )
)
SCALARS = st.sampled_from([None, "", 0, 2, 0.5, True, "digits", "random", "workers", "x", "{x}", "a.py:f", "\0", "~"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3))


@given(st.sampled_from([DIGITS, ECHO + "x: 1"]), st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_document_gets_a_plan_or_a_message(tmp_path_factory, start, changes):
    path = Project(tmp_path_factory.mktemp("any")).write("spec.yaml", yaml.safe_dump(yaml.safe_load(start) | changes))
    assert main(["plan", str(path), "-d", str(path.parent)]) in (0, 2)


def documented_specs():
    texts = [path.read_text() for path in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/**/*.md")]]
    blocks = [block for text in texts for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)]
    return [textwrap.dedent(block) for block in blocks if "kind:" in block]


def test_the_published_schema_agrees_with_check(project):
    schema = json.loads(project.quick("schema"))
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    shipped = [path.read_text() for path in CHECKOUT.glob("specs/**/*.yaml")]
    for text in [LOADER, ECHO + "matrix: {x: [1, a]}", *shipped, *documented_specs()]:
        validator.validate(yaml.safe_load(text))
    for wrong in ["wokers: 2", "workers: -1", "loader: nope", "matrix: {workers: []}", "loader: {name: pytorch, x: 1}"]:
        assert not validator.is_valid(yaml.safe_load(DIGITS + wrong))
        assert complaints(project, DIGITS + wrong)


def test_the_shipped_specs_are_valid(project):
    output = project.quick("check", *(str(CHECKOUT / "specs" / folder) for folder in ("", "studies", "serving")))
    assert output.count(": ok") == len(list(CHECKOUT.glob("specs/**/*.yaml")))


def test_every_option_is_listed_and_documented(project):
    options = set(re.findall(r"^      (\w+)", project.quick("list"), re.MULTILINE))
    assert {"workers", "shuffle_buffer", "samples", "limit", "command"} <= options
    reference = "".join(page.read_text() for page in CHECKOUT.glob("docs/[gr]*/*.md"))
    assert [name for name in options if f"`{name}`" not in reference] == []
