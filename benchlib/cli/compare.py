"""benchlib compare"""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from benchlib.cli.common import printable
from benchlib.cli.console import plain_console
from benchlib.core.contracts import Refusal
from benchlib.core.stats import Estimate
from benchlib.report.assurance import blind_spot, more_repeats
from benchlib.report.sheets import Sheet, as_markdown, markdown_text
from benchlib.report.wording import figure, span
from benchlib.results.differences import Change, SpecChanges, spec_changes
from benchlib.results.gates import PLAIN_VERDICTS
from benchlib.results.verdicts import UNPAIRED
from benchlib.spec.goals import better_of
from benchlib.spec.model import DEFAULT_TOLERANCE, Comparison, Watch
from benchlib.support.store import Store

_HEADINGS = ["configuration", "metric", "old", "new", "new ÷ old", "95% interval", "verdict", "note"]


def main(arguments: Namespace) -> int:
    if not 0 <= (arguments.tolerance or 0) < 1:
        raise Refusal(f"--tolerance is {arguments.tolerance:g}; write it as a fraction below 1: 0.02 is 2%")
    (old, in_old), (new, in_new) = _located(arguments.old), _located(arguments.new)
    asked = Comparison("side", "old", DEFAULT_TOLERANCE, arguments.fail_if, list(map(_watch, arguments.watch)))
    specs = [spec_changes(name, [old, new], asked, arguments.tolerance) for name in in_new if name in in_old]
    notes = [
        f"Only {'old' if name in in_old else 'new'} has the spec {name}." for name in sorted({*in_old} ^ {*in_new})
    ]
    gates = [f"{each.name}: {each.gate}" for each in specs if each.gate]
    if not any(each.changes for each in specs):
        why = " ".join([*notes, *(f"In {each.name}, {note}." for each in specs for note in each.notes[:3])])
        if not arguments.fail_if:
            raise Refusal(
                f"{arguments.new}: nothing here can be set against {arguments.old}; measure one spec in each. {why}"
            )
        gates = gates or ["the gate compared nothing"]
        notes += [] if specs else ["The gate compared nothing."]
    {"table": _print_table, "markdown": _print_markdown, "json": _print_json}[arguments.format](specs, notes, gates)
    return 1 if gates else 0


def _located(folder: Path) -> tuple[Store, list[str]]:
    """From a working folder, its results, or one spec's folder in those."""
    folder = folder.resolve()
    for results, pattern in ((folder / "results", None), (folder, None), (folder.parent, folder.name)):
        store = Store(results.parent, results.name)
        if names := [each for each in store.spec_names() if pattern in (None, each)]:
            return store, names
    raise Refusal(f"{folder}: there are no results here; name a folder that `benchlib run` wrote, with results/.state")


def _watch(written: str) -> Watch:
    metric, _, said = written.partition("=")
    if (better := said.lower() or better_of(metric)) not in ("lower", "higher"):
        raise Refusal(f"--watch {written}: say which way is better; write {metric}=lower or {metric}=higher")
    return Watch(metric, str(better), 0)


def _sheet(spec: SpecChanges) -> Sheet:
    rows = []
    for each in spec.changes:
        old, new = (figure(row.value.value) if row and row.value else "" for row in (each.old, each.new))
        ratio, verdict = each.new.ratio, each.new.verdict or ""
        interval = span(ratio.low, ratio.high) if ratio else ""
        verdict = verdict if each.new.metric == spec.headline else PLAIN_VERDICTS.get(verdict, verdict)
        cells = [old, new, figure(ratio and ratio.value), interval, verdict, "; ".join(each.new.notes)]
        rows.append([each.configuration, each.new.metric, *cells])
    return Sheet(_HEADINGS, rows, [False, False, True, True, True, True, False, False])


def _sentences(spec: SpecChanges) -> Iterator[str]:
    rows = [each.new for each in spec.changes]
    yield from (f"{text[0].upper()}{text[1:]}." for text in filter(None, [spec.gate, UNPAIRED, *spec.notes]))
    yield f"Differences within {spec.tolerance * 100:g}% count as equivalent."
    yield from blind_spot([(row.metric, row.detectable) for row in rows if row.detectable is not None])
    yield from more_repeats([row.repeats_needed for row in rows if row.judged and row.verdict == "inconclusive"])
    yield from (f"Differs: {name}, from {old} to {new}." for name, (old, new) in spec.differences.items())
    if spec.changes and not spec.differences:
        yield "No version, setting or hardware differs."


def _print_table(specs: list[SpecChanges], notes: list[str], _: list[str]) -> None:
    console = plain_console()
    for spec in specs:
        sheet, table = _sheet(spec), Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading, is_number in zip(sheet.headings, sheet.is_number, strict=True):
            table.add_column(heading, justify="right" if is_number else "left", overflow="fold")
        for row in sheet.rows:
            table.add_row(*map(printable, row))
        console.print(printable(spec.name), style="bold")
        console.print(table)
        print(*map(printable, _sentences(spec)), "", sep="\n")
    print(*map(printable, notes), sep="\n", end="\n" * bool(notes))


def _print_markdown(specs: list[SpecChanges], notes: list[str], _: list[str]) -> None:
    for spec in specs:
        print(f"### {markdown_text(printable(spec.name))}\n")
        print(*map(printable, as_markdown(_sheet(spec)).splitlines()), "", sep="\n")
        print(*(f"- {markdown_text(printable(each))}" for each in _sentences(spec)), "", sep="\n")
    print(*(markdown_text(printable(each)) for each in notes), sep="\n", end="\n" * bool(notes))


def _print_json(specs: list[SpecChanges], notes: list[str], gates: list[str]) -> None:
    described = {
        each.name: {
            "tolerance": each.tolerance,
            "comparisons": list(map(_as_json, each.changes)),
            "differences": {name: {"old": old, "new": new} for name, (old, new) in each.differences.items()},
            "notes": each.notes,
        }
        for each in specs
    }
    print(json.dumps({"paired": False, "gate_failures": gates, "notes": notes, "specs": described}, indent=2))


def _as_json(change: Change) -> dict[str, Any]:
    def estimate(found: Estimate | None) -> dict[str, Any] | None:
        return found._asdict() if found else None

    row = change.new
    return {
        "configuration": change.configuration,
        "metric": row.metric,
        "better": change.better,
        "old": estimate(change.old.value if change.old else None),
        "new": estimate(row.value),
        "ratio": estimate(row.ratio),
        "verdict": row.verdict,
        "detectable": row.detectable,
        "repeats_needed": row.repeats_needed,
        "note": "; ".join(row.notes),
    }
