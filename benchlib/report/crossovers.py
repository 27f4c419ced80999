"""Where the winner changes along an axis of sizes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from benchlib.core.settings import caption, without
from benchlib.kinds import setting_behind
from benchlib.report.findings import Findings, named
from benchlib.report.wording import given
from benchlib.spec.values import number
from benchlib.store.manifests import Choice

_MOST_SENTENCES = 6


def crossovers(findings: Findings, contests: list[Choice]) -> Iterator[str]:
    return islice(_crossovers(findings, contests), _MOST_SENTENCES)


def _crossovers(findings: Findings, contests: list[Choice]) -> Iterator[str]:
    axes = contests[0].circumstances if contests and not findings.manifest.tuning else {}
    for axis in (axis for axis in axes if setting_behind(findings.manifest.kind, axis) in findings.traits.sizes):
        if axis not in findings.varied or None in map(number, findings.levels[axis]):
            continue
        lines = defaultdict(list)
        for contest in sorted(contests, key=lambda contest: number(contest.circumstances[axis]) or 0):
            lines[findings.caption(without(contest.circumstances, axis))].append(contest)
        for others, line in lines.items():
            yield from (given(others, change) for change in _changes(findings, axis, line))


def _changes(findings: Findings, axis: str, line: list[Choice]) -> Iterator[str]:
    """A change counts only if each of two winners clearly beats the other at its own size."""

    def name(key: str) -> str:
        return named(without(findings.by_key[key].labels, *line[0].circumstances, *findings.fixed_axes))

    def beats(contest: Choice, rival: str) -> bool:
        return any(other.standing == "slower" and name(other.key) == rival for other in contest.others)

    earlier: list[tuple[Choice, str]] = []
    for contest, winner in ((contest, name(contest.best)) for contest in line if contest.best):
        for before, former in reversed(earlier):
            if beats(before, winner) and beats(contest, former):
                ends = (caption({axis: end.circumstances[axis]}) for end in (before, contest))
                yield f"the winner changes from {former} to {winner} between {' and '.join(ends)}."
                earlier = []
                break
        earlier.append((contest, winner))
