"""Gates on a project's own suite: `python -m benchmarks.suites CASE...`.

planted    one of the benchmarks does 10% more work; the gate must trip and name it alone
harmless   the library changes in a function that no benchmark calls; the gate must exit with 0
busy       as planted, beside one busy process for each core
scaling    the time of a harmless gate with ten times the benchmarks, against that with the usual number
peers      the counts of planted and harmless for `--benchmark-compare-fail` and `asv continuous`
agreement  benchlib's times against those of a project's own tool, for each --project FOLDER:COMMAND
"""

import argparse
import contextlib
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import fmean, geometric_mean, median

CASES = ("planted", "harmless", "busy", "scaling", "peers", "agreement")
# Each works through its `items` once. A planted one gets a tenth more of them.
WORK = (
    "sum(item * item for item in items)",
    "{item: str(item) for item in items}",
    "[json.dumps({'id': item}) for item in items]",
    "' '.join(f'{item:x}'.upper() for item in items)",
    "[Point(item, item).norm() for item in items]",
)
SIZES = (100, 200, 500, 1000, 2000, 300, 700, 1500)
LIBRARY = """import json


class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def norm(self):
        return (self.x**2 + self.y**2) ** 0.5
"""
# The peers get the threshold that lies halfway between the two truths.
PEER_PERCENT = 5


def library(count: int, slower: int | None = None) -> str:
    functions = (
        f"\n\ndef work_{number}():\n    items = range(1000, {1000 + size + size // 10 * (number == slower)})\n"
        f"    return {WORK[number % len(WORK)]}\n"
        for number in range(count)
        for size in [SIZES[number % len(SIZES)]]
    )
    return LIBRARY + "".join(functions)


def call(folder: Path, *words: str, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, cwd=folder, env=os.environ | variables, capture_output=True, text=True)


def commit(folder: Path) -> None:
    call(folder, "git", "add", ".")
    call(folder, "git", "-c", "user.name=A", "-c", "user.email=a@example.org", "commit", "-m", "A change")


@contextlib.contextmanager
def project(count: int) -> Iterator[Path]:
    """A repository with the same benchmarks for pytest and for asv."""
    tests = (f"\n\ndef test_{number}(benchmark):\n    assert benchmark(lib.work_{number})\n" for number in range(count))
    times = (f"\n\ndef time_{number}():\n    lib.work_{number}()\n" for number in range(count))
    # asv's environment gets the one module by a copy, so that it needs no index of packages.
    install = "python -c \"import shutil, site; shutil.copy('{build_dir}/src/lib.py', site.getsitepackages()[0])\""
    asv = {"version": 1, "project": "lib", "repo": ".", "branches": ["main"], "environment_type": "virtualenv"}
    asv |= {"build_command": [], "install_command": [install], "uninstall_command": []}
    files = {
        "src/lib.py": library(count),
        "bench/test_lib.py": "import lib\n" + "".join(tests),
        "benchmarks/__init__.py": "",
        "benchmarks/times.py": "import lib\n" + "".join(times),
        "asv.conf.json": json.dumps(asv),
        ".gitignore": "__pycache__\n.benchmarks\n",
    }
    with tempfile.TemporaryDirectory() as name:
        for file, text in files.items():
            Path(name, file).parent.mkdir(exist_ok=True)
            Path(name, file).write_text(text)
        call(Path(name), "git", "init", "--initial-branch=main")
        commit(Path(name))
        yield Path(name)


def change(folder: Path, count: int, slower: int | None) -> None:
    (folder / "src/lib.py").write_text(library(count, slower) + "\n\ndef unused():\n    return 1\n")


def gate(count: int, slower: int | None) -> tuple[int, list[str], float]:
    """Its exit status, the benchmarks that it names, and its seconds."""
    with project(count) as folder:
        change(folder, count, slower)
        started, suite = time.perf_counter(), [sys.executable, "-m", "pytest", "bench/"]
        done = call(
            folder, sys.executable, "-m", "benchlib", "gate", "main", "--json", "--explain-seconds=0", "--", *suite
        )
        seconds, (spec,) = time.perf_counter() - started, json.loads(done.stdout)["specs"]
    changed = (pair for pair in spec["comparisons"] if pair["verdict"] in ("slower", "faster"))
    return done.returncode, [pair["settings"]["benchmark"].rpartition("_")[2] for pair in changed], seconds


