"""Holding rivals to equal results. Each trial saw only its own, so only the tables can tell."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec

from benchlib.core.fingerprints import RETURNED, UNCOMPARED, Case, Returned, case_difference
from benchlib.core.settings import digest
from benchlib.core.tasks import INAPPLICABLE
from benchlib.kinds import setting_behind, traits_of
from benchlib.results.measured import Measured
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import Record, read_series

_CHECK = "equal results"
_OTHER_INPUTS = INAPPLICABLE + "it has no baseline with the same inputs"
_FIX = "mend it, or set `equal_results: false` if that is meant"


class _Finding(NamedTuple):
    """Either how the results differ, or why that cannot be told."""

    fault: str = ""
    obstacle: str = ""


def hold_to_equal_results(order: TableOrder, measured: list[Measured], store: Store) -> None:
    """A rival that returns something else than its baseline is `invalid`. Without `compare` it only gets a note."""
    comparison, references = order.comparison, dict[str, Measured]()

    def task_of(rival: Measured) -> str:
        return digest([rival.group if comparison or order.route else None, _work(order.kind, rival)])

    for rival in measured:
        if not comparison or rival.labels[comparison.axis] == comparison.baseline:
            references.setdefault(task_of(rival), rival)
    for rival in (rival for rival in measured if rival.valid):
        reference = references.get(task_of(rival))
        if not reference:
            _mark(rival, _OTHER_INPUTS)
        elif reference is not rival:
            hold_to(
                rival,
                reference,
                (store, store),
                "its baseline" if comparison else reference.name,
                is_binding=bool(comparison),
            )


def hold_to(rival: Measured, reference: Measured, stores: tuple[Store, Store], name: str, is_binding: bool) -> None:
    if _work(rival.records[0].kind, rival) != _work(rival.records[0].kind, reference):
        _mark(rival, _OTHER_INPUTS)
        return
    if "false" in (side.settings.get("equal_results") for side in (rival, reference)):
        _mark(rival, "the spec sets `equal_results: false`")
        return
    findings = list(_findings(rival, reference, stores)) or [_Finding(obstacle="the baseline has no valid trial")]
    fault = next((finding.fault for finding in findings if finding.fault), "")
    obstacle = next((finding.obstacle for finding in findings if finding.obstacle), "")
    if fault and is_binding:
        reason = f"it returns another result than {name}: {fault}; {_FIX}"
        # Wrong on some inputs is wrong, so the rounds in which it agreed go too.
        rival.records = [
            replace(record, status="invalid", reason=reason, metrics={}, checks=[]) if record.status == "ok" else record
            for record in rival.records
        ]
    elif fault:
        _mark(rival, "the spec has no `compare`", f"returns another result than {name}")
    elif obstacle:
        _mark(rival, obstacle, UNCOMPARED + obstacle)
    else:
        rival.records = [replace(record, checks=[*record.checks, _CHECK]) for record in rival.records]


def _work(kind: str, measured: Measured) -> dict[str, str]:
    work = traits_of(kind).work
    # The axis that a search adds is no setting.
    settings = {name: text for name, text in measured.settings.items() if name in measured.records[0].settings}
    return {name: text for name, text in settings.items() if setting_behind(kind, name) in work}


def _mark(measured: Measured, why_unchecked: str, *notes: str) -> None:
    measured.records = [
        replace(record, unchecked=record.unchecked | {_CHECK: why_unchecked}, caveats=[*record.caveats, *notes])
        for record in measured.records
    ]


def _findings(rival: Measured, reference: Measured, stores: tuple[Store, Store]) -> Iterator[_Finding]:
    """For each round, since its trials share their seed and so their inputs."""
    written, others = rival.settings.get("result_tolerance"), {record.seed: record for record in reference.valid}
    for record in (record for record in rival.valid if record.seed in others):
        ours, theirs = _returned(record, stores[0]), _returned(others[record.seed], stores[1])
        if not theirs.is_steady:
            yield _Finding(obstacle="the baseline returns something else in each call")
            continue
        for pair in zip(ours.cases, theirs.cases, strict=False):
            yield _finding(*pair, float(written) if written else None)


def _returned(record: Record, store: Store) -> Returned:
    return msgspec.convert(read_series(store, record)[RETURNED], Returned)


def _finding(ours: Case, theirs: Case, tolerance: float | None) -> _Finding:
    results = [ours.result, theirs.result, *(case.left for case in (ours, theirs) if case.left and case.is_changed)]
    if ours.inputs != theirs.inputs:
        return _Finding(obstacle="the inputs differ from one process to the next; let `make_inputs` use its `seed`")
    if fault := case_difference(ours, theirs, tolerance):
        opaque = [name for result in results for name in result.opaque]
        return _Finding(fault + (f" (a {opaque[0]} is compared by its attributes)" if opaque else ""))
    if unreadable := [name for result in results for name in result.unreadable]:
        return _Finding(obstacle=f"a {unreadable[0]} cannot be compared; return the data in it")
    is_empty = all(case.result.is_none and not case.is_changed for case in (ours, theirs))
    return _Finding(obstacle="both return None" if is_empty else "")
