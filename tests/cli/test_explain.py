"""Explanations through the command line, with large planted changes."""

import importlib
import json
import re
import shlex
import sys
import textwrap

import pytest
from project import browse, valid_answer
from repository import Repository

import benchlib
from benchlib.core.profiles import LOG_FILE, NOTES_FILE, SAMPLES_FILE
from benchlib.run.profiles import collect
from benchlib.store.secrets import Secrets
from benchmarks.explain import LOADER, LOADERS, MODEL, MODELS, REVISIONS, STEP

QUICK = ("--explain-seconds", "1")
WORK = """
    from itertools import repeat


    def steady():
        for _ in repeat(None, 20_000):
            pass


    def collate():
        for _ in repeat(None, 1):
            pass


    def call():
        steady()
        collate()
        return 1
"""


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "project")


def slow_down(repository):
    repository.edit("work.py", "None, 1)", "None, 200_000)")
    repository.edit("work.py", "from itertools", "# This moves every line.\nfrom itertools")


def first_cause(project, spec="spec"):
    (explanation,) = project.answer(spec)["explanations"]
    assert explanation["causes"], explanation
    return explanation["causes"][0]


def test_a_tripped_gate_says_why_in_every_output_and_only_once(repository, monkeypatch):
    monkeypatch.delenv("BENCHLIB_EXPLAIN_SECONDS")
    spec = "kind: function\nfunction: work.py:call\nrepeats: 4\nmin_seconds: 0.05\n" + REVISIONS
    repository.commit("Begin", {"work.py": WORK, "spec.yaml": spec.replace("revision}", "revision, fail_if: slower}")})
    slow_down(repository)
    before = repository.snapshot()
    assert "collate, work.py:10" in repository.run_warm("spec.yaml", *QUICK, status=1)
    assert repository.snapshot() == before and len(repository.records()) == 8

    answer, cause, row = repository.answer(), first_cause(repository), repository.table("causes")[0]
    assert (cause["function"], cause["file"], cause["line"], cause["change"]) == ("collate", "work.py", 10, "changed")
    assert 0 < cause["low"] < cause["share"] < cause["high"] and 5 < cause["share"] < 20
    assert list(row)[:6] == ["function", "file", "line", "share", "low", "high"]
    assert (row["function"], float(row["share"])) == ("collate", pytest.approx(cause["share"]))
    (explanation,), (comparison,) = answer["explanations"], answer["comparisons"]
    parts = sum(cause["share"] for cause in explanation["causes"]) + explanation["unexplained"]
    assert parts == pytest.approx(comparison["ratio"] - 1)

    stacks = json.loads((repository.folder / "results/spec/stacks.speedscope.json").read_text())
    heaviest = [max(zip(side["weights"], side["samples"], strict=True))[1] for side in stacks["profiles"]]
    names = [[stacks["shared"]["frames"][place]["name"] for place in stack] for stack in heaviest]
    assert names == [["call", "steady"], ["call", "collate"]]
    repository.call_warm("export", "markdown", "spec.yaml", "-o", "results/out")
    assert "| collate, work.py:10" in (repository.folder / "results/out/spec.md").read_text()
    with browse(repository.report) as page:
        assert page.locator(".flames .grew").all_inner_texts() == ["call", "collate"] and not page.complaints

    repository.run_warm(status=1)
    assert first_cause(repository) == cause
    repository.run_warm("spec.yaml", "--set", "compare.tolerance=0.03", "--explain-seconds", "0", status=1)
    assert not repository.answer()["explanations"] and not list(repository.folder.glob("results/spec/causes*"))


def test_a_race_of_other_programs_names_the_child_that_waits_or_works(project):
    zeros = "sh -c 'head -c {} /dev/zero | md5sum'"
    lines = [zeros.format(1000), zeros.format(80_000_000)]
    process = project.start("race", *lines, "--set", "repeats=3", "--explain", *QUICK, "--json", stderr=None)
    (explanation,) = valid_answer(process.communicate()[0])["specs"][0]["explanations"]
    assert any("md5sum" in cause["function"] for cause in explanation["causes"]), explanation
    assert any(fact.startswith("bytes read") for fact in explanation["facts"])


