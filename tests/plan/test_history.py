"""`history` and `bisect`. Each commit's program prints a known cost, and the statistics also meet drawn noise."""

import random

import pytest
from project import browse
from repository import PRINT_COST, Repository

from benchlib.core import step_detection
from benchlib.spec.commit_range import bisect_spec, history_spec

SPEC = """
    kind: command
    command: [sh, bench.sh]
    metric: {name: cost, better: lower}
    repeats: 3
    matrix: {revision: [origin/main, working-tree]}
    compare: {axis: revision, baseline: origin/main, fail_if: slower}
"""
BROKEN, CRASHING = "exit 0\nbuild fails", "exit 1"


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "project")


def plant(repository, costs, spec=SPEC):
    """A commit for each cost, or for each text of a script."""
    repository.write("spec.yaml", spec)
    scripts = (each if isinstance(each, str) else f"""echo '{{"cost": {each}}}'""" for each in costs)
    return [repository.commit(f"<b>No. {place}", {"bench.sh": script}) for place, script in enumerate(scripts)]


def history(repository):
    return repository.table("history", "spec-history")


def marked(repository):
    return {row["commit"]: (row["verdict"], float(row["ratio"])) for row in history(repository) if row["verdict"]}


def test_a_history_names_its_steps_leaves_gaps_and_measures_only_what_is_new(repository):
    spec = SPEC + "    build: [sh, -c, '! grep fails bench.sh']\n"
    commits = plant(repository, [100, 100, BROKEN, 100, 110, 110], spec)
    (found,) = repository.call_json("history", "spec.yaml", "main")["specs"]
    output = found["answer"]
    assert f'The commit "{commits[4][:7]} <b>No. 4" made it slower' in output
    assert f"{commits[2][:7]} <b>No. 2 is a gap: the build failed" in output
    assert marked(repository) == {commits[4]: ("slower", 1.1)}
    (step,) = found["comparisons"]
    assert (step["settings"]["commit"], step["baseline"]["commit"], step["ratio"]) == (commits[4], commits[3], 1.1)
    assert [row["value"] for row in history(repository)] == ["100", "100", "", "100", "110", "110"]
    with browse(repository.report) as page:
        assert page.locator(".chart .mark-symbol.role-mark path").count() >= 5
        assert commits[4][:7] in page.locator(".chart").first.text_content()
        assert "<b>No. 4" in page.locator("table.history").inner_text()
        assert "benchlib history spec.yaml main" in page.locator("pre.command").inner_text()
        assert not page.complaints

    old = repository.records()
    commits += plant(repository, [110, 55], spec)
    repository.call_warm("history", "spec.yaml", f"{commits[1]}..")  # the range has lost a commit, too
    new = [record for name, record in repository.records().items() if name not in old]
    assert {record["observed"]["commit"] for record in new} == set(commits[5:])
    assert sum(record["observed"]["commit"] == commits[5] for record in new) == 3
    assert marked(repository) == {commits[4]: ("slower", 1.1), commits[7]: ("faster", 0.5)}

    repository.write("spec.yaml", spec.replace("origin/", ""))
    repository.call_warm("clean", "--trials", "spec.yaml")
    assert not repository.checkouts and not (repository.folder / "results/spec-history/history.csv").exists()


@pytest.mark.slow
def test_a_machine_that_changes_between_surveys_makes_no_step(repository, tmp_path):
    script = f"""echo '{{"cost": '$(cat {tmp_path}/machine)'}}'"""
    (tmp_path / "machine").write_text("100")
    plant(repository, [script] * 2)
    repository.call_warm("history", "spec.yaml", "main")
    (tmp_path / "machine").write_text("150")
    plant(repository, [CRASHING, script])
    assert "No step of more than 2% was confirmed in 3" in repository.call_warm(
        "history", "spec.yaml", "main", status=1
    )
    assert [row["value"] for row in history(repository)] == ["100", "100", "", "100"]


