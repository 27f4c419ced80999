"""A function that keeps its result must not win, even if its inputs never change."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from planted_memos import HONEST, MEMOS, plans_by_shape

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome
from benchlib.kinds.function.remembering import try_forgetting
from benchlib.kinds.function.subject import Inputs

RACE = """
    import benchlib

    def plain(n):
        return sum(i * i for i in range(n))

    MEMO = {}
    def memo(n):
        if n not in MEMO:
            MEMO[n] = plain(n)
        return MEMO[n]

    class Solver:
        seen = None
        def solve(self, n):
            self.seen = self.seen or plain(n)
            return self.seen

    SQUARES = {}
    def planned(n):
        if (size := n - 1) not in SQUARES:
            SQUARES[size] = [i * i for i in range(size)] + [0 * plain(5 * n)]
        return sum(SQUARES[size]) + size * size

    memo(20_000)
    rivals = {"plain": plain, "memo": memo, "method": Solver().solve, "planned": planned}
    print(benchlib.race(rivals, (20_000,), repeats=3, min_seconds=0.01))
"""


def forget(function, seconds_per_call=1e-4):
    """Gives the caveats. By default the timed calls took longer than a look-up."""
    subject = SimpleNamespace(function=function, call=lambda _: lambda: function(25))
    outcome = Outcome(metrics={"seconds_per_call": seconds_per_call}, unchecked={"new inputs": "always the same"})
    try_forgetting(subject, Inputs((25,), {}), outcome)
    return outcome.caveats


@pytest.mark.parametrize("name", MEMOS)
def test_a_memo_is_found_wherever_it_is_kept(name):
    with pytest.raises(Invalid, match="remembers its work"):
        forget(MEMOS[name], 1e-7 if name == "disguised" else 1e-4)


@pytest.mark.parametrize("name", HONEST)
def test_other_state_is_no_memo_and_is_left_as_it_was(name):
    before = HONEST[name](25)
    assert not forget(HONEST[name], 1e-7)
    assert HONEST[name](25) == before


def test_a_cache_that_may_be_part_of_the_set_up_is_only_noted():
    assert forget(plans_by_shape) == ["may remember its result: it is far slower once `PLANS` is emptied"]


def test_no_memo_wins_a_race_whether_it_arrives_empty_or_filled(project):
    printed = subprocess.check_output([sys.executable, project.write("race.py", RACE)], cwd=project.folder, text=True)
    assert "once `MEMO` is emptied" in printed and "once `seen` is emptied" in printed
    assert "but variant=planned may remember its result. That leaves out 2" in printed.splitlines()[0]
