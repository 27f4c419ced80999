"""A spec's answer as Markdown that is read on its own, as in a pull request."""

from collections.abc import Iterator
from typing import Any

from benchlib.core.revisions import COMMIT, COMMIT_SUBJECT, REVISION
from benchlib.report.caveats import caveat_sentences
from benchlib.report.findings import Findings, Result
from benchlib.report.recommendation import recommendation
from benchlib.report.sentences import explanation
from benchlib.report.table_formats import markdown_prose, markdown_text
from benchlib.report.watched import watched
from benchlib.report.wording import when

_SHORT_HASH = 7
_MOST_COMMITS = 12


def markdown_page(findings: Findings, table: str) -> str:
    """The verdict comes first, and all that undermines it stands above the table."""
    advice, of_watched = recommendation(findings), list(watched(findings))
    said = [line for line in explanation(findings) if line not in of_watched]
    warnings = caveat_sentences(findings)
    verdict = advice or said[:1] or warnings[:1]
    blocks = [
        f"## Benchmark: {markdown_text(findings.name)}",
        *(f"**{markdown_prose(line)}**" for line in verdict),
        *(markdown_prose(line) for line in said if line not in verdict),
        *_section("Watched metrics", [markdown_prose(line) for line in of_watched]),
        *_section("Warnings and notes", [markdown_prose(line) for line in warnings if line not in verdict]),
        "### Figures",
        table.rstrip("\n"),
        *_section("What was measured", [*_commits(findings), *_circumstances(findings)]),
    ]
    return "\n\n".join(blocks) + "\n"


def _section(title: str, items: list[str]) -> list[str]:
    return [f"### {title}", "\n".join(f"- {item}" for item in items)] if items else []


def _commits(findings: Findings) -> list[str]:
    lines = list(dict.fromkeys(_commit(findings, result) for result in findings.results if result.commit))
    return lines[:_MOST_COMMITS] + [f"And {len(lines) - _MOST_COMMITS} more commits."] * (len(lines) > _MOST_COMMITS)


def _commit(findings: Findings, result: Result) -> str:
    role, comparison = "Commit", findings.comparison
    if comparison and comparison.axis == REVISION and not findings.manifest.route:
        role = "Baseline" if result.labels[REVISION] == comparison.baseline else "Compared"
    commit, has_changes, _ = result.commit[COMMIT].partition("+")
    named = f"{role}: `{commit[:_SHORT_HASH]}` {markdown_text(result.commit[COMMIT_SUBJECT])}".rstrip()
    return f"{named}, with uncommitted changes" if has_changes else named


def _circumstances(findings: Findings) -> Iterator[str]:
    yield from dict.fromkeys(f"Machine: {markdown_text(_described(machine))}" for machine in findings.manifest.machines)
    yield f"Measured {when(findings)}, with benchlib {markdown_text(findings.versions['benchlib'])}."


def _described(machine: dict[str, Any]) -> str:
    """Without the host's name, since the page may be public."""
    cores = f"{machine['cores']} core{'s' * (machine['cores'] != 1)} of {machine['cpu']}"
    return ", ".join([cores, f"{machine['memory_gib']} GiB", *machine["gpus"], machine["system"]])