def test_a_step_that_fresh_rounds_do_not_repeat_is_not_marked(repository, tmp_path):
    unlucky = f"""echo >> {tmp_path}/runs; echo '{{"cost": '$(( $(wc -l < {tmp_path}/runs) > 3 ? 100 : 120 ))'}}'"""
    commits = plant(repository, [100, 100, unlucky])
    assert "No step of more than 2%" in repository.call_warm("history", "spec.yaml", "main")
    assert marked(repository) == {commits[2]: ("equivalent", 1)}


@pytest.mark.parametrize(
    ("costs", "answer"),
    [
        (
            [100, 100, 100, 110, 110, 110],
            'The commit "{3} <b>No. 3" made it slower: its cost is 10% higher',
        ),
        pytest.param([100, 110], 'The commit "{1} <b>No. 1" made it slower', marks=pytest.mark.slow),
        pytest.param(
            [100, 100, BROKEN, 110],
            'One or more of the 2 commits after {1}, up to "{3} <b>No. 3", made it slower',
            marks=pytest.mark.slow,
        ),
        pytest.param([100, 104, 108, 112], "The slowdown is spread over several commits", marks=pytest.mark.slow),
        ([100, 120, 100], "There is no slowdown to find: the bad commit is equivalent to the good one"),
    ],
    ids=["one commit", "neighbours", "beside a gap", "spread", "none"],
)
def test_a_bisection_says_what_fresh_rounds_show(repository, costs, answer):
    commits = plant(repository, costs, SPEC + "    build: [sh, -c, '! grep fails bench.sh']\n")
    # One case goes through Snakemake.
    call = repository.call if len(costs) == 6 else repository.call_warm
    assert answer.format(*(each[:7] for each in commits)) in call("bisect", "spec.yaml", commits[0], "main")
    assert repository.answer("spec-bisect")["comparisons"][0]["ratio"] == pytest.approx(costs[-1] / costs[0])
    whole = repository.table("bisect", "spec-bisect")[0]
    assert (whole["part"], float(whole["ratio"])) == ("whole", costs[-1] / costs[0])
    # Only a draw takes ten rounds, and those after the first three come in twos.
    rounds = {(row["verdict"], row["rounds"]) for row in repository.table("bisect", "spec-bisect")}
    assert rounds <= {("slower", "5"), ("slower", "11"), ("equivalent", "11")}
    assert {row["rounds"] for row in repository.table("trials", "spec-bisect")} == {"fresh"}


@pytest.mark.slow
def test_a_bisection_follows_a_rate_into_the_working_tree(repository):
    (commit, _) = plant(repository, [100, 100], SPEC.replace(": lower", ": higher"))
    repository.edit("bench.sh", "100", "80")
    assert '+changes <b>No. 1" made it slower' in repository.call_warm("bisect", "spec.yaml", commit, "working-tree")


@pytest.mark.parametrize("words", [("bisect", "spec.yaml", "main~", "main"), ("history", "spec.yaml", "main")])
@pytest.mark.parametrize("setting", ["build=['false']", "command=['false']"])
@pytest.mark.slow
def test_nothing_is_claimed_where_nothing_runs(repository, words, setting):
    plant(repository, [1, 2])
    output = repository.call_warm(*words, "--set", setting, status=1)
    assert "could not both be measured" in output or "There is no history to show" in output


def test_a_sample_is_even_and_keeps_its_commits_as_the_range_grows(repository):
    plant(repository, range(11))
    before = history_spec(repository.folder / "spec.yaml", [], "main", 6).commit_range.revisions
    plant(repository, range(2))
    after = history_spec(repository.folder / "spec.yaml", [], "main", 6).commit_range.revisions
    assert (list(before), list(after)) == ([0, 3, 7, 10], [0, 3, 7, 11, 12])