def test_a_single_python_command_says_where_its_time_goes_and_keeps_its_exit_status(project):
    project.write("job.py", "import os, time\ndef rest():\n    time.sleep(0.5)\nrest()\n")
    project.write("spec.yaml", f"kind: command\ncommand: [{sys.executable}, -S, job.py]\nrepeats: 1\n")
    project.call_warm("explain", "spec.yaml", *QUICK)
    cause = first_cause(project)
    assert (cause["function"], cause["line"]) == ("rest", 2) and "time.sleep" in cause["note"]

    project.write("job.py", "import os\nos._exit(7 * ('BENCHLIB_PROFILE_BY' in os.environ))\n")
    project.call_warm("explain", "spec.yaml", *QUICK)
    (explanation,) = project.answer()["explanations"]
    assert not explanation["causes"] and "status 7" in explanation["obstacle"]


def test_a_system_that_forbids_sampling_is_named(tmp_path):
    (tmp_path / NOTES_FILE).write_text('{"pid": 1, "marks": []}')
    (tmp_path / LOG_FILE).write_text("Permission Denied: Try running again with elevated permissions\n")
    profile = collect(tmp_path, tmp_path / "err", Secrets.known())
    assert not profile["stacks"] and "forbids" in profile["obstacle"]


@pytest.mark.slow
def test_a_gate_on_a_suite_explains_the_benchmark_that_tripped_it(repository):
    suite = (
        "import work\ndef test_call(benchmark): benchmark(work.call)\ndef test_same(benchmark): benchmark(work.steady)"
    )
    repository.commit("Begin", {"work.py": WORK, "test_speed.py": suite})
    slow_down(repository)
    repository.call_warm("gate", "main", "--explain", *QUICK, "--", sys.executable, "-m", "pytest", status=1)
    assert first_cause(repository, "gate")["function"] == "collate"
    assert "| collate, work.py:10" in (repository.folder / "reports/gate.md").read_text()


@pytest.mark.slow
def test_work_in_threads_and_in_a_shell_s_children_is_found(project):
    project.write("work.py", WORK)
    script = "import sys, work\nfrom concurrent.futures import ThreadPoolExecutor as Pool\n"
    project.write("job.py", script + "for _ in range(int(sys.argv[1])): Pool(1).submit(work.steady).result()\n")
    project.edit("work.py", "20_000", "60_000_000")  # on a busy machine, py-spy may miss a shorter program
    lines = [shlex.join(["sh", "-c", f"{sys.executable} -S job.py {calls}; true"]) for calls in (1, 3)]
    project.call_warm("race", *lines, "--set", "repeats=3", "--explain", *QUICK)
    assert first_cause(project, "race")["function"] == "steady"


@pytest.mark.slow
def test_a_training_script_is_explained_by_its_own_functions(repository):
    script = """
        import torch, work
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(10**7):
            work.call()
            model(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    """
    spec = f"kind: script\ncommand: [{sys.executable}, train.py]\nrepeats: 1\nmin_seconds: 0.1\nthreads: 1\n{REVISIONS}"
    repository.commit("Begin", {"work.py": WORK, "train.py": script, "spec.yaml": spec})
    slow_down(repository)
    repository.call_warm("explain", "spec.yaml", *QUICK)
    assert first_cause(repository)["function"] == "collate"


@pytest.mark.slow
def test_a_race_of_functions_takes_its_two_entries_for_one(project, monkeypatch):
    monkeypatch.setenv("BENCHLIB_EXPLAIN_SECONDS", "1")
    monkeypatch.syspath_prepend(project.folder)
    project.write("raced.py", textwrap.dedent(WORK) + "def longer():\n    sorted(range(200_000))\n    return call()\n")
    raced = importlib.import_module("raced")
    rivals = {"old": raced.call, "new": raced.longer}
    results = benchlib.race(rivals, directory=project.folder, explain=True, repeats=1, min_seconds=0.05)
    assert results.tables["causes"]["function"][0] == "longer" and "sorted" in repr(results)


