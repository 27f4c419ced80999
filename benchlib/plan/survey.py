"""The rounds of `benchlib history`: surveys of many commits, and fresh rounds for the steps that these suggest."""

import math
from itertools import groupby, pairwise
from statistics import fmean

from benchlib.core import steps
from benchlib.core.settings import digest
from benchlib.plan.model import Entry
from benchlib.plan.trail import Walk, noise_of

# The commits that shared a survey's rounds, each with its key at the time.
Survey = dict[str, str]


def follow_history(walk: Walk, earlier: list[Survey]) -> None:
    route = walk.plan.route
    assert route
    route.surveys = list(earlier)
    stretches, counted = _survey(walk, route.surveys), list(walk.plan.earlier)
    route.stretches = [[each.identity.key for each in stretch.values()] for stretch in stretches]
    for stretch in stretches:
        for group in _confirm(walk, stretch):
            route.confirmations.append([each.identity.key for each in group])
            counted += group
    if not counted:  # their trials say why there is nothing to show
        places = list(walk.trail.revisions)
        counted = list(walk.measure([places[0], places[-1]], "survey", range(1, 2)).values())
    walk.finish(counted, walk.trail.revisions)


def _survey(walk: Walk, surveys: list[Survey]) -> list[dict[int, Entry]]:
    """Each commit shares a survey with the one before it. Gives the stretches of commits that one survey covers."""
    keys, measured = walk.open(walk.trail.revisions), dict[int, dict[int, Entry]]()

    def members(survey: Survey) -> list[int]:
        return [place for place, key in keys.items() if survey.get(walk.commit(place)) == key]

    while True:
        pairs = list(pairwise(place for place in keys if place not in walk.gaps))
        held = [set(members(survey)) for survey in surveys]
        if new := sorted({place for pair in pairs if not any(set(pair) <= each for each in held) for place in pair}):
            surveys.append({walk.commit(place): keys[place] for place in new})
            held.append(set(new))
        homes = {pair: next(number for number, each in enumerate(held) if set(pair) <= each) for pair in pairs}
        for number in sorted(set(homes.values()) - measured.keys()):
            name, repeats = f"survey {number + 1}", range(1, walk.spec.repeats + 1)
            measured[number] = walk.measure(members(surveys[number]), name, repeats, digest(surveys[number]))
        walk.wait()
        for group in measured.values():
            for place, entry in group.items():
                walk.costs(place, entry)
        if not any(place in walk.gaps for pair in pairs for place in pair):
            runs = groupby(pairs, homes.__getitem__)
            return [{place: measured[number][place] for pair in run for place in pair} for number, run in runs]


def _confirm(walk: Walk, stretch: dict[int, Entry]) -> list[list[Entry]]:
    """Each group is a run of neighbours, of which every one is then tested against the one before it."""
    places, line = list(stretch), [walk.costs(place, entry) for place, entry in stretch.items()]
    found = steps.suspects(line, walk.trail.tolerance)
    assert walk.plan.route
    walk.plan.route.untested += len(found[steps.MOST_SUSPECTS :])
    sizes = {at: each.size for each in found[: steps.MOST_SUSPECTS] for at in each.places}
    noise = math.sqrt(fmean(noise_of(steps.differences(*pair)) ** 2 for pair in pairwise(line)))
    groups = []
    for _, run in groupby(enumerate(sorted(sizes)), lambda numbered: numbered[1] - numbered[0]):
        suspected = [at for _, at in run]
        rivals = places[suspected[0] - 1 : suspected[-1] + 1]
        repeats = walk.fresh_rounds(min(sizes[at] for at in suspected), noise, len(sizes))
        groups.append(list(walk.measure(rivals, f"confirming {walk.commit(rivals[1])[:7]}", repeats).values()))
    return groups
