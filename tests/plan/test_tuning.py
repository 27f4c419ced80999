"""Searches whose best cell is planted."""

import pytest
from project import browse

from benchmarks.tuning import tune_planted

RATE = """
    # The best lies at a=4, b=8 on the first data, and at a=8, b=8 on the second. `fast` is twice as quick.
    [ "$1$2" != 1632 ] || { echo "too large" >&2; exit 1; }
    echo >> "calls-$1-$2-$3-$4"
    awk -v a=$1 -v b=$2 -v data=$3 -v tool=$4 -v luck=$(wc -l < "calls-$1-$2-$3-$4") 'BEGIN {
      top = data == "second" ? 8 : 4
      rate = (tool == "fast" ? 200 : 100) / (1 + log(a / top) ^ 2 + log(b / 8) ^ 2 / 4)
      printf "{\\"rate\\": %f}\\n", rate * (1 + luck % 7 / 5000) }'
"""
SPEC = """
    kind: command
    command: [sh, rate.sh, "{a}", "{b}", "{data}", "{tool}"]
    metric: {name: rate, better: higher}
    repeats: 3
"""


def write(project, rest):
    project.write("rate.sh", RATE)
    project.write("spec.yaml", SPEC + rest)


@pytest.fixture(scope="module")
def tuned(shared_project):
    write(
        shared_project,
        """
    tool: plain
    matrix: {data: [first, second], a: [1, 2, 4, 8, 16], b: [2, 4, 8, 16]}
    tune: {axes: [a, b], carry: data, budget: 45}
    """,
    )
    shared_project.output = shared_project.run()
    return shared_project


def test_the_search_finds_the_planted_best_within_its_budget(tuned):
    rows = [row for row in tuned.table("summary") if row["metric"] == "rate"]
    assert {(row["data"], row["tuning"]): (row["a"], row["b"]) for row in rows} == {
        ("first", "default"): ("1", "2"),
        ("first", "tuned"): ("4", "8"),
        ("second", "default"): ("1", "2"),
        ("second", "tuned"): ("8", "8"),
        ("second", "carried"): ("4", "8"),
    }
    assert len(tuned.records()) == len(tuned.table("search")) + len(tuned.table("trials")) <= 45
    assert "With data=first, use a=4, b=8" in tuned.output


def test_gains_come_from_fresh_rounds(tuned):
    searched = {row["trial"] for row in tuned.table("search")}
    assert not searched & {row["trial"] for row in tuned.table("trials")}
    started = {record["trial"]: record["started"] for record in tuned.records().values()}
    assert max(map(started.get, searched)) < min(started[row["trial"]] for row in tuned.table("trials"))
    gains = {(row["data"], row["tuning"], row["against"]): row for row in tuned.table("tuning")}
    assert float(gains["first", "tuned", "default"]["ratio"]) == pytest.approx(3.402, rel=0.003)
    assert float(gains["second", "carried", "tuned"]["ratio"]) == pytest.approx(1 / 1.4805, rel=0.003)
    assert gains["second", "carried", "tuned"]["verdict"] == "slower" and "tuned on data=first" in tuned.output


def test_the_page_shows_the_search(tuned):
    with browse(tuned.report) as page:
        assert page.locator(".advice").first.inner_text().startswith("With data=first, use a=4, b=8")
        search = page.locator("figure", has_text="one trial of the search")
        assert search.locator("[aria-roledescription=point]").count() == len(tuned.table("search"))
        assert page.complaints == []


def test_a_search_is_cached(tuned):
    assert tuned.plan()["to_run"] == 0
    before = tuned.records()
    tuned.snakemake("--cores", "1", "--config", "specs=spec.yaml")
    assert tuned.records() == before


def test_rivals_are_compared_at_their_defaults_and_at_their_best(project):
    write(
        project,
        """
    data: first
    b: 32
    matrix: {tool: [plain, fast], a: [2, 4, 16]}
    tune: {axes: [a]}
    compare: {axis: tool}
    """,
    )
    output = project.run_warm(status=1)
    rows = {row["tuning"]: row for row in project.table("summary") if (row["metric"], row["tool"]) == ("rate", "fast")}
    assert {part: (row["a"], row["verdict"]) for part, row in rows.items()} == {
        "default": ("2", "faster"),
        "tuned": ("4", "faster"),
    }
    assert "Use tool=fast, a=4" in output
    assert "too large" in output  # a cell that fails is reported, and cannot win
    project.quick("clean", "--trials", "spec.yaml")
    assert not project.records()


@pytest.mark.parametrize(
    ("tune", "complaint"),
    [
        ("{axes: [aa]}", "`aa` in tune.axes is not an axis of the matrix"),
        ("{axes: [a], default: {a: 3}}", "the default `3` is not a value of a"),
        ("{axes: [a], budget: 4}", "make it 8 or more"),
        ("{axes: [a], carry: a}", "has another part to play"),
        ("{budget: 20}", "axes"),
    ],
)
def test_a_mistake_in_tune_is_named(project, tune, complaint):
    project.write(
        "spec.yaml", f"kind: command\ncommand: [echo, '{{a}}']\nmatrix: {{a: [1, 2]}}\nrepeats: 3\ntune: {tune}"
    )
    output = project.quick("check", "spec.yaml", status=2)
    assert output.startswith("spec.yaml:5: ") and complaint in output


@pytest.mark.parametrize(
    ("axis", "complaint"),
    [("batch_size", "changes how much work is timed"), ("threads", "add default: {threads: 1} to tune")],
)
def test_a_gain_that_would_mislead_is_refused(project, axis, complaint):
    project.write("spec.yaml", f"kind: step\nmodel: fcn-r\nmatrix: {{{axis}: [1, 2]}}\ntune: {{axes: [{axis}]}}")
    assert complaint in project.quick("check", "spec.yaml", status=2)


@pytest.mark.parametrize("surface", ["bowl", "loader-like"])
def test_searches_end_near_the_best_and_report_an_unbiased_gain(surface):
    outcome = tune_planted(surface, 0.03, 40)
    assert outcome.near_best >= 0.9
    assert outcome.share_of_grid <= 0.25
    assert outcome.bias.value == pytest.approx(1, abs=0.01)
