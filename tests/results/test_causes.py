"""The statistics of causes on simulated profiles, and how functions are matched and named."""

import numpy as np
import pytest

from benchlib.core.profiles import GRAPH_BREAK, CompilerEvent, Frame, Profile
from benchlib.core.stats import Estimate
from benchlib.results.causes import Rounds, find_causes
from benchlib.results.functions import Side
from benchlib.store.explanations import Explanation

RUNS = 100
EVEN = np.full(30, 1 / 30)


def simulated(seed, before, after, noise, rounds=8, samples=600, ratio=None, stalls=()):
    """Each process has its own luck for each function, and the machine's speed differs by `noise` between trials."""
    luck, sides, seconds = np.random.default_rng(seed), [Side([]), Side([])], []
    for number in range(rounds):
        for place, (side, costs) in enumerate(zip(sides, (before, after), strict=True)):
            times = costs * luck.lognormal(0, 0.03, len(costs)) * luck.lognormal(0, noise)
            if (number, place) in stalls:
                times[17] += 0.3
            counts = enumerate(luck.multinomial(samples, times / times.sum()))
            side.profiles.append(Profile([([Frame(f"f{n}")], hits / samples) for n, hits in counts if hits], samples))
            seconds.append(times.sum())
    explanation = Explanation("new", "old", ratio=ratio)
    find_causes(Rounds(sides, list(np.divide(seconds[1::2], seconds[::2])), bool(ratio)), explanation)
    return explanation


@pytest.mark.parametrize(("noise", "least"), [(0.02, 97), (0.1, 90)])
def test_a_twentieth_more_in_one_of_thirty_functions_is_named_first_and_sized(noise, least):
    found = [simulated(seed, EVEN, EVEN + 0.05 * (np.arange(30) == 17), noise).causes for seed in range(RUNS)]
    firsts = [causes[0] for causes in found if causes and causes[0].function == "f17"]
    assert sum(cause.share.low <= 0.05 <= cause.share.high for cause in firsts) >= least
    assert sum(len(causes) > 1 for causes in found) <= 3


@pytest.mark.parametrize("side", [0, 1])
def test_one_stall_in_the_changed_function_neither_hides_it_nor_adds_to_its_size(side):
    after = EVEN + 0.05 * (np.arange(30) == 17)
    found = [simulated(seed, EVEN, after, 0.02, rounds=9, stalls=[(4, side)]).causes for seed in range(RUNS)]
    shares = [causes[0].share for causes in found if causes and causes[0].function == "f17"]
    assert sum(share.low <= 0.05 <= share.high for share in shares) >= 95


def test_pauses_that_come_in_many_rounds_count_in_full():
    (cause,) = simulated(0, EVEN, EVEN, 0.02, rounds=40, stalls=[(number, 1) for number in range(0, 40, 2)]).causes
    assert cause.function == "f17" and cause.share.value == pytest.approx(0.15, abs=0.01)


@pytest.mark.parametrize("costs", [EVEN, np.array([0.9, 0.1]), 0.5 ** np.arange(1, 15)], ids=["even", "one", "tail"])
@pytest.mark.parametrize("noise", [0.02, 0.3])
def test_identical_code_seldom_gets_a_cause(costs, noise):
    assert sum(bool(simulated(seed, costs, costs, noise).causes) for seed in range(RUNS)) <= 3


def test_the_verdicts_ratio_sizes_a_large_part_where_the_profiled_rounds_are_noisy():
    before, after = np.array([0.8, 0.2]), np.array([0.95, 0.2])
    assert not simulated(0, before, after, 0.2, samples=5000).causes
    explanation = simulated(0, before, after, 0.2, samples=5000, ratio=Estimate(1.15, 1.13, 1.17))
    (cause,) = explanation.causes
    assert cause.function == "f0" and cause.share.low < 0.15 < cause.share.high
    assert cause.share.value + explanation.unexplained == pytest.approx(0.15)


@pytest.mark.parametrize("power", [1, -1], ids=["slower", "faster"])
def test_a_function_that_holds_all_the_time_has_the_verdicts_interval_however_lopsided(power):
    ratio = Estimate(2.4**power, *sorted([1.4**power, 4.2**power]))
    sides = [Side([Profile([([Frame("only")], 1)])] * 6)] * 2
    explanation = Explanation("new", "old", ratio=ratio)
    find_causes(Rounds(sides, [each**power for each in (1.2, 4.3, 1.4, 3.7, 6, 2)], True), explanation)
    (cause,) = explanation.causes
    assert list(cause.share) == pytest.approx([end - 1 for end in ratio])


def test_a_ratio_that_profiling_changes_is_noticed_and_not_lent():
    explanation = simulated(0, np.array([0.9, 0.1]), np.array([0.9, 0.6]), 0.02, ratio=Estimate(1.1, 1.09, 1.11))
    assert explanation.is_distorted and [cause.function for cause in explanation.causes] == ["f1"]
    assert explanation.unexplained == pytest.approx(-0.4, abs=0.05)


