"""Progress with time left, from the events that jobs append to a file."""

import json
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from statistics import fmean
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column

from benchlib.cli.common import duration
from benchlib.cli.console import plain_console
from benchlib.core.terminal import printable
from benchlib.plan.model import Plan
from benchlib.store.paths import Store
from benchlib.workflow.staging import planned_trials

# The display shares the machine with the trials, so it wakes seldom.
_POLL_SECONDS = 0.5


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


def follow(plan: Plan, store: Store, snakemake: "subprocess.Popen[bytes]") -> None:
    """Show a bar on a terminal, or a line per trial in a log, until Snakemake ends."""
    trials: dict[str, tuple[str, float | None, str]] = {}
    forecast, console, finished = Forecast(), plain_console(stderr=True), set[str]()
    doing = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = (BarColumn(20), MofNCompleteColumn(), TextColumn("{task.fields[left]}"), doing)
    quiet = not (plan.rounds and console.is_terminal)
    with Progress(*columns, console=console, auto_refresh=False, transient=True, expand=True, disable=quiet) as bar:
        shown = bar.add_task("starting", total=None, left=forecast)
        first: dict[str, Any] = {"planned": planned_trials(plan)}
        for event in chain([first], _events(store, snakemake)):
            if "planned" in event:
                trials |= event["planned"]
                for key, seconds, _ in event["planned"].values():
                    forecast.expect(key, seconds)
                bar.update(shown, total=len(trials), refresh=True)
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
                if quiet or event["status"] != "ok":
                    line = f"[{len(finished)}/{len(trials)}] {what}: {event['status']}  {forecast if quiet else ''}"
                    console.print(line.rstrip(), soft_wrap=True)
            description = what if len(finished) < len(trials) else "going through the results"
            bar.update(shown, completed=len(finished), description=description, refresh=True)


def _events(store: Store, snakemake: "subprocess.Popen[bytes]") -> Iterator[dict[str, Any]]:
    unread, running = "", True
    (waiter := threading.Thread(target=snakemake.wait, daemon=True)).start()
    with store.progress.open() as stream:
        while running:
            waiter.join(_POLL_SECONDS)
            running = snakemake.returncode is None
            *lines, unread = (unread + stream.read()).split("\n")
            for line in lines:
                with suppress(ValueError):  # a full disk, or two nodes that append at once, can tear a line
                    yield json.loads(line)
