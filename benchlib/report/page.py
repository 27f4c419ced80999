"""The report job: one HTML file that needs no network."""

from pathlib import Path

import jinja2
import vl_convert

from benchlib.report import charts, costs, sentences
from benchlib.report.diagnosis import diagnoses
from benchlib.report.findings import Findings
from benchlib.support.files import write_text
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
    page = templates.get_template("page.html").render(
        specs=[Findings(store, spec) for spec in specs],
        say=sentences,
        charts=charts,
        costs=costs,
        diagnoses=diagnoses,
        vega=vl_convert.javascript_bundle(_EXPORT_EMBED),
    )
    write_text(store.report, page)
