"""The benchmarks of a suite that two sides cannot be compared in."""

from benchlib.core.settings import REVISION
from benchlib.core.suites import ABSENT, BENCHMARK, EDITED, GONE, NEW, VERSION
from benchlib.results.measured import Measured


def why_unlike(rival: Measured, baseline: Measured) -> str | None:
    """NEW, GONE or EDITED. It is None for any other kind."""
    if rival.records[0].reason == ABSENT or baseline.records[0].reason == ABSENT:
        return GONE if rival.records[0].reason == ABSENT else NEW
    ours, theirs = (side.records[0].observed.get(VERSION) for side in (rival, baseline))
    if not (ours and theirs) or ours == theirs or rival.settings.get(BENCHMARK) != baseline.settings.get(BENCHMARK):
        return None
    # Two interpreters may spell the same code differently.
    are_other_files = rival.identity.get(REVISION) != baseline.identity.get(REVISION)
    return EDITED if are_other_files or rival.settings.get("python") == baseline.settings.get("python") else None
