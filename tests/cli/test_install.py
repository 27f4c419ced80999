"""benchlib as a user installs it: away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from project import CHECKOUT

RACE = """
import benchlib

results = benchlib.race({"sum": sum, "loop": lambda values: sum(each for each in values)}, args=([1, 2],), repeats=1)
print(*results.trials["status"])
"""
GATE = """
kind: command
command: [sh, work.sh]
repeats: 4
matrix: {revision: [HEAD, working-tree]}
compare: {axis: revision, fail_if: slower}
"""


def call(*command, cwd, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def commit(folder):
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        call("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments, cwd=folder)


def borrow(requirements, site, extra=""):
    """Links what they need from this environment, and nothing else, to save the download."""
    for wanted in map(Requirement, requirements or []):
        if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
            continue
        found = metadata.distribution(wanted.name)
        names = {file.parts[0] for file in found.files} - {"..", "__pycache__"}
        new = [name for name in names if not (site / name).exists()]
        for name in new:
            (site / name).symlink_to(found.locate_file(name))
        for its_extra in [*([""] if new else []), *wanted.extras]:
            borrow(found.requires, site, its_extra)


@pytest.fixture(scope="module", params=["wheel", pytest.param("git", marks=pytest.mark.slow)])
def core(tmp_path_factory, request):
    """The programs of an environment that has benchlib without any extra."""
    folder = tmp_path_factory.mktemp("core")
    (source := folder / "source").mkdir()
    for name in ("benchlib", "rules", "profiles"):
        shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Snakefile", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    if request.param == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=source)
        (requirement,) = folder.glob("*.whl")
    else:
        commit(source)
        requirement = f"git+{source.as_uri()}"

    call(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    (site,), python = folder.glob("env/lib/*/site-packages"), folder / "env/bin/python"
    # A folder on the path brings no editable install with it.
    (tools := site / "tools.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    call(python, "-m", "pip", "install", *offline, requirement, cwd=folder)
    tools.unlink()
    shutil.rmtree(source)
    (installed,) = metadata.distributions(name="benchlib", path=[str(site)])
    borrow(installed.requires, site)
    assert call(python, "-c", "import benchlib; print(benchlib.WORKFLOW)", cwd=folder).startswith(str(site))
    assert not {"torch", "torchvision", "av", "boto3", "gdown", "sklearn", "PIL"} & {
        each.name for each in site.iterdir()
    }
    return python.parent


def test_the_core_starts_a_project_and_gives_its_report(core, tmp_path):
    call(core / "benchlib", "init", tmp_path, cwd=core)
    assert len((tmp_path / "Snakefile").read_text().splitlines()) == 3
    call(core / "python", "-m", "snakemake", "--cores", "all", "--config", "smoke=true", cwd=tmp_path)
    assert (tmp_path / "results/first/trials.csv").read_text().count(",ok,") == 2
    assert "vegaEmbed" in (tmp_path / "reports/index.html").read_text()


def test_the_core_races_functions(core, project):
    project.write("race.py", RACE)
    assert call(core / "python", "race.py", cwd=project.folder).split() == ["ok"] * 2


def test_the_core_trips_a_gate(core, project):
    project.write("work.sh", "sleep 0.01")
    project.write("gate.yaml", GATE)
    commit(project.folder)
    project.write("work.sh", "sleep 0.3")
    call(core / "benchlib", "run", "gate.yaml", cwd=project.folder, status=1)
    assert [row["verdict"] for row in project.headline("seconds", "revision", "gate").values()] == [
        "baseline",
        "slower",
    ]


def test_the_core_says_how_to_get_what_it_lacks(core, tmp_path):
    remedy = f"run: {core / 'python'} -m pip install 'benchlib[ml]'"
    specs = [spec for spec in (CHECKOUT / "specs").rglob("*.yaml") if "\nkind: command" not in f"\n{spec.read_text()}"]
    refused = call(core / "benchlib", "check", *specs, cwd=tmp_path, status=2).splitlines()
    assert len(specs) > 20 and {line.partition(":")[0] for line in refused} == set(map(str, specs))
    assert all(line.replace("[serve]", "[ml]").endswith(remedy) for line in refused)
    for command in (["install", "webdataset"], ["doctor", "--verify"]):
        assert remedy in call(core / "benchlib", *command, cwd=tmp_path, status=2)
    assert f"step (needs torch; {remedy})" in call(core / "benchlib", "list", cwd=tmp_path)


def test_init_overwrites_nothing(project):
    project.write("Snakefile", "mine")
    assert "Kept your Snakefile" in project.quick("init")
    project.write("specs/first.yaml", "edited")
    assert "exists already" in project.quick("init", status=2)
    assert [(project.folder / name).read_text() for name in ("Snakefile", "specs/first.yaml")] == ["mine", "edited"]
