"""Which configuration to use, among those that do the same work."""

from collections import defaultdict
from collections.abc import Iterator

from benchlib.core import stats
from benchlib.core.settings import digest
from benchlib.kinds import setting_behind, traits_of
from benchlib.results.measured import Measured
from benchlib.results.summary import Summary
from benchlib.results.verdicts import ratio_between
from benchlib.spec.model import CARRIED, DEFAULT, DEFAULT_TOLERANCE, TUNING
from benchlib.store.manifests import Choice, RunnerUp, TableOrder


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
        others = []
        for rival in sound[1:]:
            ratio, notes = ratio_between(sound[0], rival, headline.name, alpha)
            is_finite = stats.has_ratio(*(list(one.values(headline.name).values()) for one in (sound[0], rival)))
            verdict = stats.verdict(ratio, headline.better, tolerance)
            standing = "slower" if verdict == "faster" else "equivalent" if verdict == "equivalent" else "inconclusive"
            others.append(RunnerUp(rival.key, standing, ratio if is_finite else None, notes))
        found.append(Choice(circumstances, sound[0].key if sound else None, others, len(entrants) - len(sound)))
    return found


def _is_sound(entrant: Measured, metric: str) -> bool:
    values = entrant.values(metric).values()
    is_whole = len(values) + len(entrant.left_out) == len(entrant.records) and not (
        entrant.misses or entrant.never_settles
    )
    return is_whole and len(values) >= stats.FEWEST_FOR_VERDICT and min(values) > 0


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
