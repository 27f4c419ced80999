"""Comparisons with no spec file: `benchlib race`, `benchlib.race` and `benchlib.load` of a mapping."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import benchlib
from benchlib.core.settings import fill
from benchlib.spec.load import load_specs, load_text
from benchlib.spec.race import command_race
from benchlib.spec.writing import unsaved_text

SCRIPT = """
    import functools, sys, time
    sys.path.append("lib")
    import benchlib, helper

    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def slow(n):
        time.sleep(0.05)
        fibonacci.cache_clear()
        return fibonacci(n)

    def shifted(by):
        return lambda n: helper.fibonacci(n) + by

    rivals = {"old": slow, "<b>new</b>": shifted(int(sys.argv[1])), "wrong": shifted(1)}
    race = functools.partial(benchlib.race, rivals, (int(sys.argv[2]),), min_seconds=0, repeats=3)
    if sys.argv[3] == "run":
        results = race(save="specs/fib.yaml")
        assert not {"numpy", "pandas", "altair"} & set(sys.modules)
        print(results.ok, len(results.trials), results, results._repr_html_(), sep="\\n")
    else:
        benchlib.Benchmark.run = lambda self, *_, **__: None
        race(save="specs/fib.yaml")
"""
HELPER = "def fibonacci(n):\n    return round(((1 + 5**0.5) / 2) ** n / 5**0.5)\n"


def python(project, *arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=project.folder, text=True)


def test_functions_of_a_script_race_and_are_measured_again_when_anything_changes(project):
    project.write("script.py", SCRIPT)
    project.write("lib/helper.py", HELPER)
    printed = python(project, "script.py", "0", "20", "run")
    assert printed.startswith("False\n9\n`<b>new</b>` is ")
    answer, html = printed.split("<div")
    assert "it returns another result than its baseline" in answer and "remembered" not in answer
    assert "&lt;b&gt;new&lt;/b&gt;</td>" in html and "<b>new" not in html and ">faster</td>" in html

    def to_run(*arguments):
        python(project, "script.py", *arguments, "save")
        return project.plan("specs/fib.yaml")["to_run"]

    assert [to_run("2", "20"), to_run("0", "21"), to_run("0", "20")] == [9, 9, 0]
    project.write("lib/helper.py", HELPER + "# edited\n")
    assert project.plan("specs/fib.yaml")["to_run"] == 9
    project.run_warm("specs/fib.yaml", "--set", "variant=[old]", "--set", "repeats=1")
    assert [row["status"] for row in project.table("trials", "fib")] == ["ok"]


def test_a_race_that_is_not_saved_leaves_only_its_results(project, monkeypatch):
    monkeypatch.chdir(project.folder)

    class Box:
        def __init__(self, values):
            self.values = values

    rivals = {"loop": lambda box: Box(sum(box.values.tolist())), "numpy": lambda box: Box(np.sum(box.values))}
    results = benchlib.race(rivals, {"box": Box(np.linspace(0, 1, 999))}, repeats=1, min_seconds=0)
    assert results.ok and list(results.trials["variant"]) == ["loop", "numpy"] and "checked" not in results.answer
    assert sorted(each.name for each in project.folder.glob("[!.]*")) == ["reports", "results"]
    assert all("numpy" in record["versions"] for record in project.records().values())
    assert "# First save the spec" in results.report.read_text()


def test_the_advice_for_a_race_with_a_matrix_works(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    rivals, options = {"sum": sum, "len": len}, {"matrix": {"size": [3, 9]}, "repeats": 1}
    with pytest.raises(benchlib.Error, match=r"in place of `args`.* make_inputs=lambda size: "):
        benchlib.race(rivals, ([1],), **options)
    results = benchlib.race(rivals, make_inputs=lambda size: ([1] * size,), min_seconds=0, **options)
    assert results.ok and [row["settings"]["size"] for row in results.comparisons] == ["3", "9"]


UNLOADABLE = """
    import benchlib

    class Wrapper:
        # As the wrappers of cachetools do, it pickles as its name.
        def __init__(self, function): self.function, self.__module__ = function, function.__module__
        def __call__(self, n): return self.function(n)
        def __reduce__(self): return self.function.__name__

    @Wrapper
    def wrapped(n): return n

    results = benchlib.race({"plain": abs, "named": wrapped, "inner": wrapped.function}, (1,), repeats=1, min_seconds=0)
    print(*results.trials["status"], results)