def compare_fail(count: int, slower: int | None, python: str) -> tuple[int, list[str], float]:
    with project(count) as folder:
        started, suite = time.perf_counter(), [python, "-B", "-m", "pytest", "bench/"]
        call(folder, *suite, "--benchmark-autosave", PYTHONPATH="src").check_returncode()
        change(folder, count, slower)
        options = ["--benchmark-compare", f"--benchmark-compare-fail=min:{PEER_PERCENT}%"]
        done = call(folder, *suite, *options, PYTHONPATH="src")
    lines = (line.split() for line in (done.stdout + done.stderr).splitlines() if "has failed" in line)
    named = sorted({words[0].rpartition("_")[2] for words in lines})
    return int(bool(done.returncode)), named, time.perf_counter() - started


def asv_continuous(count: int, slower: int | None, python: str) -> tuple[int, list[str], float]:
    with project(count) as folder:
        change(folder, count, slower)
        commit(folder)
        started, asv = time.perf_counter(), [python, "-m", "asv"]
        call(folder, *asv, "machine", "--yes", HOME=str(folder)).check_returncode()
        options = ["--factor", str(1 + PEER_PERCENT / 100), "HEAD~1", "HEAD"]
        done = call(folder, *asv, "continuous", *options, HOME=str(folder), **pip_settings())
    if "BENCHMARKS" not in done.stdout and "PERFORMANCE" not in done.stdout:
        sys.exit(done.stdout + done.stderr)
    rows = (line for line in done.stdout.splitlines() if line.startswith(("| +", "| -")) and "time_" in line)
    named = [row.rpartition("time_")[2].strip("| ") for row in rows]
    return int(bool(done.returncode)), named, time.perf_counter() - started


def pip_settings() -> dict[str, str]:
    """asv keeps its machine's description in HOME, so it gets another, where pip would miss its configuration."""
    return {"XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME", str(Path.home() / ".config"))}


def count_runs(title: str, run, arguments: argparse.Namespace, is_planted: bool) -> None:
    outcomes = []
    for number in range(arguments.runs):
        slower = random.Random(number).randrange(arguments.benchmarks) if is_planted else None
        status, named, seconds = run(arguments.benchmarks, slower)
        outcomes.append((status, named == [str(slower)], seconds))
        print(
            f"{title}, run {number + 1}: planted {slower}, named {named}, status {status}, {seconds:.0f} s", flush=True
        )
    tripped, passed = (sum(status == wanted for status, _, _ in outcomes) for wanted in (1, 0))
    alone = f", named it alone in {sum(status == 1 and is_alone for status, is_alone, _ in outcomes)}" * is_planted
    middle = median(seconds for _, _, seconds in outcomes)
    print(f"{title}: of {len(outcomes)}, tripped in {tripped}{alone}, passed in {passed}; median {middle:.0f} s")


@contextlib.contextmanager
def busy() -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def scaling(arguments: argparse.Namespace) -> None:
    seconds = {count: [] for count in (arguments.benchmarks, 10 * arguments.benchmarks)}
    for _, count in product(range(arguments.runs), seconds):
        status, _, taken = gate(count, None)
        seconds[count].append(taken)
        print(f"scaling: {count} benchmarks, status {status}, {taken:.0f} s", flush=True)
    few, many = map(median, seconds.values())
    print(f"scaling: ten times the benchmarks took {many / few:.1f} times as long")


