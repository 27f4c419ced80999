"""Answers that something undermines, in every form that a reader meets, from planted figures."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from project import Project, browse

import benchlib
from benchlib.cli.terminal import print_summary
from benchlib.core.tasks import INAPPLICABLE
from benchlib.report.answer import answer, recommendation
from benchlib.report.details import interpreters
from benchlib.report.findings import Findings
from benchlib.report.page import rerun_command, write_report
from benchlib.report.tables import markdown_prose
from benchlib.report.wording import figure
from benchlib.store.paths import Store

# A value is the list of what its trials print in turn, where x is a crash. Its name comes first.
SCRIPT = r"""
    echo >> "$TALLY/$1"; turn=$(wc -l < "$TALLY/$1")
    value=$(echo "$2" | cut -d, -f$(( (turn - 1) % 3 + 1 )))
    [ "$value" != x ] || { echo 'no `libfast` here' >&2; exit 1; }
    echo "{\"ms\": $value, \"heap_bytes\": ${3:-1}}"
"""
SPECS = {
    "wide": ({"a": "220,360,590", "b": "360,220,590"}, ""),
    "crash": ({"a": "5,5,5", "b": "x,x,x"}, ""),
    "partly": ({"a": "68.7,68.7,68.7", "b": "100,100,100", "c": "40,70,140"}, ", baseline: b"),
    "equals": ({"a": "100,100,100", "b": "100,100,100", "flaky": "x,1,1"}, ""),
    "gate": ({"old": "5500,5500,5500", "new": "5500,5500,5500 150"}, ", fail_if: slower, watch: [heap_bytes]"),
    "calm": ({"old": "2,2,2", "new": "2,2,2"}, ", fail_if: slower"),
    "vast": ({"a": "1e200,2e200,3e200", "b": "1e-200,1e-200,2e-200"}, ""),
}
SET = ["--set", "repeats=3", "--set", "env.NOTE=it's two words"]
BUSY = "other processes were using the CPUs; end them (`benchlib doctor` names them)"
DOUBT = "the gate could not decide: it would have missed a 2x regression"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """Specs in a subfolder, results elsewhere, and spaces in both."""
    project = Project(tmp_path_factory.mktemp("answers") / "my project")
    project.store, project.tally = Store(project.folder.with_name("kept results")), project.folder.with_name("tally")
    project.tally.mkdir()
    project.write("my specs/planted.sh", SCRIPT)
    for name, (tools, compare) in SPECS.items():
        cases = " ".join(f"{tool}) sh planted.sh {name}-{tool} {values};;" for tool, values in tools.items())
        project.write(f"my specs/{name}.sh", f"case $1 in {cases} esac")
        project.write(
            f"my specs/{name}.yaml",
            f"""
            kind: command
            command: [sh, {name}.sh, "{{tool}}"]
            env: {{TALLY: {project.tally}, BENCHLIB_TELEMETRY: "off"}}
            metric: {{name: ms, better: lower}}
            matrix: {{tool: [{", ".join(tools)}]}}
            compare: {{axis: tool{compare}}}
            """,
        )
    project.json = project.call_json("run", "my specs", "-d", "../kept results", *SET, status=1)
    return project


@pytest.fixture(scope="module")
def page(ran):
    with browse(ran.store.report) as page:
        yield page
        assert page.complaints == []


def section(page, name):
    return page.locator("section", has=page.get_by_role("heading", name=name, exact=True))


def forms(project, store, page, name):
    """The answer wherever it is given, with code in backticks or not."""
    project.quick("export", "markdown", f"my specs/{name}.yaml", "-d", str(store.root), *SET, "-o", "out")
    spec = benchlib.load(project.folder / f"my specs/{name}.yaml", *SET[1::2])
    with redirect_stdout(io.StringIO()) as terminal:
        print_summary([name], store)
    found = {
        "answer": section(page, name).locator(".answer").inner_text(),
        "terminal": terminal.getvalue(),
        "python": spec.results(store.root).answer,
        "markdown": (project.folder / f"out/{name}.md").read_text().partition("\n|")[0].replace("\\", ""),
    }
    return {form: text.replace("`", "") for form, text in found.items()}


@pytest.mark.parametrize(
    ("name", "said", "unsaid"),
    [
        ("crash", ["a had no rival to beat, since b crashed.", "no libfast here (3 trials of b)"], "Use "),
        ("partly", ["Use a: it beats b. These trials cannot tell it from c."], "no clear winner"),
        ("equals", ["b is the same as a within ±0%. That leaves out 1", "(1 trial of flaky)"], "Use "),
        (
            "gate",
            ["The gate tripped: new is worse than old in heap_bytes, 150× as high, at 150 against 1.00."],
            "passed",
        ),
        ("wide", ["Undecided: b is between "], "tool="),
    ],
)
def test_every_form_says_it(ran, page, name, said, unsaid):
    for form, text in forms(ran, ran.store, page, name).items():
        assert all(each in text for each in said) and unsaid not in text, (form, text)


def test_programs_get_verdicts_gates_and_failures(ran):
    specs = {spec["name"]: spec for spec in ran.json["specs"]}
    assert {name: spec["gate"] for name, spec in specs.items() if spec["gate"]} == {"gate": "tripped", "calm": "passed"}
    assert [(row["metric"], row["ratio"], row["verdict"]) for row in specs["gate"]["comparisons"]] == [
        ("ms", 1, "equivalent"),
        ("heap_bytes", pytest.approx(150), "slower"),
    ]
    clear, unclear = specs["partly"]["comparisons"]
    assert (clear["settings"], clear["baseline"], clear["verdict"]) == ({"tool": "a"}, {"tool": "b"}, "faster")
    assert clear["ratio"] == pytest.approx(0.687) and unclear["low"] < unclear["ratio"] < 1 < unclear["high"]
    (failure,), (unmeasured,) = specs["crash"]["failures"], specs["crash"]["comparisons"]
    assert (failure["settings"], failure["status"], failure["trials"]) == ({"tool": "b"}, "error", 3)
    assert "libfast" in Path(failure["log"]).read_text() and unmeasured["ratio"] is unmeasured["verdict"] is None

    results = benchlib.load(ran.folder / "my specs/gate.yaml", *SET[1::2]).results(ran.store.root)
    assert (results.gate, results.comparisons) == ("tripped", specs["gate"]["comparisons"])
    assert results.json == specs["gate"]


def test_a_refusal_is_one_object_too(project):
    found = project.call_json("run", "absent.yaml", status=2)
    assert found["specs"] == [] and "absent.yaml" in found["error"]
    Draft202012Validator.check_schema(json.loads(project.quick("schema", "answer")))


def test_trackers_get_values_under_lasting_names(ran):
    def exported(form, file):
        ran.quick("export", form, "my specs", "-d", str(ran.store.root), *SET, "-o", form)
        return json.loads((ran.folder / form / file).read_text())

    bencher = exported("bencher", "bencher.json")
    assert bencher["wide: tool=a"]["ms"] == pytest.approx({"value": 360, "lower_value": 106, "upper_value": 1226}, 0.01)
    assert bencher["gate: tool=new"]["heap_bytes"]["value"] == 150 and "crash: tool=b" not in bencher
    entries = {entry.pop("name"): entry for entry in exported("github-action-benchmark", "customSmallerIsBetter.json")}
    assert entries["gate: tool=new (heap_bytes)"]["value"] == 150
    assert (entries["wide: tool=a"]["unit"], entries["wide: tool=a"]["range"]) == ("ms", "106 to 1,226")


def test_what_is_clear_comes_first_and_as_a_percentage(page):
    text = section(page, "partly").locator(".answer").inner_text()
    assert text.index("a is 46% faster than b") < text.index("Undecided: c is")


def test_a_clean_comparison_is_its_table_and_one_sentence(ran, capsys):
    print_summary(["calm"], ran.store)
    name, _headings, _rule, _old, _new, *said, _report = filter(None, capsys.readouterr().out.splitlines())
    said = [line for line in said if not line.startswith("warning: ")]  # the machine may be busy
    assert name == "calm" and len(said) == 1 and "`new` is the same as `old`" in said[0]


def test_the_answer_needs_no_heavy_library(ran):
    code = f"""if True:
        import sys, benchlib
        from benchlib.cli.terminal import Store, print_summary
        results = benchlib.load("my specs/partly.yaml", *{SET[1::2]}).results("../kept results")
        print_summary(["partly"], Store(results.report.parents[1]), [])
        assert results.answer and not {{"numpy", "pandas", "scipy", "altair"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], cwd=ran.folder, check=True)


