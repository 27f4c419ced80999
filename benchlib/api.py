"""For notebooks: load a spec or race some functions, and get frames and charts."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib import import_module
from os import PathLike, fspath
from os.path import isdir
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchlib.core.contracts import Refusal
from benchlib.core.text import printable
from benchlib.results.csv_files import frame_of, read_csv
from benchlib.spec.document import text_of
from benchlib.spec.load import load_specs, load_text
from benchlib.spec.model import Spec
from benchlib.spec.race import FunctionRace, with_sizes
from benchlib.spec.writing import save_spec, saved_text, spec_path, unsaved_text
from benchlib.store.files import complaint, write_text
from benchlib.store.manifests import UNDECIDED, exit_status
from benchlib.store.paths import EXTRA_TABLES, Store
from benchlib.store.secrets import shown_error

# They take longer to import than a small race takes to measure, so they are imported on first use.
if TYPE_CHECKING:
    import altair as alt
    import pandas as pd

    from benchlib.report.findings import Findings


class Error(Exception):
    """The input was invalid, or a run ended before its report. The message says why."""


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Error(shown_error(refusal)) from None
    except OSError as error:
        raise Error(complaint(error)) from None


class Results:
    """A spec's tables and charts as they were when it was run or opened."""

    def __init__(self, findings: "Findings", store: Store, is_race: bool = False) -> None:
        from benchlib.report.json_forms import spec_json
        from benchlib.report.leaderboards import imported_entries

        name, manifest = findings.name, findings.manifest
        self._findings, self._imported = findings, imported_entries(store)
        self._trials, self._summary = read_csv(store.trials_csv(name)), read_csv(store.summary_csv(name))
        present = [table for table in EXTRA_TABLES if findings.extra_tables[table]]
        present += ["causes"] * store.csv_file(name, "causes").is_file()
        self._tables = {table: read_csv(store.csv_file(name, table)) for table in present}
        self.ok: bool = exit_status([manifest]) == 0
        self.json: dict[str, Any] = spec_json(findings)
        self.answer: str = self.json["answer"]
        self.gate: str | None = self.json["gate"]
        self.failures: list[dict[str, Any]] = self.json["failures"]
        self.comparisons: list[dict[str, Any]] = self.json["comparisons"]
        self._store, self._is_race = store, is_race

    @cached_property
    def report(self) -> Path:
        """A race makes its page only now, since that takes longer than most races."""
        if self._is_race:
            from benchlib.report.page import write_page

            with _plain_errors():
                write_page([self._findings], self._store)
        return self._store.report.absolute()

    @cached_property
    def trials(self) -> "pd.DataFrame":
        return frame_of(self._trials)

    @cached_property
    def summary(self) -> "pd.DataFrame":
        return frame_of(self._summary)

    @cached_property
    def tables(self) -> "dict[str, pd.DataFrame]":
        return {name: frame_of(rows) for name, rows in self._tables.items()}

    @cached_property
    def charts(self) -> "dict[str, alt.LayerChart]":
        import altair as alt

        from benchlib.report.charts.catalog import standalone_charts

        found = standalone_charts(self._findings, self._imported)
        return {name: alt.LayerChart.from_dict(chart, validate=False) for name, chart in found.items()}

    def __repr__(self) -> str:
        from benchlib.report.causes import terminal_lines

        return "\n".join([self.answer, *(printable(line) for line, _ in terminal_lines(self._findings))])

    def _repr_html_(self) -> str:
        from benchlib.report.tables import fragment

        return fragment(self._findings, self.report)


