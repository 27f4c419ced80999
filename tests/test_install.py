"""benchlib as a user installs it: away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig

import pytest
from project import CHECKOUT


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_init_and_run_give_a_report(tmp_path, origin):
    source = tmp_path / "source"
    source.mkdir()
    for name in ("benchlib", "rules", "profiles"):
        shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Snakefile", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    if origin == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            call("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments, cwd=source)
        requirement = f"git+{source.as_uri()}"

    # The dependencies are borrowed, to save gigabytes. A folder on the path brings no editable install with it.
    call(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, benchlib = tmp_path / "env/bin/python", tmp_path / "env/bin/benchlib"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    call(python, "-m", "pip", "install", *offline, requirement, cwd=tmp_path)
    shutil.rmtree(source)
    assert call(python, "-c", "import benchlib; print(benchlib.WORKFLOW)", cwd=tmp_path).startswith(str(site))

    work = tmp_path / "work"
    call(benchlib, "init", work, cwd=tmp_path)
    assert len((work / "Snakefile").read_text().splitlines()) == 3
    if origin == "wheel":
        call(benchlib, "run", "--set", "repeats=1", cwd=work)
    else:
        call(python, "-m", "snakemake", "--cores", "all", "--config", "smoke=true", cwd=work)
    assert (work / "results/first/trials.csv").read_text().count(",ok,") == 2
    assert "vegaEmbed" in (work / "reports/index.html").read_text()


def test_init_overwrites_nothing(project):
    project.write("Snakefile", "mine")
    assert "Kept your Snakefile" in project.quick("init")
    project.write("specs/first.yaml", "edited")
    assert "exists already" in project.quick("init", status=2)
    assert [(project.folder / name).read_text() for name in ("Snakefile", "specs/first.yaml")] == ["mine", "edited"]
