"""Giving rivals their trials, round by round: the stored ones that still stand, and the others to run."""

import random
from collections.abc import Collection

from benchlib.components import registry
from benchlib.core.settings import digest
from benchlib.plan.cache import TrialCache, TrialState
from benchlib.plan.model import Entry, Round, Trial
from benchlib.store.paths import Store
from benchlib.store.records import Record

# A round's key, and its rivals by the keys of their trials.
_Members = tuple[str, dict[str, Entry]]


class Rounds:
    def __init__(self, store: Store, cache: TrialCache, of_this_run: Collection[str]) -> None:
        self.store, self._cache, self._of_this_run = store, cache, of_this_run
        self.to_run: list[Round] = []
        self._claimed: dict[str, int] = {}
        self._planned: dict[str, dict[str, Trial]] = {}

    def is_of_this_run(self, trial: Trial) -> bool:
        return trial.name in self._of_this_run

    def add(self, group: list[Entry], repeats: range, staying: list[Entry] | None = None) -> None:
        """`staying` are the rivals in rounds that must be younger than the first, and the others have left."""
        wanted = {entry.identity.key for entry in staying or group}
        rounds = [self._members(group, repeat) for repeat in repeats]
        self._note_inputs(group, rounds)
        for repeat, (round_key, members) in zip(repeats, rounds, strict=True):
            members = {key: entry for key, entry in members.items() if entry.identity.key in wanted}
            self._add_round(round_key, members, repeat, _began(group) if staying else "")

    def add_stored(self, group: list[Entry], most: int) -> None:
        """The further rounds that followed the group's present ones, each with the rivals that were in it."""
        repeats, rounds = range(len(group[0].trials) + 1, most + 1), []
        for repeat in repeats:
            round_key, members = self._members(group, repeat)
            if not (tried := self._cache.tried_since(members, _began(group))):
                break
            rounds.append((round_key, {record.trial: members[record.trial] for record in tried}))
        self._note_inputs(group, rounds)
        for repeat, (round_key, members) in zip(repeats, rounds, strict=False):
            members = {
                key: entry for key, entry in members.items() if not self._cache.is_stale(key, entry.identity.task)
            }
            if not members:  # they are of an edit that was taken back
                break
            self._add_round(round_key, members, repeat, _began(group))

    def stored_in(self, group: list[Entry], repeat: int) -> list[Record]:
        """The last attempts at a round after those that the group has."""
        return self._cache.tried_since(self._members(group, repeat)[1], _began(group))

    @staticmethod
    def _members(group: list[Entry], repeat: int) -> _Members:
        (round_key,), trial_keys = keys_of(group, group[0].stage, range(repeat, repeat + 1))
        return round_key, {key: entry for (key,), entry in zip(trial_keys, group, strict=True)}

    def _note_inputs(self, group: list[Entry], rounds: list[_Members]) -> None:
        keys = {entry.identity.key: [trial.key for trial in entry.trials] for entry in group}
        for key, entry in (member for _, members in rounds for member in members.items()):
            keys[entry.identity.key].append(key)
        self._cache.note_inputs(list(keys.values()))

    def _add_round(self, round_key: str, members: dict[str, Entry], repeat: int, since: str) -> None:
        group = list(members.values())
        # Specs share a round only if the files that its trials might read are the same ones.
        sources = sorted(entry.configuration.settings["source"] or "" for entry in group)
        sharing = digest([round_key, str(group[0].spec.folder), sources, sorted(members)])
        if sharing not in self._planned:
            self._planned[sharing] = self._plan_round(round_key, members, repeat, since)
        for key, entry in members.items():
            entry.trials.append(self._planned[sharing][key])

    def _plan_round(self, round_key: str, members: dict[str, Entry], repeat: int, since: str) -> dict[str, Trial]:
        cache, tasks = self._cache, {key: entry.identity.task for key, entry in members.items()}
        why_fresh = next(filter(None, map(_why_fresh, members.values())), None)
        attempt = max(cache.last_attempt(list(members)), self._claimed.get(round_key, 0)) + 1
        trials = {}
        for key, state in cache.of_round(tasks).items():
            members[key].seconds = members[key].seconds or state.seconds
            if not (state.record and state.record.name in self._of_this_run):
                if why_fresh:
                    state = TrialState(reason=why_fresh if state.seconds else None)
                elif since and (state.record.started < since if state.record else not state.reason):
                    state = TrialState(reason="its verdict is not settled")
            trials[key] = Trial(
                key, state.record.attempt if state.record else attempt, repeat, state.record, state.reason
            )
            trials[key].failures = [] if why_fresh else cache.failures(key, tasks[key], trials[key].attempt)
        first, keys = next(iter(members.values())).configuration, list(members)
        order = [
            keys[index] for index in shuffled_order(len(keys), digest([first.settings["seed"], first.group]), repeat)
        ]
        if pending := [(members[key], trials[key]) for key in order if trials[key].record is None]:
            self._claimed[round_key] = attempt
            for entry, _ in pending:  # hashed now and remembered, a large input is not read again in every round
                for name, deep in entry.identity.task.watched.items():
                    cache.content(name, entry.identity.task.folder, deep)
            for node in dict.fromkeys(entry.identity.node for entry, _ in pending):
                on_node = [(entry, trial) for entry, trial in pending if entry.identity.node == node]
                self.to_run.append(Round(round_key, attempt, repeat, on_node))
        return trials


def keys_of(group: list[Entry], stage: str, repeats: range) -> tuple[list[str], list[list[str]]]:
    """Those of a group's rounds, and of each rival's trials in them."""
    rivals = group[0].company or sorted(entry.identity.key for entry in group)
    round_keys = [digest([rivals, repeat, stage] if stage else [rivals, repeat]) for repeat in repeats]
    return round_keys, [[digest([round_key, entry.identity.key]) for round_key in round_keys] for entry in group]


def _began(group: list[Entry]) -> str:
    """When its first round started. Further rounds from before then belong to a run that a fresh one has replaced."""
    return min((trial.record.started for entry in group for trial in entry.trials[:1] if trial.record), default="")


def _why_fresh(entry: Entry) -> str | None:
    if entry.spec.more_seconds:
        return None
    if entry.spec.is_fresh:
        return "a fresh run reuses no trial"
    return registry.kind(entry.spec.kind).why_fresh(entry.configuration.settings)


def shuffled_order(count: int, seed: str, repeat: int) -> list[int]:
    """A seeded shuffle. Every second round runs the one before it backwards.

    Independent shuffles would put the same one of two configurations first in all of five rounds
    once in sixteen specs, and any cost of going first would then look like a real difference.
    """
    pair, backwards = divmod(repeat - 1, 2)
    order = random.Random(f"{seed}/{pair}").sample(range(count), count)
    return order[::-1] if backwards else order
