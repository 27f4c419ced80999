"""The summary that ends a run."""

from collections.abc import Callable
from functools import partial

from rich import box
from rich.table import Table

from benchlib.cli.console import plain_console
from benchlib.core.settings import caption
from benchlib.core.terminal import printable
from benchlib.report import sentences
from benchlib.report.caveats import UNMEASURED, alarms, caveats
from benchlib.report.diagnosis import diagnoses
from benchlib.report.findings import Findings, Result
from benchlib.report.recommendation import recommendation
from benchlib.report.wording import cell, figure, interval, unit
from benchlib.store.paths import Store

_MOST_ROWS = 40
_MOST_DIAGNOSES = 8
_STYLES = {"faster": "bold blue", "slower": "bold dark_orange3", "equivalent": "bold green"}


def print_summary(specs: list[str], store: Store) -> None:
    console = plain_console()

    def say(text: str, style: str | None = None, wrap: bool = False) -> None:
        console.print(printable(text), style=style, soft_wrap=not (wrap and console.is_terminal))

    for spec in specs:
        findings = Findings(store, spec)
        console.print()
        say(spec, "bold")
        if not (route := findings.manifest.route):
            table = _table(findings)
            fits = console.measure(table, options=console.options.update(width=1000)).maximum <= console.width
            console.print(table if fits or not findings.comparison else _table(findings, with_value_interval=False))
        if len(findings.results) > _MOST_ROWS and not route:
            say(f"… and {len(findings.results) - _MOST_ROWS:,} more in {store.summary_csv(spec)}")
        for sentence in recommendation(findings):
            say(sentence, "bold", wrap=True)
        for sentence in alarms(findings):
            say(sentence, "yellow", wrap=True)
        for failure in findings.failures[:_MOST_ROWS]:
            say(f"{failure.status}: {failure.configuration}: {failure.reason}", "red", wrap=True)
            say(f"  log: {store.root / failure.log}")
        for caveat in caveats(findings):
            if caveat.sort != UNMEASURED:  # the failures above say more
                say(caveat.line, "yellow", wrap=True)
        others = [diagnosis.sentence for diagnosis in diagnoses(findings)]
        said = [*sentences.explanation(findings), *(others if len(others) <= _MOST_DIAGNOSES else [])]
        for sentence in dict.fromkeys(said[:_MOST_ROWS] + said[-_MOST_DIAGNOSES:]):
            say(sentence, wrap=True)
    console.print()
    say(f"Report: {store.report.absolute()}", "bold")


def _table(findings: Findings, with_value_interval: bool = True) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    axes, is_tuned = findings.varied, bool(findings.manifest.tuning)
    columns: list[tuple[str, Callable[[Result], str]]] = [
        ("n", lambda result: str(result.row.n)),
        (unit(findings), lambda result: figure(result.row.value)),
    ]
    if with_value_interval:
        columns.append(("95% interval", lambda result: interval(result.row.value)))
    columns += [(column.heading, partial(cell, column)) for column in findings.filled(findings.traits.terminal_columns)]
    if findings.comparison:
        columns.append(("ratio", lambda result: figure(result.row.ratio)))
        columns.append(("95% interval", lambda result: interval(result.row.ratio)))
    for axis in [*axes, *["settings"] * is_tuned]:
        table.add_column(printable(axis), overflow="fold")
    for heading, _ in columns:
        table.add_column(printable(heading), justify="right", no_wrap=True)
    table.add_column("verdict" if findings.comparison else "", no_wrap=True)
    for result in findings.results[:_MOST_ROWS]:
        outcome = result.verdict if result.row.value else result.trials[0].status
        outcome = f"{result.misses} missed" if result.misses else outcome
        texts = [*(result.labels[axis] for axis in axes), *[caption(result.choice)] * is_tuned]
        cells = [*map(printable, texts), *(show(result) for _, show in columns)]
        table.add_row(*cells, outcome, style=_STYLES.get(outcome))
    return table
