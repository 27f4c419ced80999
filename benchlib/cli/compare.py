"""benchlib compare"""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from benchlib.cli.terminal import plain_console
from benchlib.core.comparisons import MOST_RULED_OUT, Comparison, Watch
from benchlib.core.contracts import Refusal
from benchlib.core.settings import caption
from benchlib.core.stats import Estimate
from benchlib.core.text import printable
from benchlib.report.caveats import blind_spot
from benchlib.report.findings import with_subjects
from benchlib.report.tables import TextTable, as_markdown, markdown_prose, markdown_text
from benchlib.report.wording import claim, figure, interval, is_speed, quantity_of, sentence, tripped
from benchlib.results.differences import Change, SpecChanges, spec_changes
from benchlib.results.gates import PLAIN_VERDICTS
from benchlib.results.verdicts import UNPAIRED
from benchlib.spec.goals import better_of
from benchlib.spec.model import DEFAULT_TOLERANCE
from benchlib.store.manifests import UNDECIDED, read_manifest
from benchlib.store.paths import Store

_HEADINGS = ["configuration", "metric", "old", "new", "new ÷ old", "95% interval", "verdict", "note"]
_MOST_SPELT_OUT = 8


def main(arguments: Namespace) -> int:
    if not 0 <= (arguments.tolerance or 0) < 1:
        raise Refusal(f"--tolerance is {arguments.tolerance:g}; write it as a fraction below 1: 0.02 is 2%")
    if arguments.rule_out is not None and not 0 < arguments.rule_out <= MOST_RULED_OUT:
        raise Refusal(f"--rule-out is {arguments.rule_out:g}; write it as a fraction: 0.1 is 10%")
    (old, in_old), (new, in_new) = _located(arguments.old), _located(arguments.new)
    watched = list(map(_watch, arguments.watch))
    asked = Comparison("side", "old", DEFAULT_TOLERANCE, arguments.fail_if, watched, rule_out=arguments.rule_out)
    specs = [spec_changes(name, [old, new], asked, arguments.tolerance) for name in in_new if name in in_old]
    for spec in specs:
        spec.notes += [*_warnings("old", old, spec.name), *_warnings("new", new, spec.name)]
    notes = [
        f"Only {'old' if name in in_old else 'new'} has the spec {name}." for name in sorted({*in_old} ^ {*in_new})
    ]
    gates = [f"{spec.name}: {spec.gate}" for spec in specs if spec.gate]
    if not any(spec.changes for spec in specs):
        why = " ".join([*notes, *(f"In {spec.name}, {note}." for spec in specs for note in spec.notes[:3])])
        if not arguments.fail_if:
            raise Refusal(
                f"{arguments.new}: nothing here can be set against {arguments.old}; measure one spec in each. {why}"
            )
        gates = gates or ["the gate compared nothing"]
        notes += [] if specs else ["The gate compared nothing."]
    {"table": _print_table, "markdown": _print_markdown, "json": _print_json}[arguments.format](specs, notes, gates)
    return 1 if gates else UNDECIDED if any(spec.gate_undecided for spec in specs) else 0


def _located(folder: Path) -> tuple[Store, list[str]]:
    """From a working folder, its results, or one spec's folder in those."""
    folder = folder.resolve()
    for results, pattern in ((folder / "results", None), (folder, None), (folder.parent, folder.name)):
        store = Store(results.parent, results.name)
        if names := [name for name in store.spec_names() if pattern in (None, name)]:
            return store, names
    raise Refusal(f"{folder}: there are no results here; name a folder that `benchlib run` wrote, with results/.state")


def _warnings(side: str, store: Store, spec: str) -> list[str]:
    about = with_subjects([(caption(cell.labels), cell.warnings) for cell in read_manifest(store, spec).configurations])
    return [f"warning from the {side} run: {text} ({subjects})" for text, subjects in about.items()]


def _watch(written: str) -> Watch:
    metric, _, said = written.partition("=")
    if (better := said.lower() or better_of(metric)) not in ("lower", "higher"):
        raise Refusal(f"--watch {written}: say which way is better; write {metric}=lower or {metric}=higher")
    return Watch(metric, str(better), 0)


def _text_table(spec: SpecChanges) -> TextTable:
    rows = []
    for compared in spec.changes:
        numbers = [
            figure(compared.old.value if compared.old else None),
            figure(compared.new.value),
            figure(compared.new.ratio),
        ]
        cells = [*numbers, interval(compared.new.ratio), _verdict(spec, compared), _note(compared)]
        rows.append([compared.configuration, compared.new.metric, *cells])
    return TextTable(_HEADINGS, rows, [False, False, True, True, True, True, False, False])


