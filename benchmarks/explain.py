"""Whether `benchlib explain` names what was planted: `python -m benchmarks.explain [CASE ...] [--runs N] [--busy N]`.

Each run is a new repository, whose two sides differ by one planted change, and by a comment that
moves every line. A run is right if the first row of its causes lies at the change. Identical code must get no row.
The seconds are those of the whole command, with its verdict, and those of the profiling alone.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

REVISIONS = "matrix: {revision: [main, working-tree]}\ncompare: {axis: revision}\n"
FUNCTIONS, STEPS = 30, 4000
STAGE = """
def stage_{number}():
    x = 1.0
    for _ in repeat(None, {steps}):
        x = x * 1.0000001
{extra}    return x
"""
LOADER = """
from itertools import repeat

import torch
from torch.utils.data import DataLoader


def work(steps):
    x = 1.0
    for _ in repeat(None, steps):
        x = x * 1.0000001


def decode():
    work(76_000)


def normalise():
    work({steps})


class Items(torch.utils.data.Dataset):
    def __len__(self):
        return 384

    def __getitem__(self, index):
        decode()
        normalise()
        return torch.full([4], float(index))


def make_loader():
    return DataLoader(Items(), batch_size=16, num_workers=1)
"""
MODEL = """
import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear({width}, {width}) for _ in range(4))

    def forward(self, x):
        for layer in self.layers[:2]:
            x = layer(x).relu()
{extra}        for layer in self.layers[2:]:
            x = layer(x).relu()
        return x
"""
# Two files and not two revisions, so that the rivals share an import of torch.
RIVALS = "matrix: {{{0}: [before.py:{1}, work.py:{1}]}}\ncompare: {{axis: {0}}}\n"
MODELS, LOADERS = RIVALS.format("model", "Model"), RIVALS.format("loader", "make_loader")
STEP = "kind: step\ninput_shape: [{0}]\nclasses: {0}\nbatch_size: {0}\nthreads: 1\n"


def stages(steps: int = STEPS, extra: str = "", calls: str = "") -> str:
    """Thirty functions of equal cost. The arguments change the seventeenth, and `calls` the function that calls all."""
    header = "import hashlib\nimport time\nfrom itertools import repeat\n\nBYTES = bytes(1 << 24)\n"
    changes = {17: {"steps": steps, "extra": f"    {extra}\n" * bool(extra)}}
    parts = [STAGE.format(number=n, **changes.get(n, {"steps": STEPS, "extra": ""})) for n in range(FUNCTIONS)]
    lines = [f"    stage_{number}()\n" for number in range(FUNCTIONS)]
    return "\n".join([header, *parts, "def call():\n" + "".join(lines) + f"    {calls}\n" * bool(calls)])


class Case(NamedTuple):
    spec: str
    before: str
    after: str
    # What the first cause's `function` may be, with None for no cause; and its true share, where that is known.
    expected: list[str | None]
    share: float | None = None


def _seconds(statement: str) -> float:
    """The quickest of some runs of it among the stages."""
    names: dict[str, Any] = {}
    exec(stages(), names)

    def once() -> float:
        started = time.perf_counter()
        exec(statement, names)
        return time.perf_counter() - started

    return min(once() for _ in range(20))


def case_of(name: str) -> Case:
    function, twentieth = "kind: function\nfunction: work.py:call\n" + REVISIONS, _seconds("call()") / 20
    hashed = round(100_000 * twentieth / _seconds("hashlib.md5(BYTES[:100_000])"))
    larger = round(STEPS * (FUNCTIONS - 1) / 19)  # a twentieth of the call
    operator, graph_break = "        x = x.cumsum(1)\n", "        torch._dynamo.graph_break()\n"
    return {
        "function": Case(function, stages(), stages(STEPS + STEPS * FUNCTIONS // 20), ["stage_17"], 0.05),
        "identical": Case(function, stages(), stages(), [None]),
        "sleep": Case(function, stages(), stages(extra=f"time.sleep({twentieth:.6f})"), ["stage_17"]),
        "native": Case(function, stages(), stages(extra=f"hashlib.md5(BYTES[:{hashed}])"), ["stage_17"]),
        "extra-call": Case(function, stages(larger), stages(larger, calls="stage_17()"), ["stage_17"], 0.05),
        "loader": Case(
            LOADERS + "kind: loader\nepochs: 1\nrepeats: 3\n",
            *(LOADER.format(steps=steps) for steps in (4000, 8000)),
            ["normalise"],
            0.05,
        ),
        "operator": Case(
            MODELS + STEP.format(256) + "repeats: 3\n",
            *(MODEL.format(width=256, extra=extra) for extra in ("", operator)),
            ["aten::cumsum", "aten::flip"],  # its backward pass adds the second, at about the same cost
        ),
        "graph-break": Case(
            MODELS + STEP.format(64) + "repeats: 3\nframework: pytorch-compiled\n",
            *(MODEL.format(width=64, extra=extra) for extra in ("", graph_break)),
            ["graph break in Model.forward"],
        ),
    }[name]


def plant(case: Case, folder: Path) -> None:
    (folder / "spec.yaml").write_text(case.spec)
    (folder / "before.py").write_text(case.before)
    (folder / "work.py").write_text(case.before)
    author = ["-c", "user.name=A. Tester", "-c", "user.email=tester@example.org"]
    for words in (["init", "--quiet", "--initial-branch=main"], ["add", "."], ["commit", "--quiet", "-m", "Begin"]):
        subprocess.run(["git", *author, *words], cwd=folder, check=True)
    (folder / "work.py").write_text("# This moves every line.\n\n" + case.after)


def explained(folder: Path, assignments: list[str]) -> tuple[dict[str, Any], float, float]:
    """The explanation, the command's seconds, and those from the start of profiling on."""
    command = [sys.executable, "-m", "benchlib", "explain", "spec.yaml", "--json"]
    command += [f"--set={assignment}" for assignment in assignments]
    started = profiling = time.perf_counter()
    with tempfile.TemporaryFile() as answer:
        with subprocess.Popen(command, cwd=folder, stdout=answer, stderr=subprocess.PIPE, text=True) as process:
            printed = []
            for line in process.stderr or ():
                printed.append(line)
                profiling = time.perf_counter() if line.startswith("Profiling.") else profiling
        ended = time.perf_counter()
        if process.returncode:
            sys.exit("".join(printed))
        answer.seek(0)
        return json.load(answer)["specs"][0]["explanations"][0], ended - started, ended - profiling


