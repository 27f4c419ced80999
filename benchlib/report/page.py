"""The report job: one HTML file that needs no network."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape

from benchlib.core.settings import caption
from benchlib.core.text import plain_text, printable
from benchlib.core.traits import Column, Race
from benchlib.ml.catalog import framework
from benchlib.report import answer, overview, suites, wording
from benchlib.report.answer import recommendation, watched_verdict
from benchlib.report.causes import flame_boxes, told
from benchlib.report.caveats import caveat_sentences
from benchlib.report.charts import catalog
from benchlib.report.charts.common import name_of
from benchlib.report.charts.models import profile_parts
from benchlib.report.details import diagnoses, influences
from benchlib.report.findings import Failed, Findings, Result
from benchlib.report.leaderboards import imported_entries, leaderboards
from benchlib.report.tables import FORMS, mlperf_score, table_file
from benchlib.spec.model import UNSAVED
from benchlib.store.files import encoded, read_cache, user_cache, write_json
from benchlib.store.ownership import write_output
from benchlib.store.paths import Store, record_name
from benchlib.store.secrets import Secrets

# Without its profile, a cluster's results would be replaced by this machine's. The shell stops if it is unset.
_PROFILE = ' --profile "${PROFILE:?}"'
_LAYERS_SHOWN, _LOG_LINES, _LOG_CHARACTERS, _MOST_EMBEDDED_BYTES = 4, 40, 4000, 200_000
# A trial can end well, and become `invalid` when it is held against its rivals.
_ENDED_WELL = re.compile(r"^--- (ok|finished)\b.*\Z", re.MULTILINE)
_EXPORT_EMBED = "window.vegaEmbed = vegaEmbed;"
_ENERGY = (
    Column("joules", "energy, J"),
    Column("joules_to_quality", "energy to quality, J"),
    Column("joules_per_sample", "mJ a sample", 1e-3),
    Column("joules_per_call", "mJ a call", 1e-3),
    Column("gpu_utilisation", "GPU busy, %", 0.01),
    Column("gpu_memory_bytes", "GPU memory, MB", 1e6),
)


def write_report(specs: list[str], store: Store) -> None:
    write_page([Findings(store, spec) for spec in specs], store)


def write_page(findings: list[Findings], store: Store) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers: list[Any] = [Race, caption, caveat_sentences, diagnoses, influences, mlperf_score, name_of]
    helpers += [flame_boxes, told]
    helpers += [recommendation, watched_verdict, _downloads, _filter_table, _profiles, _what_ifs]
    templates.globals |= {helper.__name__.lstrip("_"): helper for helper in helpers}
    templates.globals |= {"say": wording, "sentences": answer, "catalog": catalog, "ENERGY": _ENERGY}
    templates.globals |= {"overview": overview, "suites": suites, "front_end": lambda name: framework(name).front_end}
    templates.globals |= {"log_end": partial(_log_end, store), "csv_address": partial(_csv_address, store)}
    templates.filters["prose"] = _prose
    boards = leaderboards(findings, imported_entries(store))
    commands = {spec.name: rerun_command(spec, findings, store.root) for spec in findings}
    page = templates.get_template("page.html").render(specs=findings, boards=boards, commands=commands, vega=_vega())
    write_output(store.report, encoded(page))


def rerun_command(findings: Findings, on_page: list[Findings], root: Path) -> str:
    """Removes the spec's trials, which would be reused, and runs all the page's specs, or they would leave it."""
    folder, root = findings.manifest.folder, root.resolve()
    options = shlex.join([*findings.options, *([] if str(root) == folder else ["-d", str(root)])])
    ending = (f" {options}" if options else "") + (_PROFILE if findings.manifest.on_cluster else "")
    files = [
        spec.file if spec.manifest.folder == folder else str(Path(spec.manifest.folder, spec.file))
        for spec in on_page
        if spec is findings or spec.manifest.folder
    ]
    is_unsaved = findings.manifest.text.startswith(UNSAVED)
    advice = "# First save the spec under this name, with --save, save= or Benchmark.save.\n" if is_unsaved else ""
    steps = [f"cd {shlex.quote(folder)}"] if folder else []
    steps += [f"benchlib clean --trials {shlex.quote(findings.file)}{ending}"]
    route = findings.manifest.route
    words = [route.command, findings.file, *route.words] if route else ["run", *files]
    return advice + " &&\n".join([*steps, f"benchlib {shlex.join(words)}{ending}"])


def _prose(text: str) -> Markup:
    """What stands in backticks is shown as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _filter_table(findings: Findings) -> dict[str, list[tuple[str, list[int | None]]]]:
    """Each name that a row or a mark may bear, with its place in each filter's list."""
    places = {axis: {text: place for place, text in enumerate(texts)} for axis, texts in findings.levels.items()}
    others = {failure.configuration: failure.labels for failure in findings.failures}
    others |= {f"{caption(earlier.labels)} ({earlier.stage})": earlier.labels for earlier, _ in findings.earlier}
    named = {"results": {name_of(findings, result): result.labels for result in findings.results}, "others": others}
    return {
        sort: [(name, [places[axis].get(labels.get(axis, "")) for axis in places]) for name, labels in found.items()]
        for sort, found in named.items()
    }