def test_what_undermines_an_answer_is_ranked_and_said_once(ran):
    findings = Findings(ran.store, "partly")
    baseline, clear, unclear = findings.results
    for result in findings.results:
        result.warnings, result.unchecked = [], {"order": INAPPLICABLE + "shuffle is off"}
    for result in (clear, unclear):
        result.trials[0] = result.trials[0]._replace(status="oom", reason="it took 9 GB")
        result.row.notes = ["1 of 3 trials oom: it took 9 GB", "the baseline ran cold"]
    clear.trials[1] = clear.trials[1]._replace(status="oom", reason="it took 9.5 GB")
    baseline.row.notes, baseline.unchecked, clear.warnings = ["ran cold"], {"ids": "none came"}, [BUSY]
    findings.manifest.carry_on = "benchlib run partly.yaml --more 60"
    assert answer(findings)[1:5] == [
        "Oom: it took 9 GB (3 trials of `a` and `c`).",
        f"Warning: {BUSY} (`a`).",
        "Note: ran cold (`b`).",
        "Skipped check: ids: none came (`b`).",
    ]
    assert answer(findings)[5].startswith("`a` is 46% faster") and answer(findings)[-1].endswith("--more 60`.")


def test_interpreters_are_named_by_their_versions(ran):
    findings = Findings(ran.store, "calm")
    findings.axes = ["python"]
    for result, version in zip(findings.results, ("3.11.2", "3.13.0"), strict=True):
        result.labels["python"] = result.labels["tool"]
        result.identity["libraries"] = {"numpy": version[:4], "six": "1.16", "python": version}
    assert interpreters(findings) == [
        "`old` has python 3.11.2 and numpy 3.11.",
        "`new` has python 3.13.0 and numpy 3.13.",
    ]


