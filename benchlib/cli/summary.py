"""The summary that ends a run."""

from rich import box
from rich.console import Console
from rich.table import Table

from benchlib.cli.common import printable
from benchlib.report import sentences
from benchlib.report.findings import Findings
from benchlib.support.store import Store

_MOST_ROWS = 40
_STYLES = {"faster": "bold blue", "slower": "bold dark_orange3", "equivalent": "bold green"}


def print_summary(specs: list[str], store: Store) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 240

    def say(text: str, style: str | None = None) -> None:
        console.print(printable(text), style=style, soft_wrap=True)

    for spec in specs:
        findings = Findings(store, spec)
        console.print()
        say(spec, "bold")
        console.print(_table(findings))
        if len(findings.results) > _MOST_ROWS:
            say(f"… and {len(findings.results) - _MOST_ROWS:,} more in {store.summary_csv(spec)}")
        for sentence in sentences.answer(findings)[-_MOST_ROWS:]:
            say(sentence)
        for failure in findings.failures[:_MOST_ROWS]:
            say(f"{failure.status}: {failure.configuration}: {failure.reason} ({store.root / failure.log})", "red")
        for warning, subjects in findings.warnings.items():
            say(f"warning: {warning} ({subjects})", "yellow")
    console.print()
    say(f"Report: {store.report.absolute()}", "bold")


def _table(findings: Findings) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    compared = ["ratio", "95% interval", "verdict"] if findings.comparison else []
    for heading in findings.axes:
        table.add_column(printable(heading), overflow="fold")
    for heading in ["n", sentences.unit(findings), "95% interval", *compared]:
        table.add_column(printable(heading), justify="left" if heading == "verdict" else "right", overflow="fold")
    for result in findings.results[:_MOST_ROWS]:
        row = result.row
        cells = [printable(result.labels[axis]) for axis in findings.axes]
        cells += [row["n"], sentences.figure(row["value"]), sentences.span(row["low"], row["high"])]
        if compared:
            cells += [
                sentences.figure(row["ratio"]),
                sentences.span(row["ratio_low"], row["ratio_high"]),
                result.verdict,
            ]
        table.add_row(*cells, style=_STYLES.get(result.verdict))
    return table