class Benchmark:
    """A valid spec."""

    def __init__(self, path: Path, assignments: Sequence[str], smoke: bool, text: str | None = None) -> None:
        """With `text` there is no such file, and `path` only names the spec."""
        self._path, self._assignments, self._smoke, self._text = path, list(assignments), smoke, text
        self._is_race = False
        self.name: str = self._spec().name

    @property
    def configurations(self) -> "pd.DataFrame":
        """A row for each, with its values on the axes as they were written."""
        import pandas as pd

        return pd.DataFrame([configuration.labels for configuration in self._spec().configurations])

    def run(
        self,
        directory: str | PathLike[str] = ".",
        *,
        quiet: bool = False,
        fresh: bool = False,
        more: float | None = None,
        explain: bool = False,
    ) -> Results:
        """As `benchlib run`. Failed trials and a gate that does not pass raise nothing: see `Results.ok`."""
        store = Store(Path(directory).absolute())
        options = [*["--smoke"] * self._smoke, *["--fresh"] * fresh, *([] if more is None else [f"--more={more}"])]
        options += ["--is-race", "--called-as=benchlib.race"] if self._is_race else ["--called-as=Benchmark.run"]
        options += ["--quiet"] * quiet + ["--explain"] * explain
        if self._text is None:
            self._run_file(self._path, store, quiet, options)
        else:
            with tempfile.TemporaryDirectory() as folder:  # not among the results, since it may hold a secret
                write_text(path := Path(folder, self._path.name), self._text)
                self._run_file(path, store, quiet, options)
        return self.results(directory)

    def _run_file(self, path: Path, store: Store, quiet: bool, options: list[str]) -> None:
        # In a process of its own, since a run takes a lock, handles signals and adopts orphans.
        command = [sys.executable, "-P", "-m", "benchlib", "run", str(path), f"--directory={store.root}", *options]
        command += (f"--set={text}" for text in self._assignments)
        lines = []
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            try:
                import_module("benchlib.report.json_forms")  # while that process makes its own imports
                for line in process.stdout or ():
                    lines.append(line)
                    print("" if quiet else line, end="")
            except KeyboardInterrupt:
                process.terminate()
                raise
        if process.returncode not in (0, 1, UNDECIDED) or not store.job_log("all", "status").exists():
            raise Error("".join(lines[-40:]).strip())

    def results(self, directory: str | PathLike[str] = ".") -> Results:
        """Those of its last run there. Measures nothing."""
        from benchlib.report.findings import findings_of

        store = Store(Path(directory).absolute())
        with _plain_errors():
            return Results(findings_of(self._spec(), store), store, self._is_race)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the spec, with its assignments, as a file for `benchlib run`."""
        with _plain_errors():
            spec, file = self._spec(), spec_path(path)
            save_spec(file, saved_text(self._text or text_of(self._path), spec, self._assignments, file))

    def _spec(self) -> Spec:
        with _plain_errors():
            if self._text is not None:
                return load_text(self._text, self._path, self._assignments, self._smoke)
            return load_specs([self._path], self._assignments, self._smoke)[0]


def load(
    path: str | PathLike[str] | Mapping[str, Any], *assignments: str, smoke: bool = False, name: str = "spec"
) -> Benchmark:
    """Validate a spec: a file, or a mapping, which gets `name`. An assignment is as for `--set`: "repeats=10"."""
    if wrong := [value for value in assignments if not isinstance(value, str)]:
        raise Error(f"{wrong[0]!r:.80} is no assignment; write each as text, such as 'repeats=10'")
    if isinstance(path, Mapping):
        with _plain_errors():
            return Benchmark(spec_path(f"{name}.yaml"), assignments, smoke, unsaved_text(path))
    if not (isinstance(path, str | PathLike) and isinstance(fspath(path), str)) or "\0" in fspath(path):
        raise Error(f"{path!r:.80} is no path; name a YAML spec, as in load('spec.yaml'), or give a dict")
    if isdir(path):
        raise Error(f"{path}: this is a folder; name one spec in it")
    return Benchmark(Path(path).absolute(), assignments, smoke)


def race(
    functions: Mapping[str, Callable[..., Any]],
    args: tuple[Any, ...] | dict[str, Any] = (),
    *,
    sizes: Iterable[Any] | None = None,
    save: str | PathLike[str] | None = None,
    directory: str | PathLike[str] = ".",
    quiet: bool = True,
    more: float | None = None,
    explain: bool = False,
    **settings: Any,
) -> Results:
    """Compare functions on the same arguments. The first is the baseline, and `settings` are keys of a spec."""
    with _plain_errors(), ExitStack() as held:
        rivals = FunctionRace(functions, args, settings if sizes is None else with_sizes(settings, sizes))
        # The files' place is part of each trial's key, so it must be the same when `more` carries on.
        path = spec_path(save or held.enter_context(rivals.folder_in(Store(Path(directory)))) / "race.yaml")
        benchmark = load(rivals.write_beside(path), name=path.stem)
        if save:
            benchmark.save(path)
            benchmark = load(path)
        benchmark._is_race = True
        return benchmark.run(directory, quiet=quiet, fresh=more is None, more=more, explain=explain)
