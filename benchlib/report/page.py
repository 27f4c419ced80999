"""The report job: one HTML file that needs no network."""

from contextlib import suppress
from importlib import metadata
from pathlib import Path

import jinja2

from benchlib.report import (
    charts,
    costs,
    learning_charts,
    profiles,
    roofline,
    sentences,
    step_charts,
    sweeps,
    time_lines,
)
from benchlib.report.diagnosis import diagnoses
from benchlib.report.findings import Findings
from benchlib.report.leaderboards import imported_entries, leaderboards
from benchlib.support.files import read_cache, user_cache, write_json, write_text
from benchlib.support.store import Store

_EXPORT_EMBED = "window.vegaEmbed = vegaEmbed;"


def write_report(specs: list[str], store: Store) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    findings = [Findings(store, spec) for spec in specs]
    page = templates.get_template("page.html").render(
        specs=findings,
        boards=leaderboards(findings, imported_entries(store)),
        learning=learning_charts,
        steps=step_charts,
        sweeps=sweeps,
        profiles=profiles,
        roofline=roofline,
        time_lines=time_lines,
        say=sentences,
        charts=charts,
        costs=costs,
        diagnoses=diagnoses,
        vega=_vega(),
    )
    write_text(store.report, page)


def _vega() -> str:
    """The charts' JavaScript. Bundling it takes longer than all the rest of a report, so it is kept."""
    kept = user_cache() / "benchlib" / f"vega-{metadata.version('vl-convert-python')}.json"
    if not (bundle := read_cache(kept)):
        import vl_convert

        bundle = vl_convert.javascript_bundle(_EXPORT_EMBED)
        with suppress(OSError):  # a home folder may be read-only
            write_json(kept, bundle)
    return str(bundle)
