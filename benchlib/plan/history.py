"""The rounds of `benchlib history` and `benchlib bisect`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from statistics import fmean, stdev

from benchlib.core import power, stats, step_detection
from benchlib.core.settings import BISECT_PARTS, COMMIT, REVISION, ROUNDS, digest
from benchlib.core.step_detection import Costs, Suspect
from benchlib.plan.agenda import Entries
from benchlib.plan.changed_files import tell_revisions_apart
from benchlib.plan.model import Entry, SpecPlan
from benchlib.plan.stages import AddRounds, headline_value
from benchlib.spec.model import Configuration, Spec
from benchlib.store.manifests import Route, Stop

# What a history and a bisection share: giving commits their rounds, and reading the outcome.
FEWEST_FRESH_ROUNDS, MOST_FRESH_ROUNDS = 10, 100
# How many of the files that differ each trial watches.
_WATCHED_IN_ROUND, _WATCHED_AT_LEAST = 2000, 100


class Waiting(Exception):
    """Planning can go on only when checkouts have been made, or rounds have run."""


class CommitPlanner:
    """Commits go by their places in the spec's range."""

    def __init__(self, spec: Spec, entries: Entries, add_rounds: AddRounds) -> None:
        assert spec.commit_range
        self.spec, self.commit_range, self._entries, self._add_rounds = spec, spec.commit_range, entries, add_rounds
        route = Route(
            self.commit_range.command,
            self.commit_range.words,
            self.commit_range.tolerance,
            self.commit_range.starts_aside,
        )
        self.plan = SpecPlan(spec, [], [], route=route)
        # Why a commit has no measurement.
        self.gaps: dict[int, str] = {}

    def commit(self, place: int) -> str:
        return self.commit_range.revisions[place].facts[COMMIT]

    def _configuration(self, place: int) -> Configuration:
        revision, base = self.commit_range.revisions[place], self.spec.configurations[0]
        settings = base.settings | {REVISION: revision.commit[:7]}
        return replace(base, settings=settings, labels={REVISION: revision.title}, revision=revision)

    def open(self, places: Iterable[int]) -> dict[int, str]:
        """The keys of those that can run. The others become gaps."""
        wanted = {place: self._configuration(place) for place in places}
        self.plan.checkouts = self._entries.unready(self.spec, list(wanted.values()))
        if self.plan.checkouts:
            raise Waiting
        found = {place: self._entries.of_commit(self.spec, cell) for place, cell in wanted.items()}
        self.gaps |= {place: identity.task.broken for place, identity in found.items() if identity.task.broken}
        return {place: identity.key for place, identity in found.items() if not identity.task.broken}

    def measure(self, places: Sequence[int], name: str, repeats: range, company: str = "") -> dict[int, Entry]:
        """They share these rounds, which are theirs alone."""
        configurations = [self._configuration(place) for place in places]
        identities = [self._entries.of_commit(self.spec, cell).with_parts(rounds=name) for cell in configurations]
        if any(identity.checkout for identity in identities):
            identities = tell_revisions_apart(identities, max(_WATCHED_IN_ROUND // len(places), _WATCHED_AT_LEAST))
        group = [
            Entry(self.spec, replace(cell, labels=cell.labels | {ROUNDS: name}, group={ROUNDS: name}), identity)
            for cell, identity in zip(configurations, identities, strict=True)
        ]
        for entry in group:
            entry.stage, entry.company = name, company
        self._add_rounds(group, repeats)
        self.plan.earlier += group
        return dict(zip(places, group, strict=True))

    def wait(self) -> None:
        if self.plan.is_waiting:
            raise Waiting

    def costs(self, place: int, entry: Entry) -> Costs:
        """A commit with too few valid trials becomes a gap."""
        costs = costs_of(entry)
        # With more than half of the rounds each, any two commits share one.
        if len(costs) < max(stats.FEWEST_FOR_VERDICT, len(entry.trials) // 2 + 1):
            lost = (trial.record for trial in entry.trials if trial.record and trial.repeat not in costs)
            self.gaps[place] = next((record.reason for record in lost if record.reason), "too few trials gave a value")
        return costs

    def fresh_rounds(self, size: float, noise: float, comparisons: int) -> range:
        """Fixed before they run, from rounds that count in no verdict. `noise` is that of one round's difference."""
        alpha, most = stats.ALPHA / comparisons, max(MOST_FRESH_ROUNDS, self.spec.repeats)
        needed = power.repeats_to_confirm(size, noise, alpha, self.commit_range.tolerance, most)
        return range(1, max(needed, FEWEST_FRESH_ROUNDS, self.spec.repeats) + 1)

    def finish(self, counted: Iterable[Entry], places: Iterable[int]) -> None:
        """The tables are made of the `counted` entries, and name the commits at these places."""
        plan, revisions = self.plan, self.commit_range.revisions
        plan.entries = list(counted)
        kept = set(map(id, plan.entries))
        plan.earlier = [entry for entry in plan.earlier if id(entry) not in kept]
        assert plan.route
        plan.route.stops = [
            Stop(self.commit(place), revisions[place].title, revisions[place].subject, place, self.gaps.get(place, ""))
            for place in sorted(places)
        ]


def costs_of(entry: Entry) -> Costs:
    sign = 1 if entry.spec.headline.better == "lower" else -1
    values = {trial.repeat: headline_value(entry, trial) for trial in entry.trials}
    return {turn: sign * math.log(value) for turn, value in values.items() if value and value > 0}


def noise_of(values: Sequence[float]) -> float:
    return stdev(values) if values[1:] else 0


# The rounds of `benchlib history`: surveys of many commits, and fresh rounds for the steps that these suggest.
# The commits that shared a survey's rounds, each with its key at the time.
Survey = dict[str, str]
# A closer look has so many times the survey's rounds.
_CLOSER_LOOK = 4


def follow_history(planner: CommitPlanner, earlier: list[Survey]) -> None:
    route = planner.plan.route
    assert route
    route.surveys = list(earlier)
    stretches, counted = _survey(planner, route.surveys), list(planner.plan.earlier)
    route.stretches = [[entry.identity.key for entry in stretch.values()] for stretch in stretches]
    suspected = [_suspected(planner, route, stretch) for stretch in stretches]
    planner.wait()
    for stretch, (sizes, noise) in zip(stretches, suspected, strict=True):
        for group in _confirm(planner, list(stretch), sizes, noise):
            route.confirmations.append([entry.identity.key for entry in group])
            counted += group
    if not counted:  # their trials say why there is nothing to show
        places = list(planner.commit_range.revisions)
        counted = list(planner.measure([places[0], places[-1]], "survey", range(1, 2)).values())
    planner.finish(counted, planner.commit_range.revisions)


def _survey(planner: CommitPlanner, surveys: list[Survey]) -> list[dict[int, Entry]]:
    """Each commit shares a survey with the one before it. Gives the stretches of commits that one survey covers."""
    keys, measured = planner.open(planner.commit_range.revisions), dict[int, dict[int, Entry]]()

    def members(survey: Survey) -> list[int]:
        return [place for place, key in keys.items() if survey.get(planner.commit(place)) == key]

    while True:
        pairs = list(pairwise(place for place in keys if place not in planner.gaps))
        held = [set(members(survey)) for survey in surveys]
        if new := sorted(
            {place for pair in pairs if not any(set(pair) <= covered for covered in held) for place in pair}
        ):
            surveys.append({planner.commit(place): keys[place] for place in new})
            held.append(set(new))
        homes = {pair: next(number for number, covered in enumerate(held) if set(pair) <= covered) for pair in pairs}
        for number in sorted(set(homes.values()) - measured.keys()):
            name, repeats = f"survey {number + 1}", range(1, planner.spec.repeats + 1)
            measured[number] = planner.measure(members(surveys[number]), name, repeats, digest(surveys[number]))
        planner.wait()
        for group in measured.values():
            for place, entry in group.items():
                planner.costs(place, entry)
        if not any(place in planner.gaps for pair in pairs for place in pair):
            runs = groupby(pairs, homes.__getitem__)
            return [{place: measured[number][place] for pair in run for place in pair} for number, run in runs]


def _suspected(planner: CommitPlanner, route: Route, stretch: dict[int, Entry]) -> tuple[dict[int, float], float]:
    """The size of the step that each commit is suspected of, by its number in the stretch, and the survey's noise."""
    places, line = list(stretch), [planner.costs(place, entry) for place, entry in stretch.items()]
    found, sizes = step_detection.suspects(line, planner.commit_range.tolerance), dict[int, float]()
    route.untested += len(found[step_detection.MOST_SUSPECTS :])
    route.resolution = max(route.resolution, step_detection.resolution(line))
    for suspect in found[: step_detection.MOST_SUSPECTS]:
        if len(suspect.places) > 1:
            suspect = _look_closer(planner, places, suspect)
        if abs(suspect.size) > math.log1p(planner.commit_range.tolerance):
            sizes |= dict.fromkeys(suspect.places, abs(suspect.size))
    return sizes, math.sqrt(fmean(noise_of(step_detection.differences(*pair)) ** 2 for pair in pairwise(line)))


def _look_closer(planner: CommitPlanner, places: list[int], suspect: Suspect) -> Suspect:
    """Where the survey cannot tell which neighbour made a step, more rounds of those few narrow it down."""
    first = suspect.places[0] - 1
    rivals, repeats = places[first : suspect.places[-1] + 1], range(1, _CLOSER_LOOK * planner.spec.repeats + 1)
    group = planner.measure(rivals, f"locating {planner.commit(rivals[0])[:7]}", repeats)
    if any(entry.pending for entry in group.values()):
        return suspect
    line = [costs_of(entry) for entry in group.values()]
    if not all(line):
        return suspect
    found = step_detection.likeliest_step(line, suspect.size > 0)
    size = found.size if found.size * suspect.size > 0 else 0
    return Suspect(range(first + found.places.start, first + found.places.stop), size)


def _confirm(planner: CommitPlanner, places: list[int], sizes: dict[int, float], noise: float) -> Iterator[list[Entry]]:
    """Each group is a run of neighbours, of which every one is then tested against the one before it."""
    for _, run in groupby(enumerate(sorted(sizes)), lambda numbered: numbered[1] - numbered[0]):
        suspected = [at for _, at in run]
        rivals = places[suspected[0] - 1 : suspected[-1] + 1]
        repeats = planner.fresh_rounds(min(sizes[at] for at in suspected), noise, len(sizes))
        yield list(planner.measure(rivals, f"confirming {planner.commit(rivals[1])[:7]}", repeats).values())


# The rounds of `benchlib bisect`. The search adds rounds until it knows which way to go. That would bias a verdict, so
# its rounds count in none: all that the answer claims comes from fresh rounds, whose number is fixed before they run.
# The search looks at its results after so many rounds. Both ends get more at once, since all else rests on them.
_LOOKS = (5, 10, 20, 40)
# It is sure of its way at so many standard errors.
_CLEAR = 3
# With an error below this share of the whole slowdown, a commit that is on neither side has a part of it.
_FINE = 1 / 16


def follow_bisection(planner: CommitPlanner) -> None:
    good, bad = min(planner.commit_range.revisions), max(planner.commit_range.revisions)
    threshold, gains = math.log1p(planner.commit_range.tolerance), list[float]()
    if len(planner.open([good, bad])) == 2:
        for first, last in _looks(planner, [good, bad], "both ends", _LOOKS[1:]):
            whole = step_detection.median_estimate(gains := step_detection.differences(last, first))
            if abs(whole.centre - threshold) > _CLEAR * whole.error:
                break
    size = 0 if planner.gaps else step_detection.median_estimate(gains).centre
    if size > threshold:
        parent, suspect, noise = _narrow(planner, good, bad, size, gains)
        # The search stopped when the slowdown looked clear, so it may be smaller than it looked.
        repeats = planner.fresh_rounds(size - whole.error, noise, len(BISECT_PARTS))
        places = [good, parent, suspect, bad]
    else:
        places, repeats = [good, bad], range(1, 2) if planner.gaps else planner.fresh_rounds(math.inf, 0, 1)
    fresh = planner.measure(sorted(set(places)), "fresh", repeats)
    assert planner.plan.route
    planner.plan.route.confirmations = [[fresh[place].identity.key for place in places]]
    planner.finish(fresh.values(), {*places, *planner.gaps})


def _narrow(planner: CommitPlanner, low: int, high: int, size: float, gains: list[float]) -> tuple[int, int, float]:
    """Always into the half that holds more of the slowdown. Also gives the noise of one round's difference."""
    # A few rounds can look far steadier than they are, so each step also goes by the spread of those before it.
    spreads, noises, number = [step_detection.spread(gains) * math.sqrt(3 / 4)], [noise_of(gains)], 0
    while candidates := [place for place in range(low + 1, high) if place not in planner.gaps]:
        middle, number = min(candidates, key=lambda place: abs(2 * place - low - high)), number + 1
        if not planner.open([middle]):
            continue
        side = None
        for first, between, last in _looks(planner, [low, middle, high], f"step {number}"):
            shared = [turn for turn in between if turn in first and turn in last]
            offsets = [between[turn] - (first[turn] + last[turn]) / 2 for turn in shared] or [0]
            side = step_detection.median_estimate(offsets, fmean(spreads))
            noise = noise_of(step_detection.differences(last, first))
            if abs(side.centre) > _CLEAR * side.error or side.error < _FINE * size:
                break
        if low in planner.gaps or high in planner.gaps:  # it ran before and fails now, which the fresh rounds will show
            break
        if side and middle not in planner.gaps:
            low, high = (low, middle) if side.centre > 0 else (middle, high)
            noises.append(noise)
            spreads.append(step_detection.spread(offsets))
    return low, high, math.sqrt(sum(spread**2 for spread in noises) / len(noises))


def _looks(
    planner: CommitPlanner, places: list[int], name: str, looks: Sequence[int] = _LOOKS
) -> Iterator[list[Costs]]:
    """The commits' costs, from more rounds each time. It ends early if one of them proves to be a gap."""
    costs: list[Costs] = [{} for _ in places]
    for done, total in pairwise([0, *looks]):
        group = planner.measure(places, name, range(done + 1, total + 1))
        planner.wait()
        costs = [{**known, **planner.costs(*pair)} for known, pair in zip(costs, group.items(), strict=True)]
        if any(place in planner.gaps for place in places):
            return
        yield costs
