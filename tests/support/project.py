"""A user's folder, driven through the command line."""

import contextlib
import csv
import io
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
import warm
from jsonschema import Draft202012Validator
from PIL import Image

from benchlib.cli.main import main
from benchlib.report.findings import Findings
from benchlib.report.json_forms import SCHEMA, spec_json
from benchlib.store.ownership import written_by_benchlib
from benchlib.store.paths import Store

CHECKOUT = Path(__file__).parents[2]
SUPPORT = Path(__file__).parent


class Project:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def image(self, name, seed, size=(20, 20), mode="RGB"):
        path = self.write(name, b"")
        pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
        Image.fromarray(pixels).convert(mode).save(path)

    def start(self, *arguments, module="benchlib", **options):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, **pipes | options)

    def call(self, *arguments, status=0, **options):
        """Everything that the command printed, once its exit status is as expected."""
        process = self.start(*arguments, **options)
        output, _ = process.communicate(timeout=600)
        assert process.returncode == status, output
        return output

    def call_json(self, *arguments, status=0):
        """The one object that a command prints with `--json`."""
        process = self.start(*arguments, "--json", stderr=subprocess.PIPE)
        output, progress = process.communicate(timeout=600)
        answer = valid_answer(output)
        assert process.returncode == answer["status"] == status, progress
        return answer

    def run(self, *arguments, **options):
        return self.call("run", *arguments or ["spec.yaml"], **options)

    def run_warm(self, *arguments, **options):
        """As `run`, without Snakemake and the seconds that the harness takes to start. See warm.py."""
        return self.call_warm("run", *arguments or ["spec.yaml"], **options)

    def call_warm(self, *arguments, status=0, env=None):
        found, output = warm.call(self.folder, arguments, env)
        assert found == status, output
        return output

    def snakemake(self, *arguments, **options):
        return self.call("--snakefile", CHECKOUT / "Snakefile", *arguments, module="snakemake", **options)

    def quick(self, *arguments, status=0):
        """A command that starts no job, in this process."""
        output = io.StringIO()
        with contextlib.chdir(self.folder), contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            assert main(list(arguments)) == status, output.getvalue()
        return output.getvalue()

    def plan(self, *arguments, env=None):
        words = ["plan", "--json", *(arguments or ["spec.yaml"])]
        # An interpreter reads some variables only as it starts.
        return json.loads(self.call(*words, env=env) if env else self.call_warm(*words))

    def table(self, name, spec="spec"):
        path = self.folder / "results" / spec / f"{name}.csv"
        assert written_by_benchlib(path)  # or the next run would be refused
        with path.open(newline="", encoding="utf-8") as stream:
            return list(csv.DictReader(stream))

    def answer(self, spec="spec", directory="."):
        """What `--json` gives for a spec that has run, held to the published schema."""
        found = spec_json(Findings(Store(self.folder / directory), spec))
        return valid_answer(json.dumps({"status": 0, "error": None, "specs": [found]}, allow_nan=False))["specs"][0]

    def verdicts(self, spec="spec"):
        return [comparison["verdict"] for comparison in self.answer(spec)["comparisons"]]

    def headline(self, metric, by, spec="spec"):
        return {row[by]: row for row in self.table("summary", spec) if row["metric"] == metric}

    def records(self):
        return {path.name: json.loads(path.read_text()) for path in self.folder.glob("results/trials/*.json")}

    def measured_by(self, *arguments, is_warm=False, **options):
        """Run; check that `plan` foresaw how many trials that took; give their records and its reasons."""
        before, plan = self.records(), self.plan(*arguments)
        (self.run_warm if is_warm else self.run)(*arguments, **options)
        new = [record for name, record in self.records().items() if before.get(name) != record]
        assert len(new) == plan["to_run"]
        return new, reasons(plan)

    @property
    def report(self):
        return self.folder / "reports" / "index.html"


def valid_answer(text):
    Draft202012Validator(json.loads(SCHEMA.read_text())).validate(answer := json.loads(text))
    return answer


def require(present, what):
    """CI installs all that the tests need, so there a skip would hide a fault."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this needs {what}")


@contextlib.contextmanager
def browse(report):
    """A report in Chromium, offline, once its charts are drawn."""
    from playwright.sync_api import sync_playwright  # a machine that runs only the GPU tests need not have it

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    require(chromium, "Chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()
        page.complaints, page.requests = [], []
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("pageerror", lambda error: page.complaints.append(str(error)))
        page.on("request", lambda request: page.requests.append(request.url))
        page.goto(report.as_uri())
        page.wait_for_function("() => [...document.querySelectorAll('.chart')].every(c => c.querySelector('svg'))")
        yield page


def reasons(plan):
    return {reason for entries in plan["specs"].values() for entry in entries for reason in entry["reasons"]}


def wait_until(condition, pause=0.05):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)