def _verdict(spec: SpecChanges, compared: Change) -> str:
    verdict = compared.new.verdict or ""
    return verdict if compared.new.metric == spec.headline else PLAIN_VERDICTS.get(verdict, verdict)


def _note(compared: Change) -> str:
    """A crash on the old side weakens the ratio as much as one on the new."""
    of_old = (f"old: {note}" for note in (compared.old.notes if compared.old else []) if note not in compared.new.notes)
    return "; ".join([*compared.new.notes, *of_old])


def _answer(spec: SpecChanges) -> Iterator[str]:
    """The gate's outcome and the clear changes, with what undermines them."""
    clear = [compared for compared in spec.changes if compared.new.verdict in PLAIN_VERDICTS]
    clear.sort(key=lambda compared: compared.new.verdict != "slower")
    trips = [compared for compared in clear if compared.new.verdict in spec.fail_if and spec.gate]
    if trips:
        yield from tripped([_claim(spec, compared) for compared in trips])
    elif outcome := spec.gate or spec.gate_undecided:
        yield sentence(outcome)
    others = [compared for compared in clear if compared not in trips]
    yield from (sentence(_claim(spec, compared)) for compared in others[:_MOST_SPELT_OUT])
    yield from map(sentence, [*spec.notes, UNPAIRED])


def _claim(spec: SpecChanges, compared: Change) -> str:
    row, is_headline = compared.new, compared.new.metric == spec.headline
    what = quantity_of(row.metric) if is_headline else row.metric
    said = claim(
        "`new`", "`old`", row.ratio, row.verdict, compared.better if is_headline and is_speed(what) else None, what
    )
    is_alone = all(other.configuration == compared.configuration for other in spec.changes)
    return said if is_alone else f"with {compared.configuration}, {said}"


def _sentences(spec: SpecChanges) -> Iterator[str]:
    yield f"Differences within {spec.tolerance * 100:g}% count as equivalent."
    yield from blind_spot([compared.new for compared in spec.changes])
    yield from (f"Differs: {name}, from {old} to {new}." for name, (old, new) in spec.differences.items())
    if spec.changes and not spec.differences:
        yield "No version, setting or hardware differs."


def _print_table(specs: list[SpecChanges], notes: list[str], _: list[str]) -> None:
    console = plain_console()
    for spec in specs:
        text_table, table = _text_table(spec), Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading, is_number in zip(text_table.headings, text_table.is_number, strict=True):
            table.add_column(heading, justify="right" if is_number else "left", overflow="fold")
        for row in text_table.rows:
            table.add_row(*map(printable, row))
        console.print(printable(spec.name), style="bold")
        console.print(table)
        print(*map(printable, [*_answer(spec), *_sentences(spec)]), "", sep="\n")
    print(*map(printable, notes), sep="\n", end="\n" * bool(notes))


def _print_markdown(specs: list[SpecChanges], notes: list[str], _: list[str]) -> None:
    for spec in specs:
        print(f"### {markdown_text(printable(spec.name))}\n")
        print(*(f"{markdown_prose(printable(line))}\n" for line in _answer(spec)), sep="\n")
        print(*map(printable, as_markdown(_text_table(spec)).splitlines()), "", sep="\n")
        print(*(f"- {markdown_prose(printable(line))}" for line in _sentences(spec)), "", sep="\n")
    print(*(markdown_text(printable(note)) for note in notes), sep="\n", end="\n" * bool(notes))


def _print_json(specs: list[SpecChanges], notes: list[str], gates: list[str]) -> None:
    described = {
        spec.name: {
            "tolerance": spec.tolerance,
            "comparisons": list(map(_as_json, spec.changes)),
            "differences": {name: {"old": old, "new": new} for name, (old, new) in spec.differences.items()},
            "notes": spec.notes,
        }
        for spec in specs
    }
    gate_doubts = [f"{spec.name}: {spec.gate_undecided}" for spec in specs if spec.gate_undecided]
    outcome = {"paired": False, "gate_failures": gates, "gate_doubts": gate_doubts}
    print(json.dumps(outcome | {"notes": notes, "specs": described}, indent=2))


def _as_json(found: Change) -> dict[str, Any]:
    def estimate(value: Estimate | None) -> dict[str, Any] | None:
        return value._asdict() if value else None

    row = found.new
    return {
        "configuration": found.configuration,
        "metric": row.metric,
        "better": found.better,
        "old": estimate(found.old.value if found.old else None),
        "new": estimate(row.value),
        "ratio": estimate(row.ratio),
        "verdict": row.verdict,
        "detectable": row.detectable,
        "repeats_needed": row.repeats_needed,
        "note": _note(found),
    }
