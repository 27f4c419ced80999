"""Adding rounds until each verdict is settled, or the time is up.

All of it follows from stored records, so a finished spec is planned to the same rounds again, and measures nothing.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from statistics import fmean

from benchlib.core.comparisons import Stopping
from benchlib.plan.model import Entry, SpecPlan, Trial, table_order
from benchlib.plan.rounds import Rounds
from benchlib.results.measured import Measured
from benchlib.results.reading import load_measured, with_measured_headline
from benchlib.results.stopping import Question
from benchlib.store.manifests import TableOrder

# With fewer further rounds than this, an interval that holds at any stop is wider than that of the first five.
_WORTH_ROUNDS = 5
# A cluster has a queue before each batch.
_CLUSTER_BATCH_SHARE = 1 / 2
# Shorter rounds come in twos at least, since their fork servers then start side by side.
_SHORT_ROUND_SECONDS = 3

Ask = Callable[[TableOrder, list[Measured]], Iterable[Question]]


def add_until_known(
    spec_plan: SpecPlan, groups: list[list[Entry]], rounds: Rounds, stopping: Stopping, ask: Ask
) -> None:
    """The rivals in each of the `groups` share their rounds, and have none yet."""
    entries = [entry for group in groups for entry in group]
    for group in groups:
        # What an interrupted fresh run has not replaced yet is due too. A cluster's rounds start in any order.
        rounds.add(group, range(1, stopping.first_rounds + 1), None if group[0].identity.node else group)
    if _is_pending(entries):
        return
    if (
        (fixed := stopping.fixed_rounds)
        and _is_costly(entries, stopping)
        and not any(rounds.stored_in(group, fixed + 1) for group in groups)
    ):
        for group in groups:
            rounds.add(group, range(stopping.first_rounds + 1, fixed + 1), None if group[0].identity.node else group)
        return
    for group in groups:
        rounds.add_stored(group, stopping.most_rounds)
    for entry in entries:
        entry.is_sequential = True
    while not _is_pending(entries):
        questions = list(ask(*measured_so_far(spec_plan, entries, rounds)))
        spec_plan.questions = [(rival.name, other.name, metric, ratio) for rival, other, metric, ratio in questions]
        in_doubt = {side.key for question in questions for side in (question.rival, question.other)}
        if not _add_batches(groups, in_doubt, rounds, stopping):
            return


def measured_so_far(spec_plan: SpecPlan, entries: list[Entry], rounds: Rounds) -> tuple[TableOrder, list[Measured]]:
    """As the tables would see these entries."""
    records = {trial.name: trial.record for entry in entries for trial in entry.trials if trial.record}
    order = table_order(replace(spec_plan, entries=entries, earlier=[]))
    measured, _ = load_measured(order, rounds.store, records)
    return with_measured_headline(order, measured), measured


def _add_batches(groups: list[list[Entry]], in_doubt: set[str], rounds: Rounds, stopping: Stopping) -> bool:
    """Whether there were any. A group that is new in a spec has its share of the time, whatever the others took."""

    def counts(trial: Trial) -> bool:
        return trial.repeat > stopping.first_rounds and (not stopping.is_extension or rounds.is_of_this_run(trial))

    spent = [sum(_seconds(trial) for entry in group for trial in entry.trials if counts(trial)) for group in groups]
    staying = [[entry for entry in group if entry.identity.key in in_doubt] for group in groups]
    round_seconds = sum(fmean(map(_seconds, entry.trials[-2:])) for rivals in staying for entry in rivals)
    is_added = False
    for group, rivals, own in zip(groups, staying, spent, strict=True):
        last, left = _last_round(group), max(stopping.seconds - sum(spent), stopping.seconds / len(groups) - own)
        if rivals and last < stopping.most_rounds and (left > 0 or last < stopping.least_rounds):
            share = _CLUSTER_BATCH_SHARE if rivals[0].identity.node else stopping.batch_share
            wanted = max(share * last, 2 if round_seconds < _SHORT_ROUND_SECONDS else 1)
            batch = min(wanted, max(left / max(round_seconds, 1e-3), 1), stopping.most_rounds - last)
            rounds.add(group, range(last + 1, last + 1 + math.floor(batch)), rivals)
            is_added = True
    return is_added


def _is_costly(entries: list[Entry], stopping: Stopping) -> bool:
    """It goes by no trial's result, so a fixed interval stays valid. The first round also does what is done once."""
    round_seconds = sum(fmean(map(_seconds, entry.trials[1 : stopping.first_rounds])) for entry in entries)
    return _WORTH_ROUNDS * round_seconds > stopping.seconds


def _seconds(trial: Trial) -> float:
    return trial.record.charged_seconds if trial.record else 0


def _last_round(group: list[Entry]) -> int:
    return max(entry.trials[-1].repeat for entry in group)


def _is_pending(entries: list[Entry]) -> bool:
    return any(entry.pending for entry in entries)