@pytest.mark.slow
def test_inference_is_explained_by_its_operators(project):
    spec = "kind: inference\ndataset: digits\nmodel: convnet\nthreads: 1\nrepeats: 1\nmin_seconds: 0.1\n"
    project.write("spec.yaml", spec + "batch_size: 16\nmatrix: {runtime: [eager, int8]}\ncompare: {axis: runtime}\n")
    project.call_warm("explain", "spec.yaml", *QUICK)
    (explanation,) = project.answer()["explanations"]
    assert explanation["rounds"] >= 6 and not explanation["obstacle"], explanation
    assert any(re.fullmatch(r"calls of aten::linear: 0, against \d", fact) for fact in explanation["facts"]), (
        explanation
    )


PLACES = {
    "select": "/python3.11/selectors.py",
    "get": "/python3.11/queue.py",
    "socket.accept": "/python3.11/socket.py",
} | dict.fromkeys(["decode", "beat", "fetch"], "/work.py")


@pytest.mark.parametrize(
    ("others", "sleepers", "wakers", "shares"),
    [
        ([(2, {"decode": 100}), (2, {"beat": 100})], {}, [], {"decode": 1}),
        ([(2, {"get": 100}), (2, {"decode": 100}), (2, {"socket.accept": 100})], {}, [], {"decode": 1}),
        ([(1, {"beat": 100}), (2, {"decode": 100})], {}, [], {"decode": 1}),
        ([(1, {"decode": 30, "get": 70}), (1, {"beat": 100})], {3: "beat"}, [], {"decode": 0.3, "select": 0.7}),
        ([(1, {"beat": 100}), (1, {"fetch": 100})], {2: "beat", 3: "fetch"}, [(3, "fetch", 1)], {"fetch": 1}),
        ([(1, {"beat": 50, "fetch": 50})] * 2, {}, [(8, "fetch", 0.5), (9, "fetch", 0.5)], {"fetch": 1}),
        (
            [(1, {"decode": 30, "get": 70}), (1, {"fetch": 100})],
            {3: "get"},
            [(2, "decode", 1)],
            {"decode": 0.3, "fetch": 0.7},
        ),
    ],
    ids=["in a worker", "a listener", "beside a worker", "a heartbeat", "a slow source", "brief threads", "two stages"],
)
def test_the_main_threads_wait_goes_to_the_threads_that_it_waits_for(tmp_path, others, sleepers, wakers, shares):
    sampled, seen = [], set()
    for number, (process, counts) in enumerate([(1, {"select": 100}), *others], 1):
        samples = [[list(PLACES).index(name)] for name, count in counts.items() for _ in range(count)]
        name = "Thread-1" if process in seen else "MainThread"
        sampled.append({"name": f'Process {process} Thread {number} "{name}"', "samples": samples})
        seen.add(process)
    frames = [{"name": name, "file": file, "line": 1} for name, file in PLACES.items()]
    (tmp_path / SAMPLES_FILE).write_text(json.dumps({"shared": {"frames": frames}, "profiles": sampled}))
    notes = {"pid": 1, "sleepers": {number: [name, PLACES[name]] for number, name in sleepers.items()}}
    (tmp_path / NOTES_FILE).write_text(json.dumps(notes | {"wakers": wakers}))
    stacks = collect(tmp_path, tmp_path / "stderr", Secrets([]))["stacks"]
    assert {stack[-1].name: share for stack, share in stacks} == pytest.approx(shares)


THREADED = """
    import queue, threading, time
    from concurrent.futures import ThreadPoolExecutor

    def beat(stopped=threading.Event()):
        while not stopped.is_set():
            time.sleep(0.001)

    def fetch():
        time.sleep(0.04)

    def produce():
        while True:
            items.put(fetch())

    def upload():
        time.sleep(0.035)

    def pooled():
        unawaited.submit(upload)
        pool.submit(fetch).result()

    def prefetched():
        if not source.is_alive():
            source.start()
        items.get()

    def brief():
        ticker = threading.Thread(target=beat, args=[stopped := threading.Event()])
        worker = threading.Thread(target=fetch)
        ticker.start(), worker.start(), worker.join(), stopped.set(), ticker.join()

    pool, unawaited, items = ThreadPoolExecutor(1), ThreadPoolExecutor(1), queue.Queue(1)
    source = threading.Thread(target=produce, daemon=True)
    threading.Thread(target=beat, daemon=True).start()
"""


