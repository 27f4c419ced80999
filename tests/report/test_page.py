"""Every sort of report in a browser, on screens of every size, and as a mailed copy. The costs are planted."""

import csv
import json
import re
import shutil
from itertools import pairwise

import pytest
from project import browse
from repository import Repository
from serving import write_spec

from benchlib.report.findings import Findings
from benchlib.report.page import write_report
from benchlib.report.tables import table_file
from benchlib.report.wording import when
from benchlib.store.paths import Store

LONG = "/opt/toolchains/gcc-13.2.0/bin/compress --level=9 --threads=4 --dictionary=/var/lib/words.dict --strategy="
# It prints its first argument as a cost, 1% higher in each of three rounds.
COST = r"""
    [ "$1" != crash ] || { seq 100; echo "<img src=x onerror=window.hacked=1> $API_TOKEN" >&2; exit 1; }
    tally="$TALLY/$(echo "$*" | cksum | tr -d ' ')"; echo >> "$tally"
    awk -v cost=$1 -v turn=$(wc -l < "$tally") 'BEGIN { cost *= 1 + turn % 3 / 100
      printf "{\"seconds\": %f, \"peak_heap_bytes\": %f, \"allocations_per_request\": %f}\n", cost, 9e7 * cost, turn }'
"""
WATCHED = {"peak_heap_bytes": {"better": "lower"}, "allocations_per_request": {"better": "lower"}}
SPECS = {
    "gate": {
        "matrix": {"cost": [0.00747, 0.0207], "benchmark": ["parse_large_document", "serialise"]},
        "command": ["sh", "cost.sh", "{cost}", "{benchmark}"],
        "compare": {"axis": "cost", "fail_if": "slower", "watch": WATCHED},
    },
    "long": {
        "matrix": {"tool": [f"{LONG}greedy", f"{LONG}lazy"]},
        "command": ["sh", "-c", 'case "$0" in *lazy) sh cost.sh 1;; *) sh cost.sh 18;; esac', "{tool}"],
        "compare": {"axis": "tool"},
    },
    "search": {"matrix": {"cost": [30, 10, 20]}, "command": ["sh", "cost.sh", "{cost}"], "tune": {"axes": ["cost"]}},
    "broken": {
        "matrix": {"cost": [5, "crash"], "size": [1, 2]},
        "exclude": [{"cost": 5, "size": 2}],
        "command": ["sh", "cost.sh", "{cost}", "{size}"],
    },
}
SUBJECTS = ["Start", "Cache the parsed configuration of each job", "Check every header twice, " * 3 + "to be sure"]
NAMES = [*SPECS, "wrong", "spec", "commits-history", "commits-bisect"]
DRAWN = "() => drawing"

