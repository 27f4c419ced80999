"""Trials that start from a fork server are as separate, and as obedient to their settings, as fresh ones."""

import json
import os
import tempfile
import textwrap
from pathlib import Path

import jobs
import psutil
import pytest

WITNESS = """
    import json, os, random, signal, tempfile, time
    import numpy, torch

    def batches(name, act=None):
        seen = {
            "name": name,
            "pid": os.getpid(),
            "marked": hasattr(torch, "mark"),
            "threads": torch.get_num_threads(),
            "colour": os.environ.get("COLOUR"),
            "temporary": tempfile.gettempdir(),
            "cache": os.environ["TORCHINDUCTOR_CACHE_DIR"],
            "hash": hash("text"),
            "luck": LUCK,
            "product": float((torch.ones(600, 600) @ torch.ones(600, 600))[0, 0]),
        }
        torch.mark = True
        with open("seen.jsonl", "a") as stream:
            print(json.dumps(seen), file=stream)
        print("said by", name)
        if name == "hangs":
            time.sleep(1000)
        if name == "crashes":
            os.kill(os.getpid(), signal.SIGSEGV)
        if name == "parricide":
            os.kill(int(open(f"/proc/{os.getppid()}/stat").read().rpartition(")")[2].split()[1]), signal.SIGKILL)
        if name == "large":
            torch.kept = b"x" * 300_000_000
        return [torch.zeros(2, 3)] * 2

    LUCK = [random.random(), numpy.random.rand(), float(torch.rand(1, dtype=torch.float64))]
"""
SPEC = "kind: loader\nloader: witness.py:batches\n"


def was_forked(record):
    return record["observed"]["start"] == "forked"


def witnessed(project, spec, is_warm=True, **options):
    project.write("witness.py", WITNESS)
    project.write("spec.yaml", SPEC + spec)
    (project.run_warm if is_warm else project.run)(**options)
    return [json.loads(line) for line in (project.folder / "seen.jsonl").read_text().splitlines()]


def test_forks_share_nothing_and_honour_their_settings(project):
    cells = "[{threads: 1, env.COLOUR: red}, {threads: 2, env.COLOUR: blue}]"
    matrix = "matrix: {loader.name: [a, b], threads: [1, 2], env.COLOUR: [red, blue]}"
    # Through Snakemake, which sets thread counts of its own.
    seen = witnessed(project, f"{matrix}\nexclude: {cells}\nrepeats: 2", is_warm=False)
    records = project.records().values()
    assert len(seen) == 8 and all(map(was_forked, records))
    assert {(each["threads"], each["colour"]) for each in seen} == {(1, "blue"), (2, "red")}
    assert {each["product"] for each in seen} == {600} and not any(each["marked"] for each in seen)
    for private in ("pid", "temporary", "cache"):
        assert len({each[private] for each in seen}) == 8
    assert len({number for each in seen for number in each["luck"]}) == 24
    # A server for each environment, and none for two repeats.
    assert len({each["hash"] for each in seen}) == 4
    assert all(each["imports"] == {} and each["metrics"]["trial_cpu_seconds"] > 0 for each in records)
    logs = [log.read_text().count("said by") for log in project.folder.glob("results/trials/*.log")]
    assert logs == [1] * 8


@pytest.mark.slow
def test_a_fork_that_fails_takes_no_other_trial_with_it(project):
    with tempfile.TemporaryDirectory(dir="/tmp") as own:
        matrix = "matrix: {loader.name: [a, hangs, b, crashes, c, parricide, d]}\nrepeats: 1\ntimeout: 12"
        seen = witnessed(project, matrix, status=1, env=os.environ | {"TMPDIR": own})
        assert not list(Path(own).glob("benchlib-*"))
        assert not [each for each in psutil.process_iter(["cmdline"]) if own in " ".join(each.info["cmdline"] or [])]
    ended = {row["loader.name"]: (row["status"], row["reason"][:17]) for row in project.table("trials")}
    assert ended == dict.fromkeys("abcd", ("ok", "")) | {
        "hangs": ("timeout", "still running at "),
        "crashes": ("error", "killed by SIGSEGV"),
        "parricide": ("error", "killed by SIGKILL"),
    }
    assert not any(psutil.pid_exists(each["pid"]) for each in seen)


