"""How long Chromium takes to open a report offline, by its number of trials: `python -m benchmarks.report_opening`."""

import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, sync_playwright

import benchlib
from benchmarks.stored import finished_spec

DRAWN = "() => [...document.querySelectorAll('.chart')].every(chart => chart.querySelector('svg .role-mark'))"


def opening_seconds(browser: Browser, report: Path) -> tuple[float, float]:
    """Until the text can be read, and until all charts are drawn."""
    with browser.new_context(offline=True) as context:
        page, started = context.new_page(), time.perf_counter()
        page.goto(report.as_uri())
        readable = time.perf_counter() - started
        page.wait_for_function(DRAWN)
        return readable, time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        specs = {trials: finished_spec(Path(scratch, str(trials)), trials) for trials in (20, 2000)}
        reports = {trials: benchlib.load(spec).run(spec.parent, quiet=True).report for trials, spec in specs.items()}
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        turns = [[opening_seconds(chromium, report) for report in reports.values()] for _ in range(5)]
        for (trials, report), times in zip(reports.items(), zip(*turns, strict=True), strict=True):
            readable, drawn = map(median, zip(*times, strict=True))
            size = report.stat().st_size / 1e6
            print(f"{trials:,} trials, {size:.1f} MB: readable in {readable:.2f} s, all drawn in {drawn:.2f} s")
