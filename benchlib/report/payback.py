"""Whether it is worth converting existing shards, in words."""

from collections import defaultdict
from typing import Any

from benchlib.core.settings import caption
from benchlib.report.findings import Findings
from benchlib.report.wording import figure, given, listed, span
from benchlib.results.payback import PAYS

_MOST_SETTINGS, _MOST_PAYING = 4, 3
_OPENINGS = {"never": "converting never pays for", "inconclusive": "it is inconclusive whether converting pays for"}


def payback_sentences(findings: Findings) -> list[str]:
    """For each configuration that read the shards in place: the conversions that pay, and then the others."""
    by_rival = defaultdict(list)
    for row in findings.extra_tables["payback"]:
        by_rival[row["against"]].append(row)
    alone, said = by_rival.pop(None, []), []
    for key, rows in list(by_rival.items())[:_MOST_SETTINGS]:
        labels = findings.by_key[key].labels
        sides = [findings.by_key[row["configuration"]].labels for row in rows]
        shared = {axis: labels[axis] for axis in findings.varied if all(side[axis] == labels[axis] for side in sides)}
        names = [caption({axis: side[axis] for axis in findings.varied if axis not in shared}) for side in sides]
        said += [given(caption(shared), claim) for claim in _claims(list(zip(names, rows, strict=True)))]
    if len(by_rival) > _MOST_SETTINGS:
        said.append(f"payback.csv says whether converting pays in the other {len(by_rival) - _MOST_SETTINGS} settings.")
    if alone and not by_rival:
        said.append(f"Whether converting pays is unknown: {alone[0]['note']}.")
    return said


def _claims(named: list[tuple[str, dict[str, Any]]]) -> list[str]:
    paying = sorted((pair for pair in named if pair[1]["verdict"] == PAYS), key=lambda pair: -pair[1]["saved_seconds"])
    claims = [_pays(*pair) for pair in paying[:_MOST_PAYING]]
    if rest := [f"{name} (after {_epochs(row['epochs'])})" for name, row in paying[_MOST_PAYING:]]:
        claims.append(f"converting also pays for {listed(rest)}.")
    alike = defaultdict(list)
    for name, row in named:
        if row["verdict"] != PAYS:
            alike[row["verdict"], row["note"]].append(f"{name} (at a cost of {figure(row['cost_seconds'])} s)")
    return claims + [f"{_OPENINGS[verdict]} {listed(names)}: {note}." for (verdict, note), names in alike.items()]


def _pays(name: str, row: dict[str, Any]) -> str:
    disk = f" and {figure(row['disk_bytes'] / 1e6)} MB" if row["disk_bytes"] else ""
    saved = f"{figure(row['saved_seconds'])} s an epoch ({span(row['saved_seconds_low'], row['saved_seconds_high'])})"
    return (
        f"converting for {name} pays after {_epochs(row['epochs'])} (95% interval {row['epochs_low']:,} to "
        f"{row['epochs_high']:,}): it costs {figure(row['cost_seconds'])} s{disk} once, and saves {saved} "
        f"against reading in place{'; ' if row['note'] else ''}{row['note']}."
    )


def _epochs(count: int) -> str:
    return f"{count:,} epoch{'s' * (count != 1)}"
