"""Giving rivals their trials, round by round: the stored ones that still stand, and the others to run."""

import random
from collections.abc import Collection

from benchlib.components import registry
from benchlib.core.settings import digest
from benchlib.plan.cache import TrialCache, TrialState
from benchlib.plan.model import Entry, Round, Trial
from benchlib.store.paths import Store


class Rounds:
    def __init__(self, store: Store, cache: TrialCache, of_this_run: Collection[str]) -> None:
        self.store, self._cache, self._of_this_run = store, cache, of_this_run
        self.to_run: list[Round] = []
        self._claimed: dict[str, int] = {}
        self._planned: dict[str, dict[str, Trial]] = {}

    def is_of_this_run(self, trial: Trial) -> bool:
        return trial.name in self._of_this_run

    def add(self, group: list[Entry], repeats: range, staying: list[Entry] | None = None) -> None:
        """With `staying`, these are further rounds, which the group's other rivals have left."""
        round_keys, trial_keys = keys_of(group, group[0].stage, repeats)
        self._cache.note_inputs(
            [[*(trial.key for trial in entry.trials), *keys] for entry, keys in zip(group, trial_keys, strict=True)]
        )
        wanted = {entry.identity.key for entry in staying or group}
        for index, round_key in enumerate(round_keys):
            members = {
                keys[index]: entry
                for keys, entry in zip(trial_keys, group, strict=True)
                if entry.identity.key in wanted
            }
            self._add_round(round_key, members, repeats[index], _began(group) if staying else "")

    def add_stored(self, group: list[Entry], most: int) -> None:
        """The further rounds that followed the group's present ones, each with the rivals that were in it."""
        repeats, since = range(len(group[0].trials) + 1, most + 1), _began(group)
        found = []
        for repeat in repeats:
            (round_key,), trial_keys = keys_of(group, group[0].stage, range(repeat, repeat + 1))
            members = {key: entry for (key,), entry in zip(trial_keys, group, strict=True)}
            if not (members := {key: members[key] for key in self._cache.tried_since(members, since)}):
                break
            found.append((round_key, members, repeat))
        later = [[key for _, members, _ in found for key in members if members[key] is entry] for entry in group]
        self._cache.note_inputs(
            [[*(trial.key for trial in entry.trials), *keys] for entry, keys in zip(group, later, strict=True)]
        )
        for round_key, members, repeat in found:
            self._add_round(round_key, members, repeat, since)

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
    return min(record.started for entry in group if (record := entry.trials[0].record))


def _why_fresh(entry: Entry) -> str | None:
    if entry.spec.stopping and entry.spec.stopping.is_extension:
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
