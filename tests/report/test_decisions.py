"""One planted sweep, as a reader meets it: in the page, in exported files and in a notebook."""

import csv
import json
import subprocess
import sys

import altair as alt
import pytest
from PIL import Image
from project import Project, browse

import benchlib

SPEC = """
    # <b>as typed</b>
    kind: command
    command: [sh, rate.sh, "{tool}", "{workers}", "{size}"]
    metric: {name: rate, better: higher}
    matrix:
      tool: [plain, "a_b & 50%|"]
      workers: [1, 2, 10]
      size: [2.10, 4]
    compare: {axis: tool}
"""


@pytest.fixture(scope="module")
def results(shared_project):
    shared_project.write("spec.yaml", SPEC)
    shared_project.write(
        "rate.sh",
        """
        [ "$1" = plain ] && rate=100 || rate=150
        echo >> "calls-$rate-$2-$3"
        echo "{\\"rate\\": $((rate * $2)).00$(wc -l < "calls-$rate-$2-$3")}"
        """,
    )
    return benchlib.load(shared_project.folder / "spec.yaml", "repeats=3").run(shared_project.folder, quiet=True)


@pytest.fixture(scope="module")
def opened(results):
    with browse(results.report) as page:
        yield page


@pytest.fixture
def page(opened):
    opened.reload()
    opened.wait_for_function("() => [...document.querySelectorAll('.chart')].every(c => c.querySelector('svg'))")
    yield opened
    assert opened.complaints == []


def column(page, place):
    return page.locator(f".results tbody:visible tr:not(.note) td:nth-child({place})").all_inner_texts()


def test_the_recommendation_comes_first(page):
    assert page.inner_text(".answer").startswith("Use a_b & 50%|: it is the clear best in all 6 cases")
    assert "workers matters most: changing it alone moves the rate by a factor of 10.0, against 1.50 for tool" in (
        page.inner_text(".answer")
    )
    assert page.locator(".influence tbody tr").last.inner_text().endswith("noise could explain it")


def test_the_charts_suit_the_axes(page):
    captions = page.locator("figcaption").all_inner_texts()
    assert ["Darker is better" in each for each in captions[:3]] == [True, True, False]
    assert captions[2].startswith("Typical rate by workers")
    cells = page.locator(".chart").first.locator(".mark-text.role-mark text").all_text_contents()
    assert sorted(cells) == ["1,000", "1,000", "100", "100", "200", "200"]


def test_filters_narrow_the_tables_and_the_charts(page):
    dots = page.locator("figure", has_text="one trial in its own process").locator("[aria-roledescription=circle]")
    assert (len(column(page, 1)), dots.count()) == (12, 36)
    page.get_by_label("workers").first.select_option("10")
    page.locator(".filters label", has_text="tool").locator("select").select_option("plain")
    page.wait_for_function("() => document.querySelectorAll('[aria-roledescription=circle]').length == 6")
    assert (column(page, 5), dots.count(), page.inner_text("output")) == (["1,000"] * 2, 6, "2 of 12 shown")
    for select in page.locator(".filters select").all():
        select.select_option("all")
    page.wait_for_function("() => document.querySelectorAll('[aria-roledescription=circle]').length == 36 + 18")
    assert len(column(page, 1)) == 12


def test_tables_sort_by_value(page):
    page.locator(".results th button").nth(4).click()
    assert column(page, 5)[::2] == ["100", "150", "200", "300", "1,000", "1,500"]
    page.locator(".results th button").nth(4).click()
    assert column(page, 5)[0] == "1,500"


def test_a_point_has_a_tooltip(page):
    page.locator("figure", has_text="one trial in its own").locator("[aria-roledescription=point]").first.hover()
    assert "workers=1, size=2.10, tool=plain" in page.inner_text("#vg-tooltip-element")


def test_every_tooltip_has_plain_numbers_with_their_unit(page):
    tips = page.eval_on_selector_all(".role-mark > *", "marks => marks.map(each => each.__data__.tooltip)")
    figures = {tip.get("typical") or tip["value"] for tip in tips if tip}
    assert figures == {f"{each} rate" for each in ("100", "150", "200", "300", "1,000", "1,500")} | {
        "1.50 times the baseline's rate"
    }


def test_the_page_says_how_to_measure_it_again(page, shared_project):
    assert page.inner_text(".command").splitlines() == [
        f"cd {shared_project.folder} &&",
        "benchlib clean --trials spec.yaml --set repeats=3 &&",
        "benchlib run spec.yaml --set repeats=3",
    ]
    assert page.inner_text(".spec") == (shared_project.folder / "spec.yaml").read_text()