"""


def test_a_function_that_cannot_be_loaded_fails_alone_and_its_fix_works(project):
    printed = python(project, project.write("script.py", UNLOADABLE))
    assert printed.startswith("ok error ok") and "`named` cannot be loaded in another process; move the" in printed
    definitions, _, race = UNLOADABLE.partition("    results =")
    project.write("mine.py", definitions)
    project.write("script.py", f"    from mine import *\n    results ={race}")
    assert python(project, "script.py").startswith("ok ok ok")


def test_a_strided_view_reaches_the_trial_with_its_strides_and_values(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    view = np.arange(60.0).reshape(6, 10)[::-2, 1::3]
    expected = view.strides, view.tolist()
    rivals = {"known": lambda _: expected, "seen": lambda array: (array.strides, array.tolist())}
    assert benchlib.race(rivals, (view,), repeats=1, min_seconds=0).ok


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([[len, sum]], {}, "two functions or more, by name"),
        ([{"a": len, "b": 3}], {}, "give the function itself"),
        ([{"a": len, "b": sum}, [1, 2]], {}, "write a tuple such as args=(x,)"),
        ([{"a": len, "b": sum}, (threading.Lock(),)], {}, "the arguments cannot be sent to another process"),
        ([{"a": len, "b": threading.Lock().locked}], {}, "`b` cannot be sent to another process"),
        ([{"a": len, "b": sum}, ([],)], {"make_inputs": list}, "remove `args`"),
        ([{"a": len, "b": sum}], {"make_inputs": "f.py:make"}, "give the function itself"),
        ([{"a": len, "b": sum}], {"repeat": 3}, "did you mean repeats?"),
        ([{"a": len, "b": sum}], {"repeats": 0}, "race: repeats is 0; it must be at least 1"),
        ([{"a": len, "b": sum}], {"save": "notes.txt"}, "write one like race.yaml"),
    ],
)
def test_a_faulty_race_is_a_plain_error(project, monkeypatch, arguments, options, message):
    monkeypatch.chdir(project.folder)
    with pytest.raises(benchlib.Error) as caught:
        benchlib.race(*arguments, **options)
    assert message in str(caught.value) and not list(project.folder.iterdir())


def test_a_repeated_race_starts_afresh_and_spares_other_trials(project, tmp_path):
    project.write("spec.yaml", "kind: command\ncommand: ['true']\nrepeats: 2")
    project.run_warm()
    kept, pause = project.records(), tmp_path / "outside"
    for seconds in (0, 0.3):
        pause.write_text(str(seconds))
        project.call_warm("race", f"cat {pause.parent}/outs* | xargs sleep", "true", "--set", "repeats=2")
    assert float(next(iter(project.headline("seconds", "script", "race").values()))["value"]) > 0.3
    assert kept.items() <= project.records().items() and project.plan()["to_run"] == 0
    assert project.plan("spec.yaml", "--fresh")["to_run"] == 2


def test_a_repeated_race_of_functions_starts_afresh(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    first, second = (benchlib.race({"a": abs, "b": round}, args=(1,), repeats=1, min_seconds=0.01) for _ in range(2))
    assert min(second.trials["started"]) > max(first.trials["finished"])


def test_commands_race_and_their_saved_spec_finds_the_same_trials(project):
    project.write("data", "0.3")
    slow = "xargs -a data sleep"
    printed = project.call_warm("race", slow, "cat data", "--set", "repeats=3", "--set", "compare.tolerance=0.05")
    assert sorted(each.name for each in project.folder.glob("[!.]*")) == ["data", "reports", "results"]
    rows = project.headline("seconds", "command", "race")
    assert rows[slow]["verdict"] == "baseline" and float(rows[slow]["value"]) > 0.3 and rows["cat data"]["ratio"]
    assert "`benchlib report`" in printed

    assert "0 cached, 6 to" in project.call_warm("race", slow, "cat data", "--set", "repeats=3", "--save", "s/two.yaml")
    assert "6 cached, nothing to run" in project.run_warm("s/two.yaml")
    assert "benchlib run s/two.yaml" in project.report.read_text()


def test_a_secret_in_a_raced_command_stays_out_of_the_results(project):
    printed = project.call_warm("race", "true --api-key=inTheLine1", "false", "--set", "repeats=1", status=1)
    files = [each for each in project.folder.glob("re*/**/*") if each.is_file()]
    assert not any("inTheLine1" in text for text in [printed, *map(Path.read_text, files)])


def argv_of(*lines):
    spec = load_text(unsaved_text(command_race(lines)), Path("race.yaml"))
    return [[fill(word, each.settings) for word in each.settings["command"]] for each in spec.configurations]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("echo 'a | b' \"c (d)\" e\\ f", ["a | b", "c (d)", "e f"]),
        ("echo 007 1.10 null '' '#' '{\"a\": 1}' é:", ["007", "1.10", "null", "", "#", '{"a": 1}', "é:"]),
    ],
)
def test_a_plain_command_runs_with_no_shell(line, words):
    assert argv_of(line, "true") == [["echo", *words], ["true"]]


@pytest.mark.parametrize(
    "line",
    [
        "cat a | wc",
        "ls *.py >out",
        'echo "${HOME}"',
        "A=1 env",
        "ls ~",
        "awk '{print}' a",
        "echo {script} '{{x}}'",
        "tr '|' ,",
        "true\ntrue",
    ],
)
def test_one_command_that_needs_a_shell_gives_all_one_and_reaches_it_as_typed(line):
    assert argv_of(line, "true") == [["bash", "-c", f"set -o pipefail; {each}"] for each in (line, "true")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["true"], "two commands or more"),
        (["true", " true"], "is there twice"),
        (["true", " "], "is empty"),
        (["true", "echo 'a"], "open quote"),
        (["true", "no-such-program x"], "there is no program `no-such-program`"),
        (["true", "false", "--set", "repeats=none", "--save", "a.yaml"], "repeats must be a whole number"),
        (["true", "false", "--save", "data"], "write one like race.yaml"),
    ],
)
def test_faulty_commands_are_refused_before_anything_is_written(project, arguments, message):
    assert message in project.quick("race", *arguments, status=2)
    assert not list(project.folder.iterdir())


def test_a_mapping_is_a_spec_whose_values_keep_their_types_when_it_is_saved(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("f.py", "")
    given = {"text": "1e3", "flag": "true", "rate": 1e-5, "on": True, "shape": (2, None, ""), "file": Path("a: b")}
    mapping = {"kind": "function", "function": "f.py:f", "make_inputs": "f.py:g", "matrix": {"n": np.arange(2)}}
    benchmark = benchlib.load(mapping | given, "n=[5, 6]", name="mine")
    assert benchmark.name == "mine" and list(benchmark.configurations["n"]) == ["5", "6"]
    benchmark.save("deep/down/mine.yaml")
    benchlib.load("deep/down/mine.yaml", "repeats=7").save("up.yaml")
    moved = project.folder.rename(project.folder.with_name("moved"))
    for name, repeats in (("deep/down/mine.yaml", 5), ("up.yaml", 7)):
        (spec,) = load_specs([moved / name])
        settings = spec.configurations[1].settings
        assert (spec.folder, spec.repeats, settings["n"]) == (moved, repeats, 6)
        assert {key: settings[key] for key in given} == given | {"shape": [2, None, ""], "file": "a: b"}


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({}, "spec: the spec has no `kind`"),
        ({"kind": "loader", "dataset": "digits", "wokers": 2}, "spec: unknown setting `wokers`; did you mean workers?"),
        ({"kind": "function", "function": len}, "name it as file.py:name, or use benchlib.race"),
        ({"kind": "command", "command": ["ls", "{relative_to}"], "relative_to": "a"}, "`my_relative_to`"),
        ({"kind": "command", "command": ["true"], "relative_to": "gone"}, "there is no folder"),
    ],
)
def test_a_faulty_mapping_is_a_plain_error(mapping, message):
    with pytest.raises(benchlib.Error) as caught:
        benchlib.load(mapping)
    assert message in str(caught.value)


def test_a_pipeline_whose_first_program_is_missing_cannot_win(project):
    (race,) = project.call_json("race", "echo a | cat", "ecko a | cat", "--set", "repeats=3", status=1)["specs"]
    (failure,), (comparison,) = race["failures"], race["comparisons"]
    assert (failure["settings"], failure["trials"], comparison["verdict"]) == ({"script": "ecko a | cat"}, 3, None)


def test_a_race_takes_along_what_its_caller_set_and_the_files_that_it_names(project):
    project.write("mine.py", "SIZE = 1\ndef size(_): return SIZE")
    project.write("n.txt", "")
    script = """
        from pathlib import Path
        import mine
        from benchlib.spec.race import FunctionRace
        mine.SIZE = 7
        print(FunctionRace({"a": mine.size, "b": mine.size}, ("n.txt",), {}).write_beside(Path("s.yaml"))["inputs"])
    """
    project.write("caller.py", script)
    assert "'n.txt'" in project.call(module="caller")
    project.write("trial.py", "import s_raced\nprint(s_raced.FUNCTIONS['a'](0))")
    assert project.call(module="trial") == "7\n"
