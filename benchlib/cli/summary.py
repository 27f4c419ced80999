"""The summary that ends a run."""

from collections.abc import Callable
from operator import itemgetter

from rich import box
from rich.console import Console
from rich.table import Table

from benchlib.cli.common import printable
from benchlib.report import sentences
from benchlib.report.diagnosis import diagnoses
from benchlib.report.findings import Findings
from benchlib.support.store import Store

_MOST_ROWS = 40
_MOST_DIAGNOSES = 8
_STYLES = {"faster": "bold blue", "slower": "bold dark_orange3", "equivalent": "bold green"}


def print_summary(specs: list[str], store: Store) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 240

    def say(text: str, style: str | None = None, wrap: bool = False) -> None:
        console.print(printable(text), style=style, soft_wrap=not (wrap and console.is_terminal))

    for spec in specs:
        findings = Findings(store, spec)
        console.print()
        say(spec, "bold")
        table = _table(findings)
        fits = console.measure(table, options=console.options.update(width=1000)).maximum <= console.width
        console.print(table if fits or not findings.comparison else _table(findings, with_value_interval=False))
        if len(findings.results) > _MOST_ROWS:
            say(f"… and {len(findings.results) - _MOST_ROWS:,} more in {store.summary_csv(spec)}")
        others = [each.sentence for each in diagnoses(findings)]
        said = [*sentences.answer(findings)[-_MOST_ROWS:], *(others if len(others) <= _MOST_DIAGNOSES else [])]
        for sentence in dict.fromkeys(said):
            say(sentence, wrap=True)
        for failure in findings.failures[:_MOST_ROWS]:
            say(f"{failure.status}: {failure.configuration}: {failure.reason}", "red", wrap=True)
            say(f"  log: {store.root / failure.log}")
        for warning, subjects in findings.warnings.items():
            say(f"warning: {warning} ({subjects})", "yellow", wrap=True)
    console.print()
    say(f"Report: {store.report.absolute()}", "bold")


def _table(findings: Findings, with_value_interval: bool = True) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    axes = [axis for axis in findings.axes if len({result.labels[axis] for result in findings.results}) > 1]
    columns: list[tuple[str, Callable[[dict[str, str]], str]]] = [
        ("n", itemgetter("n")),
        (sentences.unit(findings), lambda row: sentences.figure(row["value"])),
    ]
    if with_value_interval:
        columns.append(("95% interval", lambda row: sentences.span(row["low"], row["high"])))
    if findings.comparison:
        columns.append(("ratio", lambda row: sentences.figure(row["ratio"])))
        columns.append(("95% interval", lambda row: sentences.span(row["ratio_low"], row["ratio_high"])))
    for axis in axes:
        table.add_column(printable(axis), overflow="fold")
    for heading, _ in columns:
        table.add_column(printable(heading), justify="right", no_wrap=True)
    table.add_column("verdict" if findings.comparison else "", no_wrap=True)
    for result in findings.results[:_MOST_ROWS]:
        outcome = result.verdict if result.row["value"] else result.trials[0]["status"]
        cells = [*(printable(result.labels[axis]) for axis in axes), *(show(result.row) for _, show in columns)]
        table.add_row(*cells, outcome, style=_STYLES.get(outcome))
    return table
