"""A function that keeps its result must not win, even if its inputs never change."""

import functools
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from planted_memos import HONEST, MEMOS, plans_by_shape

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome
from benchlib.kinds.function.calling import Calls
from benchlib.kinds.function.memos import check_storage, try_forgetting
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


def subject_of(function):
    def call(inputs, called=function):
        bound = functools.partial(called, *inputs.args)
        return Calls(lambda: bound, False, None)

    return SimpleNamespace(function=function, call=call)


def forget(function, seconds_per_call=1e-4):
    """Gives the caveats. By default the timed calls took longer than a look-up."""
    subject = subject_of(function)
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
    assert "`planned` may remember" in printed.splitlines()[0]


@pytest.mark.slow
def test_the_first_call_of_a_compiled_function_raises_no_suspicion(project):
    project.write("f.py", "import torch\nx = torch.ones(8)\nf = torch.compile(lambda: x + 1, backend='eager')")
    project.write("spec.yaml", "kind: function\nfunction: f.py:f\nmin_seconds: 0.05\nrepeats: 1")
    project.run_warm()
    (record,) = project.records().values()
    assert record["metrics"]["first_call_seconds"] > 100 * record["metrics"]["seconds_per_call"]
    assert not any("remember" in caveat for caveat in record["caveats"])


ON_DISK = """
    import pathlib, time
    import benchlib, joblib

    def plain(n):
        time.sleep(0.1)
        return n * n

    def by_hand(n):
        if not (file := pathlib.Path(f"{n}.txt")).exists():
            file.write_text(str(plain(n)))
        return int(file.read_text())

    def reads_data(n):
        return plain(n) + int(pathlib.Path("zero.txt").read_text())

    rivals = {"plain": plain, "joblib": joblib.Memory("kept", verbose=0).cache(plain), "hand": by_hand}
    assert {rival(7) for rival in rivals.values()} == {49}
    print(benchlib.race(rivals | {"data": reads_data}, (7,), repeats=3, min_seconds=0, inputs="zero*"))
"""


@pytest.mark.slow
def test_a_memo_on_disk_that_was_filled_beforehand_does_not_win_unremarked(project):
    project.write("zero.txt", "0")
    script = project.write("race.py", ON_DISK)
    printed = subprocess.check_output([sys.executable, script], cwd=project.folder, text=True)
    assert "`hand` may remember" in printed.splitlines()[0]
    assert "remembers its results outside its process" in printed
    assert not any("zero.txt" in note for record in project.records().values() for note in record["caveats"])


def stored(function, *args):
    subject = subject_of(function)
    check_storage(subject, Inputs(args, {}), outcome := Outcome(unchecked={"new inputs": "always the same"}), [])
    return outcome.caveats


def slow_square(n):
    time.sleep(0.02)
    return n * n


def test_a_wrapper_that_asks_a_database_remembers_and_one_that_computes_does_not():
    assert not stored(functools.wraps(slow_square)(lambda n: n * n), 7)
    with closing(sqlite3.connect(":memory:")) as database:
        asking = functools.wraps(slow_square)(lambda n: database.execute("select 49").fetchone()[0])
        with pytest.raises(Invalid, match="outside its process"):
            stored(functools.partial(asking, 7))
        assert not stored(asking, 8)


def test_files_that_a_call_is_given_or_writes_itself_are_no_memo(tmp_path):
    file = tmp_path / "a.txt"
    assert not stored(lambda: (file.write_text("1"), file.read_text()))
    assert not stored(lambda _: file.read_text(), [str(tmp_path)])
    assert not stored(functools.partial(type(file).read_text, file))
    assert "it reads a.txt" in stored(lambda: file.read_text())[0]
