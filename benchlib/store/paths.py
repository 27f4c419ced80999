"""Where things lie under a working folder."""

from dataclasses import dataclass
from pathlib import Path

from benchlib.core.settings import digest, environment
from benchlib.core.tasks import Task

# The tables that only some specs have.
EXTRA_TABLES = (
    "curves",
    "speedups",
    "profile",
    "similarity",
    "proposals",
    "telemetry",
    "search",
    "tuning",
    "predictions",
    "shares",
    "payback",
    "scaling",
    "history",
    "bisect",
    "causes",
)


@dataclass(frozen=True)
class Store:
    root: Path = Path()
    # A kept copy may have been renamed.
    results_name: str = "results"

    @property
    def results(self) -> Path:
        return self.root / self.results_name

    @property
    def data(self) -> Path:
        return self.results / "data"

    @property
    def trials(self) -> Path:
        return self.results / "trials"

    @property
    def checkouts(self) -> Path:
        """Hidden, so that the user's test runner and linter do not find more copies of the code."""
        return self.results / ".checkouts"

    @property
    def state(self) -> Path:
        """Bookkeeping. Deleting it loses no measurement."""
        return self.results / ".state"

    @property
    def hashes(self) -> Path:
        return self.state / "hashes.json"

    @property
    def run_name(self) -> Path:
        return self.state / "run.json"

    @property
    def scratch(self) -> Path:
        """Orders for the jobs of the current run, and their traces. Every run starts it afresh."""
        return self.state / "run"

    @property
    def graph(self) -> Path:
        return self.scratch / "graph.json"

    def raced(self, content: str) -> Path:
        """A race's functions and arguments, while it runs."""
        return self.state / f"race-{content}"

    def waiting(self, stage: int) -> Path:
        """The specs that this stage plans further."""
        return self.scratch / f"waiting-{stage}.pickle"

    def stage_graph(self, stage: int | str) -> Path:
        return self.scratch / "advance" / f"{stage}.json"

    @property
    def refusal(self) -> Path:
        """Why the cluster cannot hold a job, which ends the run."""
        return self.scratch / "refusal.txt"

    def cluster_job(self, name: str, ending: str) -> Path:
        return self.scratch / "cluster" / f"{name}.{ending}"

    def jobs_on(self, host: str) -> Path:
        return self.scratch / "hosts" / host

    @property
    def progress(self) -> Path:
        return self.scratch / "progress.jsonl"

    @property
    def snakemake_log(self) -> Path:
        return self.results / "snakemake.log"

    @property
    def report(self) -> Path:
        return self.root / "reports" / "index.html"

    @property
    def report_stamp(self) -> Path:
        return self.state / "report.stamp"

    def record(self, name: str) -> Path:
        return self.trials / f"{name}.json"

    def log(self, name: str) -> Path:
        return self.trials / f"{name}.log"

    def trace(self, name: str) -> Path:
        return self.results / "traces" / f"{name}.json"

    def conversion_log(self, data: str) -> Path:
        return self.data / f"{data}.log"

    def conversion_outcome(self, name: str) -> Path:
        return self.scratch / "conversions" / f"{name}.json"

    def trials_csv(self, spec: str) -> Path:
        return self.results / spec / "trials.csv"

    def summary_csv(self, spec: str) -> Path:
        return self.results / spec / "summary.csv"

    def csv_file(self, spec: str, name: str) -> Path:
        """One of EXTRA_TABLES."""
        return self.results / spec / f"{name}.csv"

    def tables(self, spec: str) -> list[Path]:
        """All that it may have."""
        extra = (self.csv_file(spec, name) for name in EXTRA_TABLES)
        return [self.trials_csv(spec), self.summary_csv(spec), *extra, self.stacks(spec)]

    def stacks(self, spec: str) -> Path:
        return self.results / spec / "stacks.speedscope.json"

    def explanations(self, spec: str) -> Path:
        return self.manifest(spec).with_suffix(".causes")

    @property
    def entries_csv(self) -> Path:
        """Imported DAWNBench entries."""
        return self.results / "dawnbench" / "entries.csv"

    def manifest(self, spec: str) -> Path:
        """What a spec's tables were made from."""
        return self.state / "tables" / f"{spec}.json"

    def figures(self, spec: str) -> Path:
        return self.manifest(spec).with_suffix(".figures")

    def spec_names(self) -> list[str]:
        return sorted(path.stem for path in self.manifest("any").parent.glob("*.json"))

    def has_tables(self, spec: str) -> bool:
        return all(path(spec).exists() for path in (self.manifest, self.summary_csv, self.trials_csv))

    def table_stamp(self, spec: str) -> Path:
        return self.state / "tables" / f"{spec}.stamp"

    def order(self, rule: str, name: str) -> Path:
        return self.scratch / rule / f"{name}.json"

    def done(self, rule: str, name: str) -> Path:
        return self.scratch / rule / f"{name}.done"

    def job_log(self, rule: str, name: str) -> Path:
        return self.scratch / rule / f"{name}.log"


def record_name(key: str, attempt: int) -> str:
    return f"{key}-{attempt}"


def conversion_name(task: Task) -> str:
    """The same data may be wanted in several places, so a conversion goes by where it ends."""
    return digest([task.data, task.remote and [task.remote, task.settings["endpoint"], environment(task.settings)]])
