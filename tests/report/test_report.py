"""The report in a real browser, and the tables as a spreadsheet reads them."""

import json

import pytest
from project import browse

LABELS = [
    "plain",
    "</script><script>window.hacked=1</script>",
    "=1+1",
    "<img src=x onerror=window.hacked=1>",
    "a.b[0]\\'\"&",
]


@pytest.fixture(scope="module")
def finished(shared_project):
    shared_project.write(
        "rate.sh",
        """
        [ "$1" != broken ] || { echo "<b>bold</b> failure" >&2; exit 1; }
        [ "$1" = plain ] && rate=100 || rate=200
        echo >> calls; echo "{\\"rate\\": $rate.$(wc -l < calls), \\"@metric\\": 1}"
        """,
    )
    shared_project.write(
        "spec.yaml",
        f"""
        kind: command
        command: [sh, rate.sh, "{{label}}", "{{offset}}"]
        offset: -1.5
        matrix: {{label: {json.dumps([*LABELS, "broken"])}}}
        metric: {{name: rate, better: higher}}
        compare: {{axis: label}}
        repeats: 4
        """,
    )
    shared_project.write("single.yaml", "kind: command\ncommand: ['true']\nrepeats: 1")
    shared_project.run("spec.yaml", "single.yaml", status=1)
    return shared_project


@pytest.fixture(scope="module")
def page(finished):
    with browse(finished.report) as page:
        assert page.locator(".chart").count() == 3
        yield page


def test_the_page_renders_offline_and_without_complaint(page, finished):
    assert page.complaints == []
    assert page.requests == [finished.report.as_uri()]


def test_the_answer_comes_first(page):
    text = page.inner_text("body")
    order = [text.index(words) for words in ("as fast as plain", "Each dot", "Not measured\n", "Machine")]
    assert order == sorted(order)
    assert "4 of 24 trials failed" in page.inner_text("header")


def test_the_chart_shows_every_trial_and_every_interval(page):
    values = page.locator(".chart").nth(1)
    assert values.locator("[aria-roledescription=circle]").count() == 20
    assert values.locator("[aria-roledescription='rule mark']").count() == 5
    assert page.locator(".chart").first.locator("[aria-roledescription=circle]").count() == 16


def test_labels_stay_text_in_the_page(page):
    assert page.evaluate("window.hacked") is None
    assert page.locator("img, b").count() == 0
    assert page.locator(".results").first.locator("tbody tr:not(.note) td:first-child").all_inner_texts() == [
        *LABELS,
        "broken",
    ]
    assert "label==1+1" in page.locator(".chart svg").first.text_content()
    assert "<b>bold</b> failure" in page.inner_text("body")


@pytest.mark.parametrize("name", ["trials", "summary"])
def test_labels_stay_text_in_a_spreadsheet(finished, name):
    rows = finished.table(name)
    cells = {cell for row in rows for pair in row.items() for cell in pair}
    assert {"'=1+1", "'@metric", "-1.5", LABELS[1]} <= cells
    assert not any(cell.startswith(("=", "@", "+")) for cell in cells)
