"""search.csv and tuning.csv: what a search tried, and what the winner gains in fresh rounds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cmp_to_key, partial
from typing import Any

from benchlib.core import stats
from benchlib.core.comparisons import Comparison
from benchlib.core.contracts import Metric
from benchlib.core.settings import caption, digest, without
from benchlib.kinds import setting_behind, traits_of
from benchlib.results.csv_files import ExtraTables, own_columns
from benchlib.results.measured import Measured
from benchlib.results.summary import Summary, summarise
from benchlib.results.verdicts import ratio_between
from benchlib.spec.model import CARRIED, DEFAULT, DEFAULT_TOLERANCE, TUNED, TUNING
from benchlib.store.manifests import Choice, RunnerUp, TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import Record

_TRIED = ("stage", "round", "status", "reason", "value", "trial", "attempt")
_GAINS = ("against", "settings", "ratio", "ratio_low", "ratio_high", "verdict", "note", "configuration")


def search(order: TableOrder, records: dict[str, Record]) -> ExtraTables:
    axes = own_columns((axis for earlier in order.earlier for axis in earlier.labels), set(_TRIED), "setting")
    rows = (
        vars(record)
        | {axes[axis]: text for axis, text in earlier.labels.items()}
        | {"stage": earlier.stage, "round": record.repeat, "value": record.metrics.get(order.headline.name)}
        for earlier in order.earlier
        for record in map(records.__getitem__, earlier.records)
    )
    if order.earlier:
        yield "search", [*axes.values(), *_TRIED], rows


def gains(order: TableOrder, measured: list[Measured], store: Store) -> ExtraTables:
    if not (order.tuning and order.comparison):
        return
    axes = own_columns(measured[0].labels, set(_GAINS), "setting")
    carried = [rival for rival in measured if rival.labels[TUNING] != DEFAULT]
    rows = (
        row | {axes[axis]: text for axis, text in rival.labels.items()} | {"settings": caption(rival.choice)}
        for rivals, against in ((measured, DEFAULT), (carried, TUNED))
        for rival, row in _gains(rivals, order.headline, Comparison(TUNING, against, order.comparison.tolerance))
    )
    yield "tuning", [*axes.values(), *_GAINS], rows


def _gains(
    rivals: list[Measured], headline: Metric, comparison: Comparison
) -> Iterator[tuple[Measured, dict[str, Any]]]:
    regrouped = {rival.key: replace(rival, group=without(rival.labels, TUNING)) for rival in rivals}
    for row in summarise(list(regrouped.values()), headline, comparison).rows:
        rival = regrouped[row.configuration]
        if row.metric == headline.name and rival.labels[TUNING] in {TUNED, CARRIED} - {comparison.baseline}:
            ratio = dict(zip(("ratio", "ratio_low", "ratio_high"), row.ratio or (), strict=False))
            found = {"against": comparison.baseline, "verdict": row.verdict, "note": row.note}
            yield rival, ratio | found | {"configuration": rival.key}


# Which configuration to use, among those that do the same work.
def choices(order: TableOrder, measured: list[Measured], summary: Summary) -> list[Choice]:
    """For each contest, the best typical value and how each other entrant stands to it.

    Those that are not `slower` include the truly best with 95% confidence, although the leader was picked afterwards.
    """
    headline, comparison, contests = order.headline, order.comparison, list(_contests(order, measured))
    alpha = stats.ALPHA / max(sum(len(entrants) - 1 for _, entrants in contests), summary.comparisons, 1)
    values = {row.configuration: row.value.value for row in summary.rows if row.metric == headline.name and row.value}
    tolerance, found = comparison.tolerance if comparison else DEFAULT_TOLERANCE, []
    for circumstances, entrants in contests:
        sound = [entrant for entrant in entrants if entrant.key in values and _is_sound(entrant, headline.name)]
        sound.sort(key=lambda entrant: values[entrant.key], reverse=headline.better == "higher")
        if sound and sound[0].is_sequential:
            sound.sort(key=cmp_to_key(partial(_paired_order, headline)))
        others = []
        for rival in sound[1:]:
            ratio, notes = ratio_between(sound[0], rival, headline.name, alpha)
            is_finite = stats.has_ratio(*(list(one.values(headline.name).values()) for one in (sound[0], rival)))
            verdict = stats.verdict(ratio, headline.better, tolerance)
            standing = "slower" if verdict == "faster" else "equivalent" if verdict == "equivalent" else "inconclusive"
            others.append(RunnerUp(rival.key, standing, ratio if is_finite else None, notes))
        found.append(Choice(circumstances, sound[0].key if sound else None, others, len(entrants) - len(sound)))
    return found


def _paired_order(headline: Metric, first: Measured, second: Measured) -> int:
    """Rivals that left at different times met different machines, so they are ranked by the rounds that they shared."""
    ratio, _ = ratio_between(first, second, headline.name, stats.ALPHA)
    return ((ratio.value > 1) - (ratio.value < 1)) * (1 if headline.better == "lower" else -1)


def _is_sound(entrant: Measured, metric: str) -> bool:
    values = entrant.values(metric).values()
    return entrant.is_whole(metric) and len(values) >= stats.FEWEST_FOR_VERDICT and min(values) > 0


def _contests(order: TableOrder, measured: list[Measured]) -> Iterator[tuple[dict[str, str], list[Measured]]]:
    """Settings that change only how the work is done compete. The rest are circumstances, each with a contest."""
    traits, compared = traits_of(order.kind), order.comparison and order.comparison.axis

    def is_chosen(axis: str) -> bool:
        setting = axis if order.tuning and axis == TUNING else setting_behind(order.kind, axis)
        if axis == compared:
            return setting not in traits.work
        if order.tuning and axis == TUNING:
            return True
        return not compared if traits.methods is None else setting in traits.methods

    grouped: dict[str, dict[str, Measured]] = defaultdict(dict)
    for entrant in measured:
        part = order.tuning and entrant.labels[TUNING]
        # Where the default won the search, it stands once.
        labels = entrant.labels | {TUNING: DEFAULT} if part else entrant.labels
        if part != CARRIED:
            circumstances = digest({axis: text for axis, text in labels.items() if not is_chosen(axis)})
            grouped[circumstances].setdefault(digest([labels, entrant.choice]), entrant)
    for first, *others in (list(entrants.values()) for entrants in grouped.values()):
        if others or order.tuning:
            yield ({axis: text for axis, text in first.labels.items() if not is_chosen(axis)}, [first, *others])