def _log_end(store: Store, failure: Failed) -> str:
    """Masked before it is cut, since half a secret would not be recognised."""
    try:
        log = (store.root / failure.log).read_bytes().decode(errors="replace")
    except OSError:
        return ""
    log = _ENDED_WELL.sub(lambda _: f"--- {failure.status} {failure.reason}", plain_text(log).rstrip())
    lines = Secrets.known().masked(log).splitlines()[-_LOG_LINES:]
    return printable("\n".join(lines), kept="\n\t")[-_LOG_CHARACTERS:].strip()


def _csv_address(store: Store, spec: str, name: str) -> str:
    """The file itself if it is small, so that the link works in a mailed copy."""
    path = store.csv_file(spec, name)
    if path.is_file() and path.stat().st_size <= _MOST_EMBEDDED_BYTES:
        return f"data:text/csv;charset=utf-8,{quote(path.read_bytes(), safe=',')}"
    return f"../results/{quote(spec)}/{name}.csv"


def _downloads(findings: Findings) -> Iterator[tuple[str, str, str]]:
    """For each form of the main table: its label, a file's name, and the file as an address."""
    for label, form in zip(("CSV", "Markdown", "LaTeX"), FORMS, strict=True):
        name, text = table_file(findings, form)
        yield label, name, f"data:text/plain;charset=utf-8,{quote(text, errors='backslashreplace')}"


def _profiles(findings: Findings) -> Iterator[tuple[Result, list[tuple[str, float]], dict[str, Any], Path]]:
    """For each configuration: its costliest layers with their shares, the model proposed for it, and its trace."""
    layers = profile_parts(findings, "layer", "share")
    proposals = {row["configuration"]: row for row in findings.extra_tables["proposals"]}
    for result in (result for result in findings.results if result.key in layers):
        trial = next(trial for trial in result.trials if trial.status == "ok")
        trace = Store().trace(record_name(trial.trial, trial.attempt))
        yield result, list(layers[result.key].items())[:_LAYERS_SHOWN], proposals[result.key], trace


def _what_ifs(findings: Findings) -> list[tuple[Result, dict[str, Any]]]:
    """The predictions that a reader needs: those that the spec did not measure anyway."""
    measured = {
        _cell(result, f"{result.labels.get('workers')} workers") for result in findings.results if result.is_ranked
    }
    rows = ((findings.by_key[row["configuration"]], row) for row in findings.extra_tables["predictions"])
    return [(result, row) for result, row in rows if _cell(result, row["what_if"]) not in measured]


def _cell(result: Result, workers: str) -> tuple[str, ...]:
    return workers, *(text for axis, text in result.labels.items() if axis != "workers")


def _vega() -> str:
    """The charts' JavaScript. Bundling it takes longer than all the rest of a report, so it is kept."""
    kept = user_cache() / "benchlib" / f"vega-{metadata.version('vl-convert-python')}.json"
    if not (bundle := read_cache(kept)):
        import vl_convert

        bundle = vl_convert.javascript_bundle(_EXPORT_EMBED)
        with suppress(OSError):  # a home folder may be read-only
            write_json(kept, bundle)
    return str(bundle)
