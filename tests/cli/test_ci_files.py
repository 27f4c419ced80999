"""The shipped CI jobs: their files are valid, and their script lines gate a real repository."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from project import CHECKOUT, require
from repository import Repository

FILES = CHECKOUT / "profiles/ci"
BENCH = """printf 'rate: %s\\n{"heap_bytes": 100}\\n' "$(cat rate.txt)"\n"""
# What a user writes in place of the job's own command.
OWN_COMMAND = (
    r"""--set "metric={name: rate, pattern: 'rate: (\d+)', better: higher}" """
    "--set 'compare.watch=[heap_bytes]' --set repeats=3 -- sh bench.sh"
)
GITHUB = {"TOKEN": "not-a-token", "GITHUB_SERVER_URL": "https://github.invalid"}


@pytest.mark.parametrize(("name", "schema"), [("github.yml", "github-workflows"), ("gitlab.yml", "gitlab-ci")])
def test_the_file_fits_its_service_s_schema(name, schema):
    linter = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{schema}", FILES / name]
    done = subprocess.run(linter, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def origin_with_a_change(folder, files):
    """Its main branch has become three times as fast since the change branched off."""
    origin = Repository(folder)
    start = {"bench.sh": BENCH, "rate.txt": "100", "requirements-benchmark.txt": "benchlib\n"}
    commits = {"start": origin.commit("Start", start)}
    origin.git("switch", "--create", "change")
    commits["change"] = origin.commit("Fix #12 for @someone <b>", files)
    origin.git("switch", "main")
    commits["main"] = origin.commit("Speed up", {"rate.txt": "300"})
    origin.git("switch", "--create", "merged")
    origin.git("merge", "--no-ff", "--message", "Merge the change", "change")
    return origin, commits | {"merged": origin.git("rev-parse", "HEAD")}


def checked_out(origin, branch, depth, folder):
    """As a runner leaves it: at one commit, with no branch and no origin/main."""
    clone = Repository(folder)
    shallow = [f"--depth={depth}"] if int(depth) else []
    clone.git("remote", "add", "origin", origin.folder.as_uri())
    clone.git("fetch", *shallow, origin.folder.as_uri(), branch)
    clone.git("checkout", "--detach", "FETCH_HEAD")
    clone.git("submodule", "update", "--init", *shallow)
    return clone


def run_script(clone, script, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # The requirement is met already, and pip must not look further.
    variables = os.environ | {"PATH": path, "PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"} | variables
    script = script.replace("-- pytest bench/", OWN_COMMAND)
    return subprocess.run(["bash", "-ec", script], cwd=clone.folder, env=variables, capture_output=True, text=True)


def test_the_github_workflow_fails_a_slowdown_and_says_why(tmp_path):
    steps = yaml.safe_load((FILES / "github.yml").read_text())["jobs"]["gate"]["steps"]
    origin, commits = origin_with_a_change(tmp_path / "origin", {"bench.sh": BENCH.replace("%s", "%.2s")})
    clone = checked_out(origin, "merged", steps[0]["with"]["fetch-depth"], tmp_path / "clone")
    scripts, summary = [step["run"] for step in steps if "run" in step], tmp_path / "summary.md"
    ended = [run_script(clone, script, GITHUB_STEP_SUMMARY=str(summary), **GITHUB) for script in scripts]
    assert [each.returncode for each in ended] == [0, 0, 1], ended
    title, verdict, *_ = (page := summary.read_text()).split("\n\n")
    assert title == "## Benchmark: gate" and verdict.startswith("**The gate tripped") and "10× as slow" in verdict
    assert "heap_bytes" in page.partition("### Watched metrics")[2].partition("###")[0]
    assert f"- Baseline: `{commits['main'][:7]}` Speed up\n- Compared: `{commits['merged'][:7]}` Merge the" in page
    assert re.search(r"- Machine: \d+ cores? of .+ GiB", page)
    assert all((clone.folder / path).is_dir() for path in steps[-1]["with"]["path"].split())


@pytest.mark.slow
def test_the_gitlab_job_does_not_blame_a_change_for_what_main_has_gained(tmp_path):
    job = yaml.safe_load((FILES / "gitlab.yml").read_text())["benchmark"]
    origin, commits = origin_with_a_change(tmp_path / "origin", {"bench.sh": f"# A comment.\n{BENCH}"})
    clone = checked_out(origin, "change", job["variables"]["GIT_DEPTH"], tmp_path / "clone")
    clone.write("rate.txt", "100\n")
    given = {"CI_MERGE_REQUEST_TARGET_BRANCH_SHA": "", "CI_MERGE_REQUEST_DIFF_BASE_SHA": commits["start"]}
    ended = run_script(clone, "\n".join([*job["before_script"], *job["script"]]), **given)
    assert ended.returncode == 0, ended
    page = (clone.folder / "reports/gate.md").read_text()
    assert "**The gate passed" in page and f"- Baseline: `{commits['start'][:7]}` Start\n" in page
    subject = r"Fix #&#8203;12 for @&#8203;someone \<b\>"
    assert f"- Compared: `{commits['change'][:7]}` {subject}, with uncommitted changes\n" in page
    assert all((clone.folder / path).is_dir() for path in job["artifacts"]["paths"])


@pytest.mark.slow
@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_a_job_has_the_baseline_s_submodule_and_large_files_and_fails_when_undecided(tmp_path, service):
    require(shutil.which("git-lfs"), "git-lfs")
    library, origin = Repository(tmp_path / "library"), Repository(tmp_path / "origin")
    library.commit("One", {"factor": "2"})
    origin.git("lfs", "install", "--local")
    origin.git("submodule", "add", library.folder.as_uri(), "library")
    bench = f"""
        calls={tmp_path}/calls-$(cat library/factor); echo >> $calls
        noise=$((($(wc -l < $calls) + $(cat library/factor) / 2) % 2 + 1))
        printf 'rate: %s\\n{{"heap_bytes": %s}}\\n' $((noise * 100)) $(($(cat size.bin) * $(cat library/factor)))
    """
    files = {"bench.sh": bench, "requirements-benchmark.txt": "", "size.bin": "500"}
    base = origin.commit("Start", {".gitattributes": "*.bin filter=lfs -text\n"} | files)
    for factor in "34":
        library.commit("More", {"factor": factor})
    origin.git("submodule", "update", "--remote")
    origin.commit("Change", {"size.bin": "100"})

    job = yaml.safe_load((FILES / f"{service}.yml").read_text())
    if service == "github":
        steps = job["jobs"]["gate"]["steps"]
        depth, lines = steps[0]["with"]["fetch-depth"], [f"({step['run']})" for step in steps if "run" in step]
    else:
        job = job["benchmark"]
        depth, lines = job["variables"]["GIT_DEPTH"], [*job["before_script"], *job["script"]]
    clone = checked_out(origin, "main", depth, tmp_path / "clone")
    given = GITHUB | {"GITHUB_STEP_SUMMARY": os.devnull, "CI_MERGE_REQUEST_DIFF_BASE_SHA": base}
    ended = run_script(clone, "\n".join(lines), **given)
    assert ended.returncode == 3, ended
    sizes = [row["value"] for row in clone.headline("heap_bytes", "revision", "gate").values()]
    assert sizes == ["1000", "400"]