# The texts that are not wholly within the screen and within every box around them that cuts or scrolls.
CUT = """() => [...document.querySelectorAll("td, th, dd, .answer p, svg text")].filter((element) => {
  if (!element.checkVisibility({ opacityProperty: true }) || !element.textContent.trim()) return false;
  const range = document.createRange();
  range.selectNodeContents(element);
  const { left, right } = range.getBoundingClientRect();
  const boxes = [{ left: 0, right: document.documentElement.clientWidth }];
  for (let box = element; box !== document.body; box = box.parentElement) {
    if (getComputedStyle(box).overflowX !== "visible") boxes.push(box.getBoundingClientRect());
  }
  const isBroken = element.matches("td:is(.number, .span, .verdict)") && range.getBoundingClientRect().height > 30;
  const isOutside = boxes.some((box) => left < box.left - 1 || right > box.right + 1);
  return isBroken || isOutside || (element.matches("text") && element.textContent.endsWith("…"));
}).map((element) => element.textContent)"""
# For each column of each table: its cells after one click on its heading, and after a second.
SORTED = """() => [...document.querySelectorAll(".wide th button")].map((button) => {
  const table = button.closest("table"), place = button.parentElement.cellIndex;
  const clicked = () => (button.click(), [...table.querySelectorAll("tbody tr:not(.note)")].map(
    ({ cells }) => cells[place].dataset.value ?? cells[place].textContent.trim()));
  return [table.className.split(" ")[0], clicked(), clicked()];
})"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    project = Repository(tmp_path_factory.mktemp("page") / "project")
    env = {"TALLY": str(tmp_path_factory.mktemp("tally")), "API_TOKEN": "made-up-4711", "BENCHLIB_TELEMETRY": "off"}
    shared = {"kind": "command", "metric": {"name": "seconds", "better": "lower"}, "repeats": 3, "env": env}
    for name, spec in (SPECS | {"commits": {"command": ["sh", "bench.sh"]}}).items():
        project.write(f"{name}.yaml", json.dumps(shared | spec))
    project.write("work.py", "def right(): return 1\ndef wrong(): return 2")
    rivals = "matrix: {function: [work.py:right, work.py:wrong]}\ncompare: {axis: function}"
    project.write("wrong.yaml", f"kind: function\n{rivals}\nrepeats: 1\nmin_seconds: 0.01")
    load = {"requests": 2, "warmup": 0, "repeats": 2, "concurrency": 2, "output_tokens": 4}
    write_spec(project, "--tpot-ms", "{pace}", matrix={"pace": [5, 20]}, compare={"axis": "pace"}, **load)
    commits = [
        project.commit(subject, {"cost.sh": COST, "bench.sh": f"sh cost.sh {cost} {place}"})
        for place, (subject, cost) in enumerate(zip(SUBJECTS, [0.00747, 0.00747, 0.0207], strict=True))
    ]
    project.run_warm(*(f"{name}.yaml" for name in NAMES[:-2]), status=1)
    project.call_warm("history", "commits.yaml", "main")
    project.call_warm("bisect", "commits.yaml", commits[1], "main")
    write_report(NAMES, store := Store(project.folder))
    return store


@pytest.fixture(scope="module")
def page(store, tmp_path_factory):
    """A copy with no results beside it."""
    with browse(shutil.copy(store.report, tmp_path_factory.mktemp("mail") / "report.html")) as page:
        page.eval_on_selector_all("details", "all => all.forEach((details) => (details.open = true))")
        yield page
        assert page.complaints == []


def section(page, name):
    return page.locator(f"section[data-spec={name}]")


def resize(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.wait_for_function(f"() => drawnWidth === document.documentElement.clientWidth && innerWidth === {width}")
    page.evaluate(DRAWN)


def saved(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value.path().read_text()


@pytest.mark.parametrize("width", [390, 844, 1280])
def test_verdicts_and_numbers_are_whole_and_in_view(page, width):
    resize(page, width)
    assert all(section(page, name).locator("td.number:visible").count() for name in NAMES)
    assert page.evaluate(CUT) == []
    # The charts were drawn for another width first, as when a phone is turned.
    plots = page.locator(".chart .role-frame > g > .background")
    assert min(plots.evaluate_all("all => all.map((plot) => plot.getBoundingClientRect().width)")) > 0.5 * min(
        width, 990
    )


def test_every_column_of_every_table_sorts(page):
    def keys(cells):
        try:
            return [float(cell.replace(",", "").partition(" to ")[0]) for cell in cells if cell]
        except ValueError:
            return []

    moved = set()
    for table, rising, falling in page.evaluate(SORTED):
        assert all(a <= b for a, b in pairwise(keys(rising))), (table, rising)
        assert len({*rising} - {""}) < 2 or rising[0] != falling[0], (table, rising)
        assert [cell for cell in falling if cell] == [cell for cell in rising if cell][::-1] or keys(rising), table
        moved |= {table} if rising != falling else set()
    assert moved >= {"overview", "results", "history", "figures", "failures", "metrics", "influence"}


def test_the_overview_gives_each_winner_with_its_size(page):
    def line(name):
        return page.locator(".overview tbody", has=page.get_by_role("link", name=name, exact=True))

    outcomes = {name: line(name).locator(".outcome").inner_text() for name in NAMES}
    assert "=lazy" in outcomes["long"] and "18" in line("long").locator(".size").inner_text()
    assert (outcomes["gate"], outcomes["search"], outcomes["wrong"]) == ("gate tripped", "cost: 10", "no winner")
    assert "2.77" in line("gate").locator(".size").inner_text()
    assert "failed" in line("broken").inner_text()
    dots = line("gate").locator(".sketch .slower circle")
    assert [float(dot.get_attribute("cx")[:-1]) for dot in dots.all()] == pytest.approx([100, 100], abs=10)


def test_a_long_baseline_is_whole_in_a_saved_chart(page):
    chart = saved(page, section(page, "long").get_by_role("button", name="SVG").first)
    copy = page.context.new_page()
    copy.set_content(chart)
    assert copy.evaluate(CUT) == []
    assert all(f"{LONG}{name}".replace(" ", "") in re.sub(r"<.*?>|\s", "", chart) for name in ("greedy", "lazy"))
    copy.close()


def test_a_tapped_tooltip_goes_when_the_page_scrolls(page):
    point = section(page, "gate").locator("[aria-roledescription=point]").first
    point.scroll_into_view_if_needed()
    box, tooltip = point.bounding_box(), page.locator("#vg-tooltip-element")
    point.dispatch_event("click", {"clientX": box["x"], "clientY": box["y"]})
    tooltip.wait_for()
    page.evaluate("scrollBy(0, 50)")
    tooltip.wait_for(state="hidden")


def test_dots_stand_out_in_the_dark(page):
    page.emulate_media(color_scheme="dark")
    styles = "all => all.map(getComputedStyle).map((style) => [style.fill, +style.opacity])"
    dots = page.locator("[aria-roledescription=circle]").evaluate_all(styles)
    page.emulate_media(color_scheme="light")
    for fill, opacity in dots:
        parts = zip(map(int, re.findall(r"\d+", fill)), (0.2126, 0.7152, 0.0722), strict=True)
        luminance = sum(weight * ((opacity * part + (1 - opacity) * 24) / 255) ** 2.2 for part, weight in parts)
        assert (luminance + 0.05) / (0.009 + 0.05) > 3, fill  # WCAG's contrast for graphics
    assert dots


def test_filters_reach_the_failures_and_say_when_nothing_is_left(page):
    broken = section(page, "broken")
    cost, size = (broken.locator(".filters label", has_text=axis).locator("select") for axis in ("cost", "size"))
    size.select_option("2")
    assert broken.locator(".failures tbody:visible td:first-child").first.inner_text() == "cost=crash, size=2"
    assert broken.locator(".failures tbody:visible").count() == 1
    cost.select_option("5")
    page.evaluate(DRAWN)
    assert broken.locator("table:visible, .chart:visible").count() == 0
    assert broken.locator("figure .nothing").is_visible()
    assert "No configuration" in broken.locator("output").inner_text()
    for select in (cost, size):
        select.select_option("all")
    page.evaluate(DRAWN)
    assert broken.locator(".nothing:visible").count() == 0


def test_a_mailed_copy_has_the_end_of_each_log(page, store):
    log = section(page, "broken").locator(".log pre").first.inner_text()
    assert "\n100\n" in log and "\n2\n" not in log and "<img src=x onerror=window.hacked=1> ***" in log
    assert "made-up-4711" not in store.report.read_text() and page.evaluate("window.hacked") is None
    assert section(page, "wrong").locator(".log pre").inner_text().splitlines()[-1].startswith("--- invalid ")
    assert "--- ok" not in (store.root / Findings(store, "wrong").failures[0].log).read_text()


def test_a_mailed_copy_saves_every_table(page, store):
    assert page.locator(".wide table:not(.results)").count() == page.locator("[data-table]").count()
    text = saved(page, section(page, "commits-history").locator("[data-table=history]"))
    rows = {row["subject"]: row for row in csv.DictReader(text.splitlines())}
    assert (rows[SUBJECTS[2]]["ratio"], rows[SUBJECTS[2]]["verdict"], len(rows)) == ("2.77", "slower", 3)
    trials = saved(page, section(page, "gate").get_by_role("link", name="trials.csv"))
    assert trials == store.trials_csv("gate").read_text()


def test_the_date_is_that_of_the_figures(store):
    findings = Findings(store, "broken")
    measured = when(findings)
    for result in findings.results[1:]:
        result.trials = [trial._replace(finished="2099-01-01T00:00:00+00:00") for trial in result.trials]
    assert when(findings) == measured


def test_a_wide_latex_table_goes_in_parts_and_a_long_name_wraps(store):
    gate, long = (table_file(Findings(store, name), "latex")[1] for name in ("gate", "long"))
    assert gate.count(r"\begin{tabular}") == gate.count(r"\hline") > 1 and gate.count("& worse") >= 2
    assert r"\begin{tabular}{@{}p{" in long and r"\allowbreak" in long
