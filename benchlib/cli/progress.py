"""Progress with time left, from the events that jobs append to a file."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from statistics import fmean
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column

from benchlib.cli.common import duration, printable
from benchlib.core.settings import caption
from benchlib.plan.model import Plan
from benchlib.support.store import Store

# The display shares the machine with the trials, so it wakes seldom.
_POLL_SECONDS = 0.5


class Forecast:
    """Time left: each configuration takes as long as it last did, or else as long as the others."""

    def __init__(self, plan: Plan) -> None:
        self._left = Counter(entry.identity.key for entry, _ in plan.to_run)
        self._seconds = {entry.identity.key: entry.seconds for entry, _ in plan.to_run if entry.seconds is not None}

    def finished(self, key: str, seconds: float) -> None:
        self._left[key] -= 1
        self._seconds[key] = seconds

    def __str__(self) -> str:
        if not any(self._seconds.values()) or not self._left.total():
            return ""
        usual = fmean(filter(None, self._seconds.values()))
        return f"about {duration(sum(self._seconds.get(key, usual) * n for key, n in self._left.items()))} left"


def follow(plan: Plan, store: Store, snakemake: "subprocess.Popen[bytes]") -> None:
    """Show a bar on a terminal, or a line per trial in a log, until Snakemake ends."""
    trials = {trial.name: (entry, trial) for entry, trial in plan.to_run}
    forecast, console, done = (Forecast(plan), Console(stderr=True, highlight=False, markup=False, emoji=False), 0)
    doing = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = (BarColumn(20), MofNCompleteColumn(), TextColumn("{task.fields[left]}"), doing)
    quiet = not (trials and console.is_terminal)
    with Progress(*columns, console=console, auto_refresh=False, transient=True, expand=True, disable=quiet) as bar:
        shown = bar.add_task("starting", total=len(trials), left=forecast)
        for event in _events(store, snakemake):
            if "doing" in event:
                bar.update(shown, description=printable(event["doing"]), refresh=True)
                if quiet:
                    console.print(printable(event["doing"]), soft_wrap=True)
                continue
            if event["record"] not in trials:  # from an earlier run's job on a cluster
                continue
            entry, trial = trials[event["record"]]
            parts = [entry.spec.name, caption(entry.configuration.labels), f"round {trial.repeat}"]
            what = printable(", ".join(filter(None, parts)))
            if "status" in event:
                done += 1
                forecast.finished(entry.identity.key, event["seconds"])
                if quiet or event["status"] != "ok":
                    line = f"[{done}/{len(trials)}] {what}: {event['status']}  {forecast if quiet else ''}"
                    console.print(line.rstrip(), soft_wrap=True)
            bar.update(
                shown, completed=done, description=what if done < len(trials) else "writing the report", refresh=True
            )


def _events(store: Store, snakemake: "subprocess.Popen[bytes]") -> Iterator[dict[str, Any]]:
    unread, running = "", True
    with store.progress.open() as stream:
        while running:
            time.sleep(_POLL_SECONDS)
            running = snakemake.poll() is None
            *lines, unread = (unread + stream.read()).split("\n")
            for line in lines:
                with suppress(ValueError):  # a full disk, or two nodes that append at once, can tear a line
                    yield json.loads(line)
