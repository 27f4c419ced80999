"""kind: function, against functions whose time and faults are known."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
from collections import OrderedDict
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import jsonschema
import msgspec
import numpy as np
import pandas as pd
import pytest
from compute_trial import accounted, measure
from project import SUPPORT

import benchlib
from benchlib.core.contracts import Invalid
from benchlib.core.fingerprints import Fingerprint, difference
from benchlib.core.tasks import TIMED
from benchlib.kinds.function.checks import verify_done
from benchlib.kinds.function.fingerprinting import fingerprint
from benchlib.spec.schema import spec_schema

PLANTED = "planted_functions.py"


def trial(function, make_inputs="numbers", **settings):
    named = {"function": f"{PLANTED}:{function}", "make_inputs": make_inputs and f"{PLANTED}:{make_inputs}"}
    return measure("function", **named, **{"min_seconds": 0.02} | settings)


def test_a_call_s_time_is_the_function_s_own_and_no_heavy_library_is_imported(tmp_path):
    outcome = trial("accounted", "keywords", size=5, function__file=str(tmp_path / "account"), min_seconds=0.1)
    assert outcome.status == "ok", outcome.reason
    means = accounted(tmp_path / "account", outcome.metrics["calls"])
    assert 0.005 <= min(means) <= outcome.metrics["seconds_per_call"]
    ((start, end),) = outcome.series[TIMED]
    assert outcome.metrics["seconds_per_call"] * outcome.metrics["calls"] <= end - start
    assert outcome.checks == ["work done", "inputs unchanged", "new inputs"]


@pytest.mark.parametrize(
    ("function", "make_inputs", "fault", "fix"),
    [
        ("generator", "numbers", "returns a generator", "list(…)"),
        ("lazy_within", "numbers", "returns a map", "list(…)"),
        ("coroutine_within", "numbers", "returns a coroutine", "awaits it"),
        ("in_a_thread", "numbers", "returns a Thread", "waits for it"),
        ("query", "numbers", "returns a Query", ".collect()"),
        ("slow_words", "text", "remembers its inputs", "without its cache"),
        ("honest", "stream", "the first call would use up", "give a list"),
        ("cached", "fixed", "remembers its results", "__wrapped__"),
        ("behind_a_cache", "fixed", "once `cached` is emptied", "without its cache"),
        ("memoised", "numbers", "remembers its inputs", "without its cache"),
    ],
)
def test_work_that_is_not_done_in_every_call_is_invalid(function, make_inputs, fault, fix):
    outcome = trial(function, make_inputs)
    assert outcome.status == "invalid" and fault in outcome.reason and fix in outcome.reason


def test_data_that_a_function_keeps_and_changes_is_noted():
    outcome = trial("sorts_its_own", None)
    assert outcome.status == "ok" and any("changes `HELD`, which it keeps between" in text for text in outcome.caveats)
    assert "new inputs" in outcome.unchecked


@pytest.mark.parametrize(
    ("function", "make_inputs"), [("degrees", "graph"), ("leaves", "neighbours"), ("words", "text")]
)
def test_inputs_that_fill_their_own_caches_when_read_are_unchanged(function, make_inputs):
    outcome = trial(function, make_inputs)
    assert outcome.status == "ok" and "inputs unchanged" in outcome.checks, outcome.reason


@pytest.mark.parametrize(
    ("function", "make_inputs"), [("weighs", "graph"), ("titles", "text"), ("counts_reads", "text")]
)
def test_inputs_that_change_in_any_other_way_are_made_anew(function, make_inputs):
    outcome = trial(function, make_inputs)
    assert outcome.status == "ok" and "fresh inputs" in outcome.checks, outcome.reason


def test_the_queries_of_libraries_are_refused_and_their_results_are_not():
    import pyarrow.dataset
    import sqlalchemy.orm

    table, session = pyarrow.table({"a": [1]}), sqlalchemy.orm.Session(sqlalchemy.create_engine("sqlite://"))
    with closing(sqlite3.connect(":memory:")) as database:
        scanner, rows = pyarrow.dataset.dataset(table).scanner(), session.query(sqlalchemy.literal(1))
        for query in (scanner, rows, database.execute("select 1")):
            with pytest.raises(Invalid, match="whose work has not run"):
                verify_done({"rows": query})
    verify_done([scanner.to_table(), rows.all(), table.to_pandas(), WIDE, pd.DataFrame({"collect": [1]})])


def test_a_cache_that_each_call_empties_is_no_remembering():
    outcome = trial("with_a_fresh_cache", "fixed")
    assert outcome.status == "ok" and not any("remember" in each for each in outcome.caveats)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"function": "honest", "min_second": 1}, "did you mean min_seconds?"),
        ({"function": "honest", "make_inputs": None}, "missing a required argument: 'values'; let `make_inputs`"),
        ({"function": "RIVALS"}, "set `variant` to one of honest, rounded"),
        ({"function": "HELD"}, "is a list; let `function` name a function"),
    ],
)
def test_a_mistake_that_only_the_code_shows_names_its_fix(settings, message):
    outcome = trial(**settings)
    assert outcome.status == "error" and message in outcome.reason


@dataclass
class Point:
    x: float
    name: str


class Plain:
    def __init__(self, content):
        self.content = content


def _with(array, place, value):
    changed = array.copy()
    changed.flat[place] = value
    return changed


WIDE = np.random.default_rng(0).normal(size=(300, 300))
LOOP = [1]
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (0.1 + 0.2, 0.3),
        (6, 6.000000000001),
        (Decimal("0.5"), 0.5),
        (2**70, 2**70),
        ([1.0, 1e-17], [1.0, 0.0]),
        ({"a": 1, 2: [3.0]}, {2.0: (3,), "a": True}),
        ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]], np.int8)),
        (list(WIDE), np.asfortranarray(WIDE)),
        (WIDE @ WIDE, WIDE.astype("float32") @ WIDE.astype("float32")),
        ([float("nan"), 1j], [np.nan, np.complex64(1j)]),
        (Point(0.1 + 0.2, "a"), Point(0.3, "a")),
        (pd.DataFrame({"a": [0.1 + 0.2], "b": ["x"]}), pd.DataFrame({"a": [0.3], "b": ["x"]})),
        ([], np.zeros(0)),
        (LOOP, LOOP),
        (OrderedDict(a=1, b=2), {"b": 2, "a": 1}),
        (Decimal(1) / 3 * 3, Decimal("1.00")),
        (Decimal(1) / 3, Fraction(1, 3)),
        (12345678901234, 12345678901234.002),
        ([(1.0 + i, 0.1 + 0.2 - 0.3) for i in range(99)], [(1 + i, 0) for i in range(99)]),
        (1e12 * WIDE.cumsum(0)[-1], 1e12 * WIDE[::-1].sum(0)),
        (np.fft.fft(1e9 * (WIDE[0] + np.roll(WIDE[0][::-1], 1))), 2e9 * np.fft.fft(WIDE[0]).real + 0j),
    ],
    ids=lambda value: type(value).__name__,
)
def test_equal_results_have_equal_fingerprints(one, other):
    assert difference(fingerprint(one), fingerprint(other)) is None
    assert not (fingerprint(one).unreadable or fingerprint(one).opaque)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1.0, 1.00001),
        (1e-30, 2e-30),
        ((2**70, 0.5), (2**70 + 1, 0.5)),
        (10**400, 10**400 + 1),
        ([1, 2], [2, 1]),
        ([1, 2], {1, 2}),
        ("1", 1),
        (b"a", "a"),
        (None, 0),
        ({"a": 1, "b": 2}, {"a": 2, "b": 1}),
        ([[1], [2, 3]], [[1, 2], [3]]),
        ([1e12, 1e12, 0.001], [1e12, 1e12, 1e6]),
        ((1e6 * WIDE.astype("float32"), 0.5), (1e6 * WIDE.astype("float32"), 0.6)),
        (WIDE, WIDE.T),
        (WIDE, WIDE.reshape(-1)),
        (WIDE, _with(WIDE, 54_321, np.nan)),
        (WIDE.astype("float32"), _with(WIDE, 54_321, WIDE.flat[54_321] + 0.05)),
        ({str(key): 1.0 for key in range(500)}, {str(key): 1.0 + (key == 77) for key in range(500)}),
        (pd.Series([1, 2], ["a", "b"]), pd.Series([1, 2], ["b", "a"])),
        (Plain([1]), Plain([2])),
        ([OrderedDict(a=1, b=2)], [OrderedDict(b=2, a=1)]),
        (Decimal("123456789.01"), Decimal("123456789.05")),
        ((Decimal("123456789.00"), 0.5), (Decimal("123456789.04"), 0.5)),
        ([0, Decimal("123456789.01")], [Decimal(0), Decimal("123456789.05")]),
        (Fraction(10**15, 3), Fraction(10**15 + 1, 3)),
        (12345678901234, 12345678901000.0),
        ([(2**60 + 1, 0.5)] * 99, np.array([(2**60 + 1, 0.5)] * 99)),
        ((1.7e12, 1.7e12, 0.5), (1.7e12, 1.7e12, 0.0)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_unequal_results_have_unequal_fingerprints(one, other):
    assert difference(fingerprint(one), fingerprint(other))


TABLES = {
    "tuples": lambda rows: rows,
    "columns": lambda rows: list(zip(*rows, strict=True)),
    "float32": lambda rows: np.array(rows, "float32"),
    "named": lambda rows: [(str(row), *numbers) for row, numbers in enumerate(rows)],
    "dicts": lambda rows: [dict(zip("abc", row, strict=True)) for row in rows],
    "by key": lambda rows: dict(enumerate(rows)),
    "wide": lambda rows: np.repeat(rows, [50, 50, 1], axis=1),
    "wide frame": lambda rows: pd.DataFrame(np.repeat(rows, [50, 50, 1], axis=1)),
}


@pytest.mark.parametrize("count", [9, 700])
@pytest.mark.parametrize("form", TABLES)
def test_timestamps_do_not_hide_an_error_in_the_field_beside_them(form, count):
    right, rounded, wrong = (
        fingerprint(TABLES[form]([(1.7e12 + i, 1.8e18 + i, value) for i in range(count)]))
        for value in (0.3, 0.1 + 0.2, 0.29)
    )
    assert difference(right, rounded) is None and "their numbers differ" in difference(right, wrong)


def test_a_tolerance_that_is_set_also_holds_for_decimals_and_for_a_float_against_a_whole_number():
    for pair in ((10**13 + 1, 1e13), (Decimal("123456789.01"), Decimal("123456789.05"))):
        assert difference(*map(fingerprint, pair), 1e-9) is None


def test_a_stored_fingerprint_without_fields_is_still_compared():
    stored = json.loads(json.dumps(fingerprint([(1.0, 0.5)]), default=vars))
    assert msgspec.convert(stored, Fingerprint) == fingerprint([(1.0, 0.5)])
    old = msgspec.convert({key: stored[key] for key in stored.keys() - {"fields", "orders", "decimals"}}, Fingerprint)
    assert difference(old, fingerprint([(1.0, 0.5)])) is None and difference(old, fingerprint([(1.0, 0.6)]))


@pytest.mark.parametrize("size", [60, 100_000])
def test_sparse_matrices_are_compared_by_their_values_alone(size):
    from scipy import sparse

    a, b = (sparse.random_array((size, size), density=3 / size, rng=seed, format="csr") for seed in (1, 2))
    product = a @ b
    stored_zero = sparse.coo_array(([0.0], ([5], [7])), product.shape)
    cancelled = product + 0.1 * a - a / 10
    for same in ((b.T.tocsr() @ a.T.tocsr()).T, product.tocoo(), product + stored_zero, cancelled):
        assert difference(fingerprint(product), fingerprint(same)) is None
    wrong = product.copy()
    wrong.data[9] *= 1.001
    assert difference(fingerprint(product), fingerprint(wrong))
    assert difference(fingerprint(product), fingerprint(product.T))


class Named(Plain):
    def __init__(self, content, label="", hits=0):
        self._content, self.label, self._hits = content, label, hits

    def __eq__(self, other):
        return isinstance(other, Named) and self._content == other._content


def test_what_an_object_keeps_beside_its_value_is_not_compared():
    import networkx
    import pyarrow

    read, unread = networkx.path_graph(3), networkx.Graph([(2, 1), (1, 0)])
    read.__networkx_cache__["degrees"] = dict(read.degree)
    chunked = pyarrow.table({"a": pyarrow.chunked_array([[1], [2]]), "b": ["x", "y"]})
    for pair in ((read, unread), (Named(1), Named(1, hits=5)), (chunked, chunked.to_pandas())):
        assert difference(*map(fingerprint, pair)) is None
    renamed = chunked.rename_columns(["b", "a"])
    for pair in ((read, networkx.cycle_graph(3)), (Named(1), Named(2)), (Named(1), Named(1, "a")), (chunked, renamed)):
        assert difference(*map(fingerprint, pair))


def test_a_tensor_s_tolerance_follows_its_type():
    import torch

    exact = torch.tensor(WIDE)
    assert difference(fingerprint(exact.bfloat16().requires_grad_()), fingerprint(WIDE)) is None
    assert difference(fingerprint(exact.float() * 1.01), fingerprint(WIDE))
    assert difference(fingerprint(exact.bfloat16() * 1.2), fingerprint(WIDE))


def test_what_cannot_be_read_says_so():
    assert fingerprint([1, threading.Lock(), lambda: 1]).unreadable == ["function", "lock"]
    assert fingerprint(Plain(1)).opaque == ["Plain"]


def test_a_fingerprint_is_the_same_under_any_hash_seed_and_holds_no_text():
    code = (
        "from benchlib.kinds.function.fingerprinting import fingerprint\n"
        "words = {'private', 'b', 'c', 'd', 'e', 'f'}\n"
        "print(fingerprint([words, dict.fromkeys(words, 0.5), {frozenset(words), (1, 'x')}]), list(words), sep='\\n')"
    )
    runs = [
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in "12"
    ]
    (one, one_order), (other, other_order) = (each.splitlines() for each in runs)
    assert one == other and one_order != other_order and "private" not in one


def write_spec(project, lines):
    project.write("f.py", (SUPPORT / PLANTED).read_text())
    project.write("spec.yaml", f"kind: function\nmin_seconds: 0\n{lines}")


def rivals(project, *variants, more="compare: {axis: variant}\nrepeats: 1", make_inputs="numbers"):
    matrix = f"matrix: {{variant: [{', '.join(variants)}]}}"
    write_spec(project, f"function: f.py:RIVALS\nmake_inputs: f.py:{make_inputs}\n{matrix}\n{more}")


def test_a_rival_with_another_result_is_invalid_in_the_answer_and_fails_a_gate(project):
    wrong = ["unsorted", "nearly", "first answer", "once wrong"]
    # Turns that are given up would measure the first round again, and "once wrong" would then be right.
    rivals(project, "honest", "rounded", *wrong, more="compare: {axis: variant}\nrepeats: 3\nturns: false")
    printed = project.run_warm(status=1)
    statuses = {(row["variant"], row["status"]) for row in project.table("trials")}
    assert statuses == {("honest", "ok"), ("rounded", "ok"), *((name, "invalid") for name in wrong)}
    rows = project.headline("seconds_per_call", "variant")
    assert [name for name, row in rows.items() if row["verdict"]] == ["honest", "rounded"]
    assert "That leaves out 4 without full, valid results" in printed and "set `equal_results: false`" in printed
    answer = benchlib.load(project.folder / "spec.yaml").results(project.folder).answer
    assert "it returns another result than its baseline: their numbers differ by" in answer

    gate = ["spec.yaml", "--set", "compare.fail_if=slower", "--set", "compare.tolerance=0.99"]
    printed = project.run_warm(*gate, "--set", "result_tolerance=0.01", status=1)
    assert "nothing to run" in printed and project.answer()["gate"] == "tripped"
    assert {"variant": "unsorted"} in [failure["settings"] for failure in project.answer()["failures"]]
    assert project.headline("seconds_per_call", "variant")["nearly"]["ratio"]


def test_a_function_that_slows_as_it_runs_gets_no_interval_and_does_not_win(project):
    rivals(project, "sleeps", "grows", more="compare: {axis: variant}\nrepeats: 3")
    printed = project.run_warm("spec.yaml", "--set", "min_seconds=0.05")
    assert "Nothing can be recommended" in printed and "never settles" in printed
    rows = project.headline("seconds_per_call", "variant")
    assert rows["sleeps"]["low"] and not (rows["grows"]["low"] or rows["grows"]["ratio_low"])
    assert rows["grows"]["verdict"] == "inconclusive"


def test_the_check_can_be_turned_off_and_the_report_says_so(project):
    rivals(project, "honest", "unsorted", more="compare: {axis: variant}\nrepeats: 1\nequal_results: false")
    project.run_warm()
    assert "the spec sets <code>equal_results: false</code>" in project.report.read_text()


@pytest.mark.parametrize(
    ("variants", "options", "note"),
    [
        (["none", "none too"], {}, "not checked for equal results, since both return None"),
        (["lock", "lock too"], {}, "since a lock cannot be compared"),
        (["clock", "honest"], {}, "since the baseline returns something else in each call"),
        (["honest", "unsorted"], {"make_inputs": "unseeded"}, "since the inputs differ from one process to the next"),
        (["honest", "unsorted"], {"more": "repeats: 1"}, "returns another result than variant=honest"),
    ],
)
def test_results_that_cannot_be_held_equal_get_a_note(project, variants, options, note):
    rivals(project, *variants, **options)
    assert note in project.run_warm()
    if "since" in note:
        answer = benchlib.load(project.folder / "spec.yaml").results(project.folder).answer
        first_sentence = answer.splitlines()[0].partition(". ")[0]
        assert "could not be checked" in first_sentence


def test_sizes_are_neither_held_equal_nor_recommended_and_times_get_a_readable_unit(project):
    write_spec(project, "function: f.py:honest\nmake_inputs: f.py:numbers\nrepeats: 3\n")
    lines = (project.folder / "spec.yaml").read_text() + "matrix: {size: [300, 30000]}\ncompare: {axis: size}"
    project.write("spec.yaml", lines)
    printed = project.run_warm()
    assert "Use " not in printed and "equal results" not in printed
    results = benchlib.load(project.folder / "spec.yaml").results(project.folder)
    seconds = float(project.headline("seconds_per_call", "size")["300"]["value"])
    unit, size = ("µs", 1e-6) if seconds < 1e-3 else ("ms", 1e-3)
    assert f" {unit} a call" in printed and f">{unit} a call</th>" in project.report.read_text()
    assert project.answer()["values"][0]["value"] == pytest.approx(seconds)
    drawn = [row["value"] for rows in results.charts["values"].to_dict()["datasets"].values() for row in rows]
    assert pytest.approx(seconds / size) in drawn
    assert "`size` changes how much work" in project.quick(
        "check",
        str(project.write("tuned.yaml", lines.replace("compare: {axis: size}", "tune: {axes: [size]}"))),
        status=2,
    )


def test_two_folders_are_held_to_equal_results(project):
    write_spec(project, "function: f.py:honest\nmake_inputs: f.py:numbers\nrepeats: 3")
    project.run_warm("spec.yaml", "-d", "old")
    project.edit("f.py", "def honest(values):\n    return sorted(values)", "def honest(values):\n    return values[:]")
    project.run_warm("spec.yaml", "-d", "new")
    printed = project.quick("compare", "old", "new", "--fail-if", "slower", "--json", status=1)
    assert "it returns another result than the old one" in printed


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("function: honest", "unknown function `honest`; write it as file.py:name"),
        ("function: gone.py:honest", "there is no file"),
        ("function: f.py:honest\nsize: 3", "unknown setting `size`; add `make_inputs` to receive it"),
        ("function: f.py:honest\nargs: [3]", "did you mean make_inputs?"),
        ("make_inputs: f.py:numbers", "`function` is missing"),
    ],
)
def test_a_faulty_spec_is_refused_with_the_fix(project, lines, message):
    write_spec(project, lines)
    assert message in project.quick("check", "spec.yaml", status=2)


def test_the_schema_takes_invented_settings_and_options():
    spec = {"kind": "function", "make_inputs": {"name": "f.py:g", "sizes": [1]}, "order": "C"}
    validator = jsonschema.Draft202012Validator(spec_schema())
    assert validator.is_valid(spec | {"matrix": {"function": ["f.py:f", {"name": "f.py:f", "level": 2}], "n": [1]}})
    assert not validator.is_valid(spec | {"function": "f"})
