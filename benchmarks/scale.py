"""Start-up, and growth with the number of trials and images: `python -m benchmarks.scale`. It needs strace."""

import sys
import tempfile
import time
from pathlib import Path

import benchlib
from benchmarks.clock import BENCHLIB, SNAKEMAKE, cost, in_turns
from benchmarks.stored import finished_spec

JOB = [sys.executable, "-m", "benchlib.workflow.jobs"]
STAGES = {"planning": [*BENCHLIB, "plan", "many.yaml"], "tables": [*JOB, "table", "many"], "report": [*JOB, "report"]}
IMAGES = 100_000


def against_first(commands: dict[str, tuple[list[str], Path]]) -> None:
    (first, base), *others = in_turns(commands, 5).items()
    for name, found in others:
        print(f"{name}: {found.seconds:.2f} s, {found.seconds / base.seconds:.2f} times {first}", flush=True)


def start_up(folder: Path, plain: Path) -> None:
    (plain / "Snakefile").write_text('rule one:\n    output: touch("done")\n')
    cost(SNAKEMAKE, plain)
    imports = [sys.executable, "-c", "import yaml, jsonschema"]
    against_first({"the two imports": (imports, folder), "check": ([*BENCHLIB, "check", "many.yaml"], folder)})
    direct = [*SNAKEMAKE, "--snakefile", benchlib.WORKFLOW, "--config", "specs=many.yaml"]
    idle = {"`benchlib run`": ([*BENCHLIB, "run", "many.yaml"], folder), "`snakemake`": (direct, folder)}
    against_first({"one rule": (SNAKEMAKE, plain), **idle})


def growth(small: Path, large: Path) -> None:
    for stage, command in STAGES.items():
        few, many = in_turns({"few": (command, small), "many": (command, large)}, 1).values()
        figures = f"{many.seconds / few.seconds:.1f} times, to {many.seconds:.1f} s and {many.peak_bytes >> 20} MiB"
        print(f"{stage}: {figures}", flush=True)


def unchanged_images(folder: Path) -> None:
    for number in range(IMAGES):
        (folder / f"images/{number % 100}").mkdir(parents=True, exist_ok=True)
        (folder / f"images/{number % 100}/{number}.ppm").write_bytes(b"P6 1 1 255 " + number.to_bytes(3))
    (folder / "spec.yaml").write_text("kind: loader\ndataset: {name: imagefolder, path: images, limit: 8}\nrepeats: 1")
    time.sleep(2)  # a younger file is always read
    cost([*BENCHLIB, "run", "spec.yaml"], folder)
    plan = [*BENCHLIB, "plan", "spec.yaml"]
    cost(["strace", "--follow-forks", "--seccomp-bpf", "--trace=open,openat", "--output=opened", *plan], folder)
    opened = (folder / "opened").read_text().count('.ppm"')
    print(f"{IMAGES:,} unchanged images: {opened} opened, in {cost(plan, folder).seconds:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        specs = [finished_spec(Path(scratch, str(trials)), trials) for trials in (1000, 10_000)]
        for spec in specs:
            cost([*BENCHLIB, "run", spec.name], spec.parent)
        start_up(specs[0].parent, Path(scratch))
        growth(*(spec.parent for spec in specs))
        unchanged_images(Path(tempfile.mkdtemp(dir=scratch)))