@pytest.mark.parametrize(("late", "named"), [(0, ["planted", "other"]), (0.3, ["planted"])])
def test_a_sampler_that_waited_for_a_core_names_nothing_small_beside_a_large_cause(late, named):
    def side(planted, other):
        stacks = [([Frame("planted")], planted / (planted + other)), ([Frame("other")], other / (planted + other))]
        return Side([Profile(stacks, late=late)] * 6)

    explanation = Explanation("new", "old")
    find_causes(Rounds([side(0.1, 0.9), side(4.1, 1.2)], [5.3] * 6), explanation)
    assert [cause.function for cause in explanation.causes] == named


SOURCE = """\
def helper():
    return sum(range(9))
def first():
    helper()
def second():
    helper()
    time.sleep(0)
def call():
    first()
    second()
"""
LIBRARY = Frame("dumps", "/usr/lib/python3.11/site-packages/tool/text.py", 5)
FIRST, SECOND = (("call", 9), ("first", 4), ("helper", 2)), (("call", 10), ("second", 6), ("helper", 2))
SLEEP = (("call", 10), ("second", 7))


def explained(folder, edit, before, after, events=((), ())):
    """The rival's file has two more lines at its top. Stacks hold a Frame, or a name and a line of SOURCE."""
    sides = []
    for name, text, times, seen in zip("ab", (SOURCE, "# a\n# b\n" + edit), (before, after), events, strict=True):
        (folder / name).mkdir()
        (file := folder / name / "work.py").write_text(text)
        shift, total = 2 * (name == "b"), sum(times.values())
        stacks = [
            ([f if isinstance(f, Frame) else Frame(f[0], str(file), f[1] + shift) for f in stack], time / total)
            for stack, time in times.items()
        ]
        found = [CompilerEvent(GRAPH_BREAK, str(file), line + shift, "why") for line in seen]
        sides.append(Side([Profile(stacks, events=found)] * 6, [str(folder / name)]))
    explanation = Explanation("new", "old")
    find_causes(Rounds(sides, [sum(after.values()) / sum(before.values())] * 6), explanation)
    return explanation


def described(explanation):
    return [(c.function, c.caller, c.line, c.change, round(c.share.value, 6)) for c in explanation.causes]


def test_a_changed_function_is_found_though_its_lines_moved_and_its_native_call_is_named(tmp_path):
    edit = SOURCE.replace("sleep(0)", "sleep(1)")
    found = explained(tmp_path, edit, {FIRST: 5, SECOND: 4, SLEEP: 1}, {FIRST: 5, SECOND: 4, SLEEP: 3})
    assert described(found) == [("second", "", 7, "changed", 0.2)]
    assert found.causes[0].file == "work.py" and "time.sleep" in found.causes[0].note
    assert {box.name for box in found.boxes if box.clear} == {"call", "second"}


def test_a_shared_helper_that_is_called_more_often_is_laid_to_its_changed_caller(tmp_path):
    edit = SOURCE.replace("first():\n    helper()", "first():\n    helper(), helper()")
    found = explained(tmp_path, edit, {FIRST: 2, SECOND: 8}, {FIRST: 4, SECOND: 8})
    assert described(found) == [("first", "", 5, "changed", 0.2)] and "helper" in found.causes[0].note


def test_an_extra_call_of_an_unchanged_function_names_the_place_of_the_call(tmp_path):
    edit = SOURCE.replace("    first()\n", "    first(), first()\n")
    found = explained(tmp_path, edit, {FIRST: 2, SECOND: 8}, {FIRST: 4, SECOND: 8})
    assert described(found) == [("first", "call", 11, "changed", 0.2)]


def test_a_library_counts_under_the_function_that_was_called(tmp_path):
    inner = [(*SLEEP, LIBRARY, LIBRARY._replace(name=name)) for name in "xy"]
    found = explained(tmp_path, SOURCE, {FIRST: 10}, {FIRST: 10} | dict.fromkeys(inner, 1))
    assert described(found) == [("tool.dumps", "second", 9, "", 0.2)]


def test_only_a_graph_break_that_the_baseline_lacks_is_a_cause(tmp_path):
    graph, product = (Frame("Torch-Compiled Region"),), (Frame("Torch-Compiled Region"), Frame("aten::mm"))
    found = explained(tmp_path, SOURCE, {graph: 2, product: 8}, {graph: 5, product: 8}, events=([4], [4, 7]))
    assert described(found) == [("graph break in second", "", 9, "new", 0.3)] and len(found.facts) == 1


def test_a_graph_break_is_named_for_its_clear_parts_when_their_sum_with_the_rest_is_noisy(tmp_path):
    (file := tmp_path / "work.py").write_text(SOURCE)
    names, sides, seconds = ["Torch-Compiled Region", "CompiledFxGraph"], [Side([]), Side([])], []
    for noisy in (3, 11) * 3:
        for side, times in zip(sides, ((1, 7), (3, noisy)), strict=True):
            stacks = [([Frame(name)], time / sum(times)) for name, time in zip(names, times, strict=True)]
            events = [CompilerEvent(GRAPH_BREAK, str(file), 7, "why")] * (side is sides[1])
            side.profiles.append(Profile(stacks, events=events))
        seconds.append((3 + noisy) / 8)
    find_causes(Rounds(sides, seconds), explanation := Explanation("new", "old"))
    (cause,) = explanation.causes
    assert cause.function == "graph break in second" and cause.share.low < 2 / 8 < cause.share.high
