"""What a run shows in the terminal: its progress, and the summary that ends it."""

import json
import shlex
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column, Table

from benchlib.cli.common import duration
from benchlib.core.settings import caption
from benchlib.core.stats import Estimate
from benchlib.core.text import printable
from benchlib.plan.model import Plan
from benchlib.report import suites
from benchlib.report.answer import explanation, recommendation
from benchlib.report.causes import terminal_lines
from benchlib.report.caveats import CARRY_ON, alarms, caveats
from benchlib.report.details import diagnoses
from benchlib.report.findings import Findings, Result
from benchlib.report.json_forms import Json, spec_json
from benchlib.report.wording import cell, figure, interval, unit
from benchlib.store.paths import Store
from benchlib.workflow.jobs import Forked
from benchlib.workflow.staging import planned_trials

_UNFOLDED_WIDTH = 240
_LOG = "  log: "
_MOST_ROWS, _MOST_DIAGNOSES, _MOST_QUESTIONS = 40, 8, 5
_STYLES = {"faster": "bold blue", "slower": "bold dark_orange3", "equivalent": "bold green"}
# The display shares the machine with the trials, so it wakes seldom.
_POLL_SECONDS = 0.5


def plain_console(stderr: bool = False) -> Console:
    """Users' text is printed as it is, and a table that goes to a file is not folded."""
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNFOLDED_WIDTH
    return console


def print_summary(specs: list[str], store: Store, answers: list[Json] | None = None) -> None:
    """For `--json`, it also adds each spec's answer to `answers`."""
    console = plain_console()
    for spec in specs:
        findings = Findings(store, spec)
        if answers is not None:
            answers.append(spec_json(findings))
        console.print(f"\n{printable(spec)}", style="bold", soft_wrap=True)
        if findings.is_suite:
            _print_suite(findings, console, store)
        elif not findings.manifest.route:
            table = _table(findings)
            fits = console.measure(table, options=console.options.update(width=1000)).maximum <= console.width
            console.print(table if fits or not findings.comparison else _table(findings, with_value_interval=False))
        for line, style in _lines(findings, store):
            # A path or a command must stay whole, to be copied.
            is_folded = console.is_terminal and not line.startswith((_LOG, CARRY_ON))
            console.print(printable(line), style=style, soft_wrap=not is_folded)
        for line, style in terminal_lines(findings):
            console.print(printable(line), style=style, soft_wrap=True)
    elsewhere = "" if store.root == Path() else f" -d {shlex.quote(str(store.root))}"
    ending = f"Report: {store.report.absolute()}"
    ending = ending if store.report_stamp.exists() else f"For the report, run `benchlib report{elsewhere}`."
    console.print(f"\n{printable(ending)}", style="bold", soft_wrap=True)


def _lines(findings: Findings, store: Store) -> Iterator[tuple[str, str | None]]:
    """What follows a spec's table, with each line's style."""
    if (more := len(findings.results) - _MOST_ROWS) > 0 and not (findings.manifest.route or findings.is_suite):
        yield f"… and {more:,} more in {store.summary_csv(findings.name)}", None
    advice, said = recommendation(findings), explanation(findings)
    advice, said = (advice, said) if advice else (said[:1], said[1:])
    yield from ((sentence, "bold") for sentence in advice)
    yield from ((sentence, "yellow") for sentence in alarms(findings))
    found = caveats(findings)
    failures = [caveat for caveat in found if caveat.log]
    for failure in failures[:_MOST_ROWS]:
        yield failure.line, "red"
        yield f"{_LOG}{store.root / failure.log}", None
    if failures[_MOST_ROWS:]:
        yield f"… and {len(failures) - _MOST_ROWS:,} more failures in {store.trials_csv(findings.name)}", "red"
    yield from ((caveat.line, "yellow") for caveat in found if not caveat.log)
    diagnosed = [diagnosis.sentence for diagnosis in diagnoses(findings)]
    said += diagnosed if len(diagnosed) <= _MOST_DIAGNOSES else []
    yield from ((sentence, None) for sentence in dict.fromkeys(said[:_MOST_ROWS] + said[-_MOST_DIAGNOSES:]))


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


