"""A branch whose main has moved on. The program prints its cost, so every ratio is known."""

import pytest
from repository import Repository

GATE = """
    kind: command
    command: [cat, cost.json]
    metric: {name: cost, better: lower}
    repeats: 3
    matrix: {revision: [main, working-tree]}
    compare: {axis: revision, fail_if: slower}
"""
AT_FORK = ("spec.yaml", "--set", "revision=[main...HEAD, working-tree]")


@pytest.fixture
def branch(tmp_path):
    """It costs 40 at the fork and on the branch, and 10 on main."""
    repository = Repository(tmp_path / "project")
    repository.commit("Start", {"spec.yaml": GATE, "cost.json": '{"cost": 40}'})
    repository.git("branch", "topic")
    repository.commit("Speed up", {"cost.json": '{"cost": 10}'})
    repository.git("checkout", "topic")
    repository.commit("Notes", {"NOTES.md": "Words"})
    return repository


def ratio(project):
    return float(project.headline("cost", "revision")["working-tree"]["ratio"])


def test_the_answer_says_that_main_has_moved_on_and_the_fork_point_judges_the_branch_alone(branch):
    output = branch.run_warm(status=1)
    assert "main has moved on by 1 commit that" in output and "write `main...HEAD` in place of `main`" in output
    assert "main has moved on" in branch.report.read_text() and ratio(branch) == pytest.approx(4)
    assert "moved on" not in branch.run_warm(*AT_FORK) and ratio(branch) == pytest.approx(1)


def test_a_slower_main_excuses_nothing_at_the_fork_point(branch):
    branch.git("checkout", "main")
    branch.commit("Slow down", {"cost.json": '{"cost": 80}'})
    branch.git("checkout", "-B", "topic", "main~2")
    branch.write("cost.json", '{"cost": 60}')
    assert "main has moved on by 2 commits" in branch.run_warm()
    branch.run_warm(*AT_FORK, status=1)
    assert ratio(branch) == pytest.approx(1.5)


def test_an_old_commit_of_the_baseline_s_own_line_gets_no_warning(branch):
    assert "moved on" not in branch.run_warm("spec.yaml", "--set", "revision=[main, main~1]", status=1)


def test_a_history_may_start_at_the_fork_point(branch):
    branch.call_warm("history", "spec.yaml", "main...HEAD")
    assert [row["subject"] for row in branch.table("history", "spec-history")] == ["Start", "Notes"]


def test_a_fork_point_that_git_cannot_find_is_refused_with_the_fix(branch, tmp_path):
    assert "git knows no commit `mian`" in branch.quick("check", "spec.yaml", "--set", "revision=mian...", status=2)
    clone = Repository(tmp_path / "clone")
    clone.git("fetch", "--depth=1", branch.folder.as_uri(), "topic:topic", "main:base")
    clone.git("checkout", "topic")
    refusal = clone.quick("check", "spec.yaml", "--set", "revision=[base...HEAD, working-tree]", status=2)
    assert "spec.yaml" in refusal and "git fetch --unshallow" in refusal