@pytest.mark.parametrize(("label", "start"), [("SVG", b"<svg"), ("PNG", b"\x89PNG"), ("LaTeX", b"\\begingroup")])
def test_the_page_saves_files(page, label, start):
    with page.expect_download() as download:
        page.locator(".save").get_by_text(label).first.click()
    assert download.value.path().read_bytes().startswith(start)


def test_a_saved_chart_has_a_name_and_a_title_of_its_own(page):
    saved = {}
    for button in page.locator("[data-save=svg]:visible").all():
        with page.expect_download() as download:
            button.click()
        saved[download.value.suggested_filename] = download.value.path().read_text()
    assert set(saved) == {f"spec-{each}.svg" for each in ("surface", "surface-2", "surface-3", "ratios", "values")}
    assert ">spec: ratios to the baseline<" in saved["spec-ratios.svg"]
    assert saved["spec-values.svg"].count('aria-roledescription="circle"') == 36


def test_a_phone_need_not_scroll_the_page_sideways(page):
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.set_viewport_size({"width": 1280, "height": 720})


def exported(project, form):
    project.quick("export", form, "spec.yaml", "--set", "repeats=3", "-o", form)
    return project.folder / form


def test_charts_export(results, shared_project):
    svg = (exported(shared_project, "svg") / "spec-values.svg").read_text()
    assert svg.count('aria-roledescription="circle"') == 36 and "a_b &amp; 50%|" in svg
    assert Image.open(exported(shared_project, "png") / "spec-ratios.png").width >= 1700
    assert (exported(shared_project, "pdf") / "spec-surface.pdf").read_bytes().startswith(b"%PDF")


def test_the_table_exports(results, shared_project):
    rows = list(csv.DictReader((exported(shared_project, "csv") / "spec.csv").read_text().splitlines()))
    assert (len(rows), rows[-1]["rate"], rows[-1]["ratio"], rows[-1]["verdict"]) == (12, "1500", "1.500", "faster")
    assert r"| 10 | 4 | a_b \& 50%\| | 3 | 1,500 |" in (exported(shared_project, "markdown") / "spec.md").read_text()
    assert (
        r"10 & 4 & a\_b \& 50\%\textbar{} & 3 & 1,500" in (exported(shared_project, "latex") / "spec.tex").read_text()
    )


def test_a_rate_goes_to_the_tracker_s_file_in_which_bigger_is_better(results, shared_project):
    (file,) = exported(shared_project, "github-action-benchmark").glob("*.json")
    assert (file.name, len(json.loads(file.read_text()))) == ("customBiggerIsBetter.json", 12)


def test_tables_of_another_spec_are_not_exported(results, shared_project):
    output = shared_project.quick("export", "csv", "spec.yaml", "-o", "out", status=2)
    assert "its tables come from `benchlib run spec.yaml --set repeats=3`" in output
    shared_project.write("edited/spec.yaml", SPEC.replace("10]", "12]"))
    assert "has changed since" in shared_project.quick("export", "csv", "edited/spec.yaml", "-o", "out", status=2)


def test_a_notebook_gets_frames_and_charts(results):
    rates = results.summary.query("metric == 'rate' and tool != 'plain'")
    assert results.ok and len(results.trials) == 36
    assert list(rates.ratio) == pytest.approx([1.5] * 6, rel=0.002)
    assert (set(rates.workers), set(rates["size"])) == ({1, 2, 10}, {"2.10", "4"})
    assert results.trials.reason.isna().all()
    assert isinstance(results.charts["ratios"], alt.LayerChart)
    assert results.charts["ratios"].properties(title="mine").to_dict()["datasets"]


def test_a_notebook_gets_a_clear_error(tmp_path):
    project = Project(tmp_path)
    with pytest.raises(benchlib.Error, match=r"bad.yaml:2: .*workers"):
        benchlib.load(project.write("bad.yaml", "kind: loader\nwokers: 2\ndataset: digits"))
    with pytest.raises(benchlib.Error, match="run it first"):
        benchlib.load(project.write("new.yaml", "kind: command\ncommand: ['true']")).results(tmp_path)


def test_importing_the_package_needs_no_pandas():
    subprocess.run([sys.executable, "-c", "import benchlib, sys; assert 'pandas' not in sys.modules"], check=True)