def test_a_merge_is_one_commit_and_is_held_to_its_first_parent(repository):
    plant(repository, [1])
    repository.git("switch", "--quiet", "--create", "topic")
    side = repository.commit("Aside", {"aside": ""})
    repository.git("switch", "--quiet", "main")
    fork, parent = repository.git("rev-parse", "main"), repository.commit("Ahead")
    repository.git("merge", "--quiet", "--no-edit", "topic")
    line = bisect_spec(repository.folder / "spec.yaml", [], side, "main").commit_range.revisions.values()
    assert [each.commit for each in line] == [side, fork, parent, repository.git("rev-parse", "main")]


@pytest.mark.slow
def test_no_commit_is_blamed_for_a_gain_that_a_merge_left_out(repository):
    (fork,) = plant(repository, [110])
    repository.git("switch", "--quiet", "--create", "topic")
    (side,) = plant(repository, [100])
    repository.git("switch", "--quiet", "main")
    repository.git("merge", "--quiet", "--no-edit", "--no-ff", "--strategy=ours", "topic")
    output = repository.call_warm("bisect", "spec.yaml", side, "main")
    assert f'"{fork[:7]} <b>No. 0" is worse than {side[:7]}' in output and "No commit can be named" in output


@pytest.mark.parametrize(
    ("words", "refusal"),
    [
        (["bisect", "main", "main~"], "`main` is not an ancestor of `main~`; name the older commit first"),
        (["bisect", "main", "HEAD"], "are the same commit"),
        (["bisect", "v1", "main"], "git knows no commit `v1`"),
        (["history", "main...main~"], "are the same commit"),
        (["history", "main~"], "holds only one commit"),
        (["history", "main", "--commits", "1"], "needs two commits or more"),
        (["history", "main", "--set", "repeats=2"], "add --set repeats=3"),
        (["history", "main", "--set", "matrix.threads=[1, 2]"], "the spec varies threads; add --set threads=1"),
    ],
)
def test_mistakes_get_a_fix(repository, words, refusal):
    plant(repository, [1, 2])
    assert refusal in repository.quick(words[0], "spec.yaml", *words[1:], status=2)


def drawn_line(luck, levels, noise=0.03):
    drift = [luck.gauss(0, 0.2) for _ in range(5)]
    return [{turn: level + drift[turn] + luck.gauss(0, noise) for turn in range(5)} for level in levels]


def test_a_survey_suspects_a_step_under_drift_and_seldom_a_flat_line():
    luck, found, idle = random.Random(0), 0, 0
    for _ in range(100):
        step = luck.randrange(1, 64)
        suspects = step_detection.suspects(drawn_line(luck, [0.1 * (place >= step) for place in range(64)]), 0.02)
        found += any(step in each.places for each in suspects)
        idle += bool(step_detection.suspects(drawn_line(luck, [0] * 64), 0.02))
    assert found >= 97 and idle <= 15


def test_a_survey_suspects_both_ends_of_a_slowdown_that_was_reverted_at_once():
    line = drawn_line(random.Random(0), [0.2 * (place == 9) for place in range(20)], noise=0.01)
    largest = step_detection.suspects(line, 0.02)[:2]
    assert {(*each.places, round(each.size, 1)) for each in largest} == {(9, 0.2), (10, -0.2)}


@pytest.mark.parametrize(
    "words", [("bisect", "main~1", "main"), pytest.param(("history", "main"), marks=pytest.mark.slow)]
)
def test_commits_that_all_read_the_working_tree_fail_and_give_no_flat_line(repository, words):
    repository.write("spec.yaml", SPEC)
    repository.commit("Fast", {"bench.sh": PRINT_COST % (repository.folder / "cost"), "cost": "10"})
    repository.commit("Slow", {"cost": "20"})
    output = repository.call_warm(words[0], "spec.yaml", *words[1:], status=1)
    assert "The trials could not see the change: the revisions differ in cost, and read the working" in output
    assert "no slowdown" not in output


def test_commits_whose_change_no_trial_read_are_not_called_equally_fast(repository):
    plant(repository, [100])
    repository.commit("Other", {"other.py": ""})
    output = repository.call_warm("bisect", "spec.yaml", "main~1", "main")
    assert "say nothing about the commits, since the revisions differ in other.py, which no trial read" in output