@pytest.mark.slow
@pytest.mark.parametrize("function", ["pooled", "prefetched", "brief"])
def test_threads_that_nothing_waits_for_are_no_cause(project, function):
    project.write("work.py", THREADED)
    project.write("spec.yaml", f"kind: function\nfunction: work.py:{function}\nrepeats: 1\nmin_seconds: 0.1\n")
    project.call_warm("explain", "spec.yaml", *QUICK)
    cause = first_cause(project)
    assert cause["function"] == "fetch" and float(cause["share"]) > 0.85


def models(width, extra):
    return MODEL.format(width=width, extra=""), MODEL.format(width=width, extra=f"        {extra}\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "versions", "function", "fact"),
    [
        (
            LOADERS + "kind: loader\nepochs: 1\n",
            (LOADER.format(steps=10), LOADER.format(steps=80_000)),
            "normalise",
            None,
        ),
        (
            MODELS + STEP.format(128),
            models(128, "x = x.sort().values"),
            "aten::sort",
            "calls of aten::sort: 1, against 0",
        ),
        (
            MODELS + STEP.format(16) + "framework: pytorch-compiled\n",
            models(16, "torch._dynamo.graph_break()"),
            "graph break in Model.forward",
            "a graph break at work.py:12",
        ),
    ],
    ids=["worker", "operator", "graph break"],
)
def test_a_change_in_a_loader_or_a_model_is_named_first(repository, spec, versions, function, fact):
    repository.commit("Begin", {"before.py": versions[0], "spec.yaml": f"{spec}repeats: 1\n"})
    repository.write("work.py", versions[1])
    repository.call_warm("explain", "spec.yaml", *QUICK)
    assert first_cause(repository)["function"] == function
    assert not fact or any(said.startswith(fact) for said in repository.answer()["explanations"][0]["facts"])


@pytest.mark.slow
def test_a_workers_first_moments_are_seen_and_the_wait_for_the_sampler_is_not_timed(project):
    loader = """
        import time
        from torch.utils.data import DataLoader

        def connect(worker):
            time.sleep(0.1)

        def make_loader():
            return DataLoader(range(8), batch_size=4, num_workers=1, worker_init_fn=connect)
    """
    project.write("work.py", loader)
    project.write("spec.yaml", "kind: loader\nloader: work.py:make_loader\nrepeats: 1\n")
    project.call_warm("explain", "spec.yaml", *QUICK)
    cause = first_cause(project)
    assert cause["function"] == "connect" and float(cause["share"]) > 0.4
    records = [json.loads(file.read_text()) for file in project.folder.glob("results/.state/run/explain/trials/*.json")]
    assert 0.1 < min(record["metrics"]["first_epoch_seconds"] for record in records if "metrics" in record) < 0.3


@pytest.mark.slow
@pytest.mark.parametrize(("prolonged", "seconds"), [(1, 0.3), (3, 0.8)])
def test_both_sides_are_profiled_longer_only_for_a_slow_start_in_every_trial_of_one(project, prolonged, seconds):
    for name in ("before.py", "work.py"):
        project.write(name, textwrap.dedent(WORK))
    rivals = "matrix: {function: [before.py:call, work.py:call]}\ncompare: {axis: function}\n"
    project.write("spec.yaml", f"kind: function\n{rivals}repeats: 3\nmin_seconds: 0.05\n")
    project.run_warm("spec.yaml")
    for name, record in project.records().items():
        is_prolonged = record["settings"]["function"] == "work.py:call" and record["repeat"] > 3 - prolonged
        record["metrics"]["warmup_seconds"] = 0.2 if is_prolonged else 0.01
        (project.folder / "results/trials" / name).write_text(json.dumps(record))
    project.call_warm("explain", "spec.yaml", *QUICK)
    profiled = project.folder.glob("results/.state/run/explain/trials/*.json")
    assert {json.loads(path.read_text())["settings"]["min_seconds"] for path in profiled} == {seconds}