@pytest.mark.slow
def test_memory_is_that_of_a_fresh_interpreter(project):
    witnessed(project, "matrix: {loader.name: [small, large], fork_server: [true, false]}\nrepeats: 1")
    assert all(was_forked(each) == each["settings"]["fork_server"] for each in project.records().values())
    used = {
        (row["loader.name"], row["fork_server"]): float(row["peak_memory_bytes"]) for row in project.table("trials")
    }
    assert used["large", "true"] - used["small", "true"] == pytest.approx(300e6, rel=0.25)
    # A test beside this one takes a share of the fresh interpreter's library pages.
    assert 0.9 < used["large", "true"] / used["large", "false"] < 1.4


# What a forked trial asks of torch before it imports the user's code.
AS_TORCH = """
from random import Random
from types import SimpleNamespace as Part
default_generator, backends = Random(), Part(mkldnn=Part(matmul=Part(fp32_precision="none")))
get_num_threads = is_grad_enabled = are_deterministic_algorithms_enabled = get_float32_matmul_precision = lambda: 1
"""
UNFIT = {
    "started a thread": "import threading, time; threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
    "opened a device": "device = open('/dev/zero')",
    "bound the process to cores": "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])",
    "": "",
}


def test_imports_that_are_unfit_to_fork_get_a_fresh_interpreter(project):
    """Libraries in the place of torch."""
    homes = [str(project.folder / f"{number}/site-packages") for number in range(len(UNFIT))]
    for home, code in zip(homes, UNFIT.values(), strict=True):
        project.write(f"{home}/torch.py", code + AS_TORCH)
    project.write("own.py", "import sys, torch\ndel sys.modules['torch']\ndef batches(): return [[1, 2]]")
    rivals = f"matrix: {{env.PYTHONPATH: {homes}}}\ncompare: {{axis: env.PYTHONPATH, baseline: {homes[-1]}}}"
    project.write("spec.yaml", f"kind: loader\nloader: own.py:batches\nrepeats: 1\n{rivals}")
    project.run_warm()
    for name, record in project.records().items():
        why = list(UNFIT)[homes.index(record["settings"]["env.PYTHONPATH"])]
        log = (project.folder / "results/trials" / name).with_suffix(".log").read_text()
        assert (was_forked(record), f"no fork server: importing {why}" in log) == (not why, bool(why))
    notes = [row["note"] for row in project.headline("samples_per_s", "env.PYTHONPATH").values()]
    assert ["started fresh and the baseline forked" in note for note in notes] == [True, True, True, False]


def test_servers_import_side_by_side_before_the_first_trial(project):
    """In the place of torch, a library whose import ends only once both environments have begun it."""
    library = """
        import os, time
        open(f"began-{os.environ['SIDE']}", "w").close()
        while not (os.path.exists("began-a") and os.path.exists("began-b")):
            time.sleep(0.01)
        """
    project.write("site-packages/torch.py", textwrap.dedent(library) + AS_TORCH)
    project.write("own.py", "import sys, torch\ndel sys.modules['torch']\ndef batches(): return [[1, 2]]")
    settings = f"env: {{PYTHONPATH: {project.folder}/site-packages}}\ntimeout: 30\nrepeats: 1"
    project.write("spec.yaml", f"kind: loader\nloader: own.py:batches\n{settings}\nmatrix: {{env.SIDE: [a, b]}}")
    project.run_warm()
    assert [was_forked(each) for each in project.records().values()] == [True, True]


def test_repeats_whose_servers_start_together_have_an_interpreter_each(project):
    project.write("own.py", "open('hashes', 'a').write(f\"{hash('text')} \")\ndef work(): ...")
    project.write("spec.yaml", "kind: function\nfunction: own.py:work\nmin_seconds: 0\nrepeats: 3")
    jobs.measure(project)
    assert [was_forked(record) for record in project.records().values()] == [True] * 3
    assert len(set((project.folder / "hashes").read_text().split())) == 3


def test_your_code_decides_what_is_imported_and_how(project):
    project.write(
        "lean.py",
        "import sys\ndef unused(): import torch\ndef batches(): return [[1] * (2 + ('torch' in sys.modules))]",
    )
    project.write(
        "alone.py",
        """
        import os
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
        import torch
        def batches(): return [[1] * torch.get_num_threads()]
        """,
    )
    project.write(
        "spec.yaml", "kind: loader\nmatrix: {loader: [lean.py:batches, alone.py:batches]}\nthreads: 2\nrepeats: 1"
    )
    project.run_warm()
    assert [row["samples"] for row in project.table("trials")] == ["2", "1"]
