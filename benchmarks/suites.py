"""Gates on a project's own suite: `python -m benchmarks.suites CASE...`.

planted       one of the benchmarks does 10% more work; the gate must trip and name it alone
harmless      the library changes in a function that no benchmark calls; the gate must exit with 0
busy          as planted, beside one busy process for each core
scaling       the time of a harmless gate with ten times the benchmarks, against that with the usual number
compare-fail  the counts of planted and harmless for pytest-benchmark's `--benchmark-compare-fail`
asv           the same for `asv continuous`
agreement     benchlib's times against those of a project's own tool, for each --project FOLDER:COMMAND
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
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median

CASES = ("planted", "harmless", "busy", "scaling", "compare-fail", "asv", "agreement")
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
# From the number of benchmarks and the slower one, to the exit status, the benchmarks named, and the seconds.
Run = Callable[[int, int | None], tuple[int, list[str], float]]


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
    with project(count) as folder:
        change(folder, count, slower)
        started, suite = time.perf_counter(), [sys.executable, "-m", "pytest", "bench/"]
        done = call(
            folder, sys.executable, "-m", "benchlib", "gate", "main", "--json", "--explain-seconds=0", "--", *suite
        )
        seconds, (spec,) = time.perf_counter() - started, json.loads(done.stdout)["specs"]
    changed = (pair for pair in spec["comparisons"] if pair["verdict"] in ("slower", "faster"))
    return done.returncode, [pair["settings"]["benchmark"].rpartition("_")[2] for pair in changed], seconds


def compare_fail(arguments: argparse.Namespace) -> None:
    """Planted and harmless runs alternate, and each harmless one is saved as the baseline of the next two."""
    tallies = [Tally("compare_fail", is_planted) for is_planted in (True, False)]
    with project(arguments.benchmarks) as folder:
        suite = [arguments.python, "-B", "-m", "pytest", "bench/"]
        call(folder, *suite, "--benchmark-autosave", PYTHONPATH="src").check_returncode()
        suite += ["--benchmark-compare", f"--benchmark-compare-fail=min:{PEER_PERCENT}%"]

        def run(count: int, slower: int | None) -> tuple[int, list[str], float]:
            change(folder, count, slower)
            started = time.perf_counter()
            done = call(folder, *suite, *["--benchmark-autosave"] * (slower is None), PYTHONPATH="src")
            lines = (line.split() for line in (done.stdout + done.stderr).splitlines() if "has failed" in line)
            named = sorted({words[0].rpartition("_")[2] for words in lines})
            return int(bool(done.returncode)), named, time.perf_counter() - started

        for _, tally in product(range(arguments.runs), tallies):
            tally.add(run, arguments.benchmarks)
    print(*tallies, sep="\n")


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


class Tally:
    def __init__(self, title: str, is_planted: bool) -> None:
        self.title, self.is_planted = f"{title}, {'planted' if is_planted else 'harmless'}", is_planted
        self.outcomes: list[tuple[int, bool, float]] = []

    def add(self, run: Run, count: int) -> None:
        slower = random.Random(len(self.outcomes)).randrange(count) if self.is_planted else None
        status, named, seconds = run(count, slower)
        self.outcomes.append((status, named == [str(slower)], seconds))
        found = f"planted {slower}, named {named}, status {status}, {seconds:.0f} s"
        print(f"{self.title}, run {len(self.outcomes)}: {found}", flush=True)

    def __str__(self) -> str:
        tripped, passed = (sum(status == wanted for status, _, _ in self.outcomes) for wanted in (1, 0))
        alone = sum(status == 1 and is_alone for status, is_alone, _ in self.outcomes)
        counts = f"tripped in {tripped}" + f", named it alone in {alone}" * self.is_planted + f", passed in {passed}"
        middle = median(seconds for _, _, seconds in self.outcomes)
        return f"{self.title}: of {len(self.outcomes)}, {counts}; median {middle:.0f} s"


def count_runs(title: str, run: Run, arguments: argparse.Namespace, is_planted: bool) -> None:
    tally = Tally(title, is_planted)
    for _ in range(arguments.runs):
        tally.add(run, arguments.benchmarks)
    print(tally)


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
    """The tools cannot take turns, and a shared host can halve its speed between them. So their best runs count too."""
    folder, _, command = written.partition(":")
    pairs: dict[str, list[tuple[float, float]]] = {}
    for number in range(runs):
        with tempfile.TemporaryDirectory() as scratch:
            tools = [own_times, our_times][:: -1 if number % 2 else 1]
            times = {tool: tool(Path(folder).resolve(), shlex.split(command), Path(scratch)) for tool in tools}
        for name, seconds in times[own_times].items():
            pairs.setdefault(name, []).append((times[our_times][name], seconds))
        ratio = geometric_mean(found[-1][0] / found[-1][1] for found in pairs.values())
        print(f"{folder}, run {number + 1}: {ratio:.3f}", flush=True)
    for title, summary in (("all runs", geometric_mean), ("best runs", min)):
        sides = {name: zip(*found, strict=True) for name, found in pairs.items()}
        ratios = {name: summary(ours) / summary(theirs) for name, (ours, theirs) in sides.items()}
        apart = {name: round(ratio, 2) for name, ratio in ratios.items() if not 1 / 1.1 <= ratio <= 1.1}
        spread = f"{median(ratios.values()):.3f} ({min(ratios.values()):.2f} to {max(ratios.values()):.2f})"
        print(f"{folder}, {title}: ours ÷ theirs {spread}, {len(ratios) - len(apart)} of {len(ratios)} within 10%")
        print(f"  further apart: {apart}")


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
                count_runs("busy" if case == "busy" else "idle", gate, arguments, is_planted=case != "harmless")
        elif case == "compare-fail":
            compare_fail(arguments)
        elif case == "asv":
            for is_planted in (True, False):
                count_runs(case, partial(asv_continuous, python=arguments.python), arguments, is_planted)
        elif case == "scaling":
            scaling(arguments)
        else:
            for written in arguments.project:
                agreement(written, arguments.runs)


if __name__ == "__main__":
    main()
