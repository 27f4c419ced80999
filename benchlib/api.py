"""For notebooks: load a spec, run it, and get frames and charts."""

import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property
from os import PathLike, fspath
from os.path import isdir
from pathlib import Path

import altair as alt
import pandas as pd

from benchlib.core.contracts import Refusal
from benchlib.report import sentences
from benchlib.report.charts.catalog import standalone_charts
from benchlib.report.findings import Findings, findings_of
from benchlib.report.leaderboards import imported_entries
from benchlib.report.recommendation import recommendation
from benchlib.results.frames import read_frame
from benchlib.spec.load import load_specs
from benchlib.spec.model import Spec
from benchlib.store.paths import EXTRA_SHEETS, Store


class Error(Exception):
    """The input was invalid, or a run ended before its report. The message says why."""


class Results:
    """A spec's tables and charts as they were when it was run or opened."""

    def __init__(self, findings: Findings, store: Store) -> None:
        name, manifest = findings.name, findings.manifest
        self._findings, self._imported = findings, imported_entries(store)
        self.trials: pd.DataFrame = read_frame(store.trials_csv(name))
        self.summary: pd.DataFrame = read_frame(store.summary_csv(name))
        self.tables: dict[str, pd.DataFrame] = {
            each: read_frame(store.sheet(name, each)) for each in EXTRA_SHEETS if findings.sheets[each]
        }
        self.ok: bool = not (manifest.failed or manifest.gate)
        self.answer: str = "\n".join([*recommendation(findings), *sentences.answer(findings)])
        self.report: Path = store.report.absolute()

    @cached_property
    def charts(self) -> dict[str, alt.LayerChart]:
        found = standalone_charts(self._findings, self._imported)
        return {name: alt.LayerChart.from_dict(chart, validate=False) for name, chart in found.items()}

    def __repr__(self) -> str:
        return self.answer


class Benchmark:
    """A valid spec."""

    def __init__(self, path: Path, assignments: Sequence[str], smoke: bool) -> None:
        self._path, self._assignments, self._smoke = path, list(assignments), smoke
        self.name: str = self._spec().name

    @property
    def configurations(self) -> pd.DataFrame:
        """A row for each, with its values on the axes as they were written."""
        return pd.DataFrame([each.labels for each in self._spec().configurations])

    def run(self, directory: str | PathLike[str] = ".", *, quiet: bool = False) -> Results:
        """As `benchlib run`. Failed trials and a tripped gate raise nothing: see `Results.ok`."""
        store = Store(Path(directory).absolute())
        # In a process of its own, since a run takes a lock, handles signals and adopts orphans.
        command = [sys.executable, "-P", "-m", "benchlib", "run", str(self._path), f"--directory={store.root}"]
        command += [*(f"--set={each}" for each in self._assignments), *(["--smoke"] if self._smoke else [])]
        lines = []
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            try:
                for line in process.stdout or ():
                    lines.append(line)
                    print("" if quiet else line, end="")
            except KeyboardInterrupt:
                process.terminate()
                raise
        if process.returncode not in (0, 1) or not store.job_log("all", "status").exists():
            raise Error("".join(lines[-40:]).strip())
        return self.results(directory)

    def results(self, directory: str | PathLike[str] = ".") -> Results:
        """Those of its last run there. Measures nothing."""
        store = Store(Path(directory))
        try:
            return Results(findings_of(self._spec(), store), store)
        except Refusal as refusal:
            raise Error(str(refusal)) from None

    def _spec(self) -> Spec:
        try:
            return load_specs([self._path], self._assignments, self._smoke)[0]
        except Refusal as refusal:
            raise Error(str(refusal)) from None


def load(path: str | PathLike[str], *assignments: str, smoke: bool = False) -> Benchmark:
    """Validate a spec file. Each assignment is as for `--set`, such as "repeats=10"."""
    if not (isinstance(path, str | PathLike) and isinstance(fspath(path), str)) or "\0" in fspath(path):
        raise Error(f"{path!r:.80} is no path; name a YAML spec, as in load('spec.yaml')")
    if wrong := [each for each in assignments if not isinstance(each, str)]:
        raise Error(f"{wrong[0]!r:.80} is no assignment; write each as text, such as 'repeats=10'")
    if isdir(path):
        raise Error(f"{path}: this is a folder; name one spec in it")
    return Benchmark(Path(path).absolute(), assignments, smoke)