def own_times(folder: Path, words: list[str], scratch: Path) -> dict[str, float]:
    """The mean of a call by pytest-benchmark or, with --codspeed, by pytest-codspeed; or asv's median."""
    if Path(words[0]).name == "asv":
        configuration = json.loads((folder / "asv.conf.json").read_text())
        configuration |= {"repo": str(folder), "benchmark_dir": str(folder / "benchmarks")}
        configuration |= {f"{name}_dir": str(scratch / name) for name in ("results", "env", "html")}
        (scratch / "asv.conf.json").write_text(json.dumps(configuration | {"branches": ["HEAD"]}))
        asv, variables = str(folder / words[0]), {"HOME": str(scratch), "PYTHONPATH": str(folder)}
        head = call(folder, "git", "rev-parse", "HEAD").stdout.strip()
        call(scratch, asv, "machine", "--yes", **variables)
        chosen = [word for word in words[1:] if word != "run"]
        options = ["--python=same", f"--set-commit-hash={head}", *chosen]
        call(scratch, asv, "run", *options, ASV_PYTHONPATH=str(folder), **variables)
        results = json.loads(next(scratch.glob(f"results/*/{head[:8]}*.json")).read_text())["results"]
        return {name: columns[0][0] for name, columns in results.items() if columns[0] and not columns[1]}
    if "--codspeed" in words:
        call(folder, *words, "-pno:cacheprovider", CODSPEED_PROFILE_FOLDER=str(scratch))
        found = json.loads(next(scratch.glob("results/*.json")).read_text())["benchmarks"]
        return {one["uri"]: one["stats"]["mean_ns"] / 1e9 for one in found}
    options = [f"--benchmark-json={scratch / 'own.json'}", f"--benchmark-storage={scratch}", "-pno:cacheprovider"]
    call(folder, *words, *options)
    return {
        one["fullname"]: one["stats"]["mean"] for one in json.loads((scratch / "own.json").read_text())["benchmarks"]
    }


def our_times(folder: Path, words: list[str], scratch: Path) -> dict[str, float]:
    spec = {"kind": "suite", "relative_to": str(folder), "command": words, "repeats": 3, "min_seconds": 0.1}
    (scratch / "suite.yaml").write_text(json.dumps(spec))
    (answer,) = json.loads(call(scratch, sys.executable, "-m", "benchlib", "run", "suite.yaml", "--json").stdout)[
        "specs"
    ]
    return {value["settings"]["benchmark"]: value["value"] for value in answer["values"]}


def agreement(written: str, runs: int) -> None:
    folder, _, command = written.partition(":")
    ratios: dict[str, list[float]] = {}
    for number in range(runs):
        with tempfile.TemporaryDirectory() as scratch:
            tools = [own_times, our_times][:: -1 if number % 2 else 1]
            times = {tool: tool(Path(folder).resolve(), shlex.split(command), Path(scratch)) for tool in tools}
        for name, seconds in times[own_times].items():
            ratios.setdefault(name, []).append(times[our_times][name] / seconds)
        print(f"{folder}, run {number + 1}: {geometric_mean(found[-1] for found in ratios.values()):.3f}", flush=True)
    typical = sorted(map(geometric_mean, ratios.values()))
    within = fmean(1 / 1.1 <= ratio <= 1.1 for ratio in typical)
    spread = f"{median(typical):.3f} ({typical[0]:.2f} to {typical[-1]:.2f})"
    print(f"{folder}: {len(typical)} benchmarks, ours ÷ theirs {spread}, {within:.0%} within 10%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--benchmarks", type=int, default=40)
    parser.add_argument("--project", action="append", default=[], metavar="FOLDER:COMMAND")
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has pytest-benchmark and asv")
    arguments = parser.parse_args()
    for case in arguments.cases:
        if case in ("planted", "harmless", "busy"):
            with busy() if case == "busy" else contextlib.nullcontext():
                count_runs(case, gate, arguments, is_planted=case != "harmless")
        elif case == "peers":
            for peer, is_planted in product((compare_fail, asv_continuous), (True, False)):
                title = f"{peer.__name__}, {'planted' if is_planted else 'harmless'}"
                count_runs(title, lambda *given, peer=peer: peer(*given, arguments.python), arguments, is_planted)
        elif case == "scaling":
            scaling(arguments)
        else:
            for written in arguments.project:
                agreement(written, arguments.runs)


if __name__ == "__main__":
    main()