def main() -> None:
    names = ["function", "identical", "sleep", "native", "extra-call", "loader", "operator", "graph-break"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--busy", type=int, default=0, help="so many processes spin meanwhile")
    parser.add_argument("--set", action="append", default=[], help="for the specs: repeats=3 shortens the verdict")
    arguments = parser.parse_args()
    cases = {name: case_of(name) for name in arguments.cases or names}
    with ExitStack() as running:
        for _ in range(arguments.busy):
            running.callback(running.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"])).kill)
        for name, case in cases.items():
            right = covered = 0
            for run in range(1, arguments.runs + 1):
                with tempfile.TemporaryDirectory() as folder:
                    plant(case, Path(folder))
                    found, seconds, profiling = explained(Path(folder), arguments.set)
                first = found["causes"][0] if found["causes"] else None
                is_right = found["rounds"] > 0 and (first and first["function"]) in case.expected
                right += is_right
                covered += bool(is_right and first and case.share and first["low"] <= case.share <= first["high"])
                said = "{function} {share:.3f} ({low:.3f} to {high:.3f})".format(**first) if first else "no cause"
                said += f", {len(found['causes'])} in all, {found['rounds']} rounds {found['obstacle'] or ''}".rstrip()
                print(f"{name} {run}: {said}; {seconds:.1f} s, of which profiling {profiling:.1f} s", flush=True)
            inside = f", and its size in the interval in {covered}" if case.share else ""
            print(f"{name}: right in {right} of {arguments.runs}{inside}", flush=True)


if __name__ == "__main__":
    main()
