"""The answer of a history or a bisection in plain words."""

from typing import Any

from benchlib.core.settings import AFTER, BEFORE, HISTORY, SUSPECT, WHOLE_RANGE
from benchlib.core.stats import Estimate
from benchlib.core.suites import UNLIKE
from benchlib.report.findings import Findings
from benchlib.report.wording import claim, pace, quantity, ratio_words, sentence
from benchlib.store.manifests import Route

Row = dict[str, Any]
STEPS = ("slower", "faster")
_MOST_GAPS = 5


def history_advice(findings: Findings, route: Route) -> list[str]:
    manifest = findings.manifest
    if manifest.gate:
        return [sentence(manifest.gate)]
    if manifest.unread_change and not any(row["verdict"] in STEPS for row in findings.extra_tables[route.command]):
        return [f"These trials say nothing about the commits, since {manifest.unread_change}."]
    return _steps(findings, route) if route.command == HISTORY else [_bisection(findings, route)]


def history_details(findings: Findings, route: Route) -> list[str]:
    if findings.manifest.gate:
        return []
    said = _limits(findings, route) if route.command == HISTORY else _parts(findings, route)
    gaps = [stop for stop in route.stops if stop.gap]
    said += [f"{stop.title} is a gap: {stop.gap}." for stop in gaps[:_MOST_GAPS]]
    said += [f"{len(gaps) - _MOST_GAPS} more commits are gaps."] if gaps[_MOST_GAPS:] else []
    rows = findings.extra_tables[route.command]
    noted = (row for row in rows if (row["verdict"] and row["note"]) or row["note"] in UNLIKE.values())
    return said + [f"Note on {title(route, row['commit'])}: {row['note']}." for row in noted]


def title(route: Route, commit: str) -> str:
    return next(stop.title for stop in route.stops if stop.commit == commit)


def _ratio(row: Row) -> Estimate:
    return Estimate(row["ratio"], row["ratio_low"], row["ratio_high"])


def _change(findings: Findings, row: Row) -> str:
    subject = "it" if pace(findings) else f"its {quantity(findings)}"
    return f"{subject} is {ratio_words(_ratio(row), row['verdict'], pace(findings))}"


def _step(findings: Findings, route: Route, row: Row, commits: int) -> str:
    old, new, verdict, better = row["against"][:7], title(route, row["commit"]), row["verdict"], pace(findings)
    rounds = f"in {row['rounds']} fresh rounds"
    if route.starts_aside and commits == 1 and row["against"] == route.stops[0].commit:
        said = claim(f'"{new}"', old, _ratio(row), verdict, better, quantity(findings))
        fix = "start from one on the main line"
        return f"{said}, {rounds}. No commit can be named, since the branch of {old} began there; {fix}."
    who = f'The commit "{new}"' if commits == 1 else f'One or more of the {commits} commits after {old}, up to "{new}",'
    how = ratio_words(_ratio(row), verdict, better) if better else f"{verdict}: {_change(findings, row)}"
    return f"{who} made it {how}, {rounds}."


def _steps(findings: Findings, route: Route) -> list[str]:
    rows = findings.extra_tables[HISTORY]
    places, measured = {row["commit"]: row["place"] for row in rows}, sum(bool(row["value"]) for row in rows)
    if not measured:
        return ["There is no history to show, since fewer than two commits could be measured."]
    steps = [row for row in rows if row["verdict"] in STEPS]
    said = [_step(findings, route, row, row["place"] - places[row["against"]]) for row in steps]
    return said or [f"No step of more than {100 * route.tolerance:g}% was confirmed in {measured} commits."]


def _limits(findings: Findings, route: Route) -> list[str]:
    rows, said = findings.extra_tables[HISTORY], []
    if (total := route.stops[-1].place + 1) > len(rows):
        said.append(f"This is a sample of {len(rows)} of the range's {total:,} commits.")
    if route.resolution > route.tolerance:
        said.append(
            f"At this noise a step below about {route.resolution:.0%} may be missed; more `repeats` lower that."
        )
    if any(row["verdict"] == "slower" for row in rows) and total > len(rows):
        said.append("`benchlib bisect` finds the commit within a step.")
    said += [
        f'A step at "{title(route, row["commit"])}" was suspected, and fresh rounds could not settle it'
        + (f": {_change(findings, row)}." if row["ratio"] else ".")
        for row in rows
        if row["against"] and row["verdict"] in (None, "inconclusive")
    ]
    return said + [f"{route.untested} smaller steps were suspected and not tested; narrow the range."] * bool(
        route.untested
    )


def _is_worse(findings: Findings, row: Row) -> bool:
    """By any amount that its interval shows, however far within the tolerance."""
    low, high = row["ratio_low"], row["ratio_high"]
    return bool(low and high and (low > 1 if findings.better == "lower" else high < 1))


def _culprit(parts: dict[str, Row]) -> Row | None:
    """The suspect, if no other part of the range is slower too."""
    slower = [name for name in (BEFORE, SUSPECT, AFTER) if name in parts and parts[name]["verdict"] == "slower"]
    return parts[SUSPECT] if parts[WHOLE_RANGE]["verdict"] and slower == [SUSPECT] else None


def _bisection(findings: Findings, route: Route) -> str:
    parts = {row["part"]: row for row in findings.extra_tables[route.command]}
    whole, suspect = parts[WHOLE_RANGE], parts.get(SUSPECT)
    others = [parts[name] for name in (BEFORE, AFTER) if name in parts]
    if not whole["verdict"]:
        return "No commit can be named, since the good and the bad commit could not both be measured."
    if culprit := _culprit(parts):
        return _step(findings, route, culprit, culprit["commits"])
    is_elsewhere = any(row["verdict"] == "slower" for row in others)
    if suspect and is_elsewhere and sum(_is_worse(findings, row) for row in (suspect, *others)) > 1:
        return "The slowdown is spread over several commits, and no single one explains it."
    if whole["verdict"] == "slower":
        cause = "It may be spread over several, or noise may have misled the search"
        return f"The slowdown is real, but no commit could be confirmed as its cause. {cause}."
    if whole["verdict"] == "inconclusive":
        return "No slowdown could be found: these trials cannot tell the bad commit from the good one."
    how = "equivalent to" if whole["verdict"] == "equivalent" else "faster than"
    return f"There is no slowdown to find: the bad commit is {how} the good one."


def _parts(findings: Findings, route: Route) -> list[str]:
    def commits(row: Row) -> str:
        return "the commit" if row["commits"] == 1 else f"the {row['commits']:,} commits"

    parts, said = {row["part"]: row for row in findings.extra_tables[route.command]}, []
    told = (culprit["against"], culprit["commit"]) if (culprit := _culprit(parts)) else None
    for row in (row for row in parts.values() if row["verdict"] and (row["against"], row["commit"]) != told):
        subject = {
            WHOLE_RANGE: f"From {row['against'][:7]} to {row['commit'][:7]}",
            BEFORE: f"In {commits(row)} before the suspect",
            SUSPECT: f'In the suspect "{title(route, row["commit"])}"',
            AFTER: f"In {commits(row)} after it",
        }[row["part"]]
        said.append(
            f"{subject}, {_change(findings, row)}{', which is undecided' * (row['verdict'] == 'inconclusive')}."
        )
    return said