def edited(ran, folder, edits):
    store = Store(shutil.copytree(ran.store.root, folder))
    for name, edit in edits.items():
        manifest = json.loads(store.manifest(name).read_text())
        edit(manifest)
        store.manifest(name).write_text(json.dumps(manifest))
    write_report(list(edits), store)
    return store


def busy(manifest):
    manifest["configurations"][0]["warnings"].append(BUSY)


def test_warnings_and_a_gate_in_doubt_stand_in_every_form(ran, page, tmp_path):
    store = edited(ran, tmp_path / "copy", {"partly": busy, "calm": lambda each: each.update(gate_undecided=DOUBT)})
    other = page.context.new_page()
    other.goto(store.report.as_uri())
    for form, text in forms(ran, store, other, "partly").items():
        assert f"{BUSY.replace('`', '')} (a)" in text, form
    for form, text in forms(ran, store, other, "calm").items():
        assert DOUBT[1:] in text and "passed" not in text, form
    assert all(said in other.inner_text(".overview") for said in (DOUBT[1:], "other processes were using the CPUs"))
    assert "passed" not in other.inner_text("body") and "`" not in other.inner_text("body")
    assert "benchlib doctor" in other.locator(".answer code").all_inner_texts()
    assert "The gate passed: new is the same as old within ±0%." in forms(ran, ran.store, page, "calm")["markdown"]


def test_a_value_that_beats_another_is_named_though_no_configuration_wins(ran):
    findings = Findings(ran.store, "partly")
    for other in findings.manifest.choices[0].others:
        other.standing = "inconclusive"
    clear, unclear = recommendation(findings)
    assert clear == "`a` is 46% faster than `b`." and unclear.startswith("There is no clear winner")


def test_an_unsupported_rival_is_not_beaten(ran):
    findings = Findings(ran.store, "crash")
    findings.results[1].trials = [each._replace(status="unsupported") for each in findings.results[1].trials]
    assert recommendation(findings)[0].endswith("no rival to beat, since `b` was unsupported.")


def test_no_interval_is_cut(page):
    chart = section(page, "wide").locator("figure", has_text="one trial in its own process")
    bar, diamond = (chart.locator(f"[aria-roledescription='{each}']").first for each in ("rule mark", "point"))
    start, end, middle = *bar.evaluate("e => [e.__data__.x, e.__data__.x2]"), diamond.evaluate("e => e.__data__.x")
    assert "106 to 1,226" in diamond.get_attribute("aria-label")
    assert (start / middle, end / middle) == pytest.approx((106 / 360.2, 1226 / 360.2), rel=0.01)
    assert end <= chart.locator(".role-frame .background").first.bounding_box()["width"]


def test_values_too_far_apart_for_a_ratio_keep_their_report(ran, page, tmp_path):
    store = edited(ran, tmp_path / "copy", {})
    write_report(["vast"], store)
    vast = page.context.new_page()
    vast.goto(store.report.as_uri())
    dots = vast.locator("[aria-roledescription=circle]")
    dots.first.wait_for()
    places = dots.evaluate_all("all => all.map(each => each.__data__.x)")
    assert min(places[:3]) > 500 and 0 <= max(places[3:]) < 10
    assert all(each in vast.inner_text(".results") for each in ("1.82e+200", "1.26e-200"))
    assert not re.search(r"\b(inf|nan|NaN|Infinity)\b", vast.inner_text("body"))


def test_the_page_has_the_date_of_its_trials(page, ran):
    day = datetime.fromisoformat(Findings(ran.store, "wide").results[0].trials[0].finished).astimezone(UTC)
    assert f"Measured {day:%Y-%m-%d}" in section(page, "wide").inner_text()
    assert f"{day:%Y-%m-%d}" in page.inner_text(".overview")