def _print_suite(findings: Findings, console: Console, store: Store) -> None:
    shown = suites.remarkable(findings)
    headings, rows, are_numbers = suites.table(findings, shown[:_MOST_ROWS])
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading, is_number in zip(headings, are_numbers, strict=True):
        table.add_column(
            printable(heading), justify="right" if is_number else "left", no_wrap=is_number, overflow="fold"
        )
    for line, row in zip(shown, rows, strict=False):
        table.add_row(*map(printable, row), style=_STYLES.get(line.standing))
    if rows:
        console.print(table)
    if more := shown[_MOST_ROWS:]:
        console.print(printable(f"… and {len(more):,} more in {store.summary_csv(findings.name)}"), soft_wrap=True)


class Forecast:
    """Time left: each configuration takes as long as it last did, or else as long as the others."""

    def __init__(self) -> None:
        self._left: Counter[str] = Counter()
        self._seconds: dict[str, float] = {}

    def expect(self, key: str, seconds: float | None) -> None:
        self._left[key] += 1
        if seconds is not None:
            self._seconds.setdefault(key, seconds)

    def finished(self, key: str, seconds: float) -> None:
        self._left[key] -= 1
        self._seconds[key] = seconds

    def __str__(self) -> str:
        if not any(self._seconds.values()) or not self._left.total():
            return ""
        usual = fmean(filter(None, self._seconds.values()))
        return f"about {duration(sum(self._seconds.get(key, usual) * n for key, n in self._left.items()))} left"


def follow(plan: Plan, store: Store, jobs: "subprocess.Popen[bytes] | Forked") -> None:
    """Show a bar on a terminal, or a line per trial in a log, until the jobs have ended."""
    trials: dict[str, tuple[str, float | None, str]] = {}
    forecast, console, finished = Forecast(), plain_console(stderr=True), set[str]()
    doing = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = (BarColumn(20), MofNCompleteColumn(), TextColumn("{task.fields[left]}"), doing)
    quiet = not ((plan.rounds or plan.checkouts) and console.is_terminal)
    with Progress(*columns, console=console, auto_refresh=False, transient=True, expand=True, disable=quiet) as bar:
        shown = bar.add_task("starting", total=None, left=forecast)
        known: list[str] = []
        first: dict[str, Any] = {"planned": planned_trials(plan)}
        for event in chain([first], _events(store, jobs)):
            if "planned" in event:
                trials |= event["planned"]
                for key, seconds, _ in event["planned"].values():
                    forecast.expect(key, seconds)
                known = [_so_far(*question) for question in event.get("questions", [])]
                bar.update(shown, total=len(trials), refresh=True)
                for line in known[:_MOST_QUESTIONS] if quiet else []:
                    console.print(line, soft_wrap=True)
                continue
            if "doing" in event:
                bar.update(shown, description=printable(event["doing"]), refresh=True)
                if quiet:
                    console.print(printable(event["doing"]), soft_wrap=True)
                continue
            if event["record"] not in trials:  # from an earlier run's job on a cluster
                continue
            key, what = trials[event["record"]][0], printable(trials[event["record"]][2])
            if "status" in event and (event["record"] not in finished or event["status"] != "ok"):
                finished.add(event["record"])  # after a pause, a round's trials finish a second time
                forecast.finished(key, event["seconds"])
                if not event.get("is_one_of_many") and ((quiet and not known) or event["status"] != "ok"):
                    line = f"[{len(finished)}/{len(trials)}] {what}: {event['status']}  {forecast if quiet else ''}"
                    console.print(line.rstrip(), soft_wrap=True)
            description = "; ".join(known) or (what if len(finished) < len(trials) else "going through the results")
            bar.update(shown, completed=len(finished), description=description, refresh=True)


def _so_far(spec: str, rival: str, other: str, metric: str, ratio: list[float] | None) -> str:
    known = Estimate(*ratio) if ratio else None
    ends = f"{figure(known)} ({interval(known) or 'no interval yet'})" if known else "unknown"
    return printable(f"{spec}: {metric} of {rival} ÷ {other} so far: {ends}")


def _events(store: Store, jobs: "subprocess.Popen[bytes] | Forked") -> Iterator[dict[str, Any]]:
    unread, running = "", True
    (waiter := threading.Thread(target=jobs.wait, daemon=True)).start()
    with store.progress.open() as stream:
        while running:
            waiter.join(_POLL_SECONDS)
            running = jobs.returncode is None
            *lines, unread = (unread + stream.read()).split("\n")
            for line in lines:
                with suppress(ValueError):  # a full disk, or two nodes that append at once, can tear a line
                    yield json.loads(line)
