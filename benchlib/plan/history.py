"""The rounds of `benchlib history`: surveys of many commits, and fresh rounds for the steps that these suggest."""

import math
from collections.abc import Iterator
from itertools import groupby, pairwise
from statistics import fmean

from benchlib.core import step_detection
from benchlib.core.settings import digest
from benchlib.core.step_detection import Suspect
from benchlib.plan.commit_range import CommitPlanner, costs_of, noise_of
from benchlib.plan.model import Entry
from benchlib.store.manifests import Route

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