def test_the_overview_names_a_winner_only_where_there_is_one(page):
    outcomes = dict(
        zip(*(page.locator(f".overview {part}").all_inner_texts() for part in ("a", ".outcome")), strict=True)
    )
    expected = {"wide": "no clear winner", "crash": "no winner", "equals": "any will do", "calm": "gate passed"}
    assert expected.items() <= outcomes.items() and outcomes["partly"] == "a leads"
    assert "heap_bytes of " in page.locator(".overview tr", has_text="gate tripped").inner_text()


def test_every_table_sorts(page):
    assert page.locator("th:not(:empty)").count() == page.locator("th button").count()
    for _ in range(2):
        page.locator(".overview th button").first.click()
    assert page.locator(".overview a").all_inner_texts() == sorted(SPECS, reverse=True)


def test_a_saved_table_has_the_pages_columns(page):
    with page.expect_download() as download:
        section(page, "gate").get_by_role("link", name="CSV", exact=True).click()
    row = list(csv.DictReader(download.value.path().read_text().splitlines()))[1]
    assert {*section(page, "gate").locator(".results th").all_inner_texts()} - {*row} == {"95% interval"}
    assert (row["heap_bytes"], row["heap_bytes verdict"]) == ("150.0", "worse")


@pytest.fixture(scope="module")
def phone(page):
    screen = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}
    phone = page.context.browser.new_context(color_scheme="dark", **screen).new_page()
    phone.goto(page.url)
    phone.wait_for_function("() => [...document.querySelectorAll('.chart')].every(c => c.querySelector('svg'))")
    return phone


def test_a_phone_cuts_no_number(phone):
    assert phone.eval_on_selector_all("td", "all => Math.max(...all.map(e => e.getBoundingClientRect().right))") <= 320
    assert section(phone, "gate").locator(".main").first.inner_text() == "5,500"


def test_a_tap_near_a_point_shows_its_tooltip(phone):
    point = section(phone, "gate").locator("figure", has_text="its own process").locator("[aria-roledescription=point]")
    point.first.scroll_into_view_if_needed()
    box, tooltip = point.first.bounding_box(), phone.locator("#vg-tooltip-element")
    phone.touchscreen.tap(box["x"] - 10, box["y"])
    tooltip.wait_for()
    assert "5,500 ms" in tooltip.inner_text()
    assert 0 <= (shown := tooltip.bounding_box())["x"] <= 320 - shown["width"]
    phone.locator("h1").tap()
    tooltip.wait_for(state="hidden")


def test_the_dark_theme_reaches_the_charts(phone):
    def lightness(selector, part):
        colour = phone.eval_on_selector(selector, f"each => getComputedStyle(each).{part}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    assert max(lightness("body", "backgroundColor"), lightness(".chart svg", "backgroundColor")) < 40
    assert min(lightness("body", "color"), lightness(".role-axis-label text", "fill")) > 200


def test_figures_of_any_size():
    assert [*map(figure, (1300, 1e200, -1e-200, 0))] == ["1,300", "1e+200", "-1e-200", "0"]


def test_markdown_shows_code_as_code_and_the_rest_as_text():
    assert markdown_prose("run `a_b *` <i> `x|y`") == r"run `a_b *` \<i\> \`x\|y\`"


def test_an_earlier_release_s_tables_still_open(ran, tmp_path):
    def as_released(manifest):
        for key in ("folder", "on_cluster", "gate_undecided"):
            manifest.pop(key, None)

    text = edited(ran, tmp_path / "copy", {"calm": as_released}).report.read_text()
    assert "benchlib clean --trials calm.yaml" in text and "Run it in the spec&#39;s folder" in text


def test_a_cluster_s_trials_are_not_removed_without_its_profile(ran):
    findings = Findings(ran.store, "calm")
    findings.manifest.on_cluster = True
    done = shell(rerun_command(findings, [findings], ran.store.root))
    assert done.returncode and "PROFILE" in done.stderr and ran.store.has_tables("calm")


def shell(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PROFILE": ""}
    return subprocess.run(command, shell=True, cwd="/", env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_the_command_on_the_page_measures_again_in_the_same_folder(ran, page, tmp_path):
    def calls(name):
        return len((ran.tally / name).read_text())

    before = edited(ran, tmp_path / "before", {"partly": busy})
    done = shell(section(page, "partly").locator(".command").inner_text())
    assert (calls("partly-a"), calls("partly-b"), calls("wide-a")) == (6, 6, 3), done
    assert list(ran.folder.parent.rglob("results")) == [ran.store.results]
    assert all(f">{name}</h2>" in ran.store.report.read_text() for name in SPECS)
    old, new = (Findings(store, "partly").results[0].trials for store in (before, ran.store))
    assert len(new) == 3 and min(each.started for each in new) > max(each.finished for each in old)

    markdown = ran.quick("compare", str(before.root), str(ran.store.root), "--markdown")
    assert f"Warning from the old run: {BUSY} (tool=a)." in markdown.partition("### partly")[2].partition("\n|")[0]
