"""`packages`: environments that a run builds once, here from wheels that the test writes."""

import os
import sys
import zipfile

import pytest

from benchlib.components.packages import name_of

COST = "import tiny\nprint('{\"cost\": %d}' % tiny.COST)\n"
GATE = """
    kind: command
    command: [%s]
    metric: {name: cost, better: lower}
    env: {PIP_NO_INDEX: 1, PIP_FIND_LINKS: wheels}
    repeats: 3
    matrix: {packages: [%s]}
    compare: {axis: packages, fail_if: slower}
"""


@pytest.fixture
def wheels(project, tmp_path, monkeypatch):
    """Gives the folder of the environments."""
    for version in (1, 2):
        info = f"tiny-{version}.0.dist-info"
        files = {
            "tiny/__init__.py": f"COST = {version}00\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        with zipfile.ZipFile(project.write(f"wheels/tiny-{version}.0-py3-none-any.whl", b""), "w") as wheel:
            for name, text in files.items():
                wheel.writestr(name, text)
            wheel.writestr(f"{info}/RECORD", "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"]))
    monkeypatch.setenv("BENCHLIB_ENVIRONMENTS", str(tmp_path / "environments"))
    return tmp_path / "environments"


def test_an_upgrade_is_judged_in_environments_that_only_the_first_run_builds(project, wheels):
    project.write("bench.py", COST)
    project.write("spec.yaml", GATE % ("python, bench.py", "tiny==1.0, [tiny>=2]"))
    project.quick("check", "spec.yaml")
    assert project.plan()["to_run"] == 6 and not wheels.exists()

    assert project.run_warm(status=1).count("installing") == 2
    answer = project.answer()
    assert [(row["ratio"], row["verdict"]) for row in answer["comparisons"]] == [(pytest.approx(2), "slower")]
    assert "tiny 1.0" in answer["answer"] and "tiny 2.0" in answer["answer"] and "no trial read" not in answer["answer"]
    assert project.plan()["to_run"] == 0 and "install" not in project.quick("plan", "spec.yaml")


@pytest.mark.slow
def test_a_script_that_names_the_base_gets_the_packages_and_a_module_that_hides_them_fails_a_gate(project, wheels):
    project.write("bench.py", f"#!{sys.executable}\n{COST}").chmod(0o755)
    project.write("spec.yaml", GATE % ("./bench.py", "tiny==1.0, tiny==2.0"))
    project.run_warm(status=1)
    assert project.answer()["comparisons"][0]["ratio"] == pytest.approx(2)

    project.write("tiny.py", "COST = 100")
    assert "installing" not in project.run_warm(status=1)
    assert project.verdicts() != ["slower"] and "no trial read" in project.answer()["answer"]


def test_a_function_gets_a_local_wheel_and_what_cannot_be_installed_fails_alone(project, wheels):
    project.write("f.py", "import tiny\ndef f():\n    assert tiny.COST == 200\n")
    matrix = "matrix: {packages: [wheels/tiny-2.0-py3-none-any.whl, tiny==3]}"
    project.write("spec.yaml", f"kind: function\nfunction: f.py:f\nmin_seconds: 0\nrepeats: 1\n{matrix}")
    project.run_warm(status=1, env=os.environ | {"PIP_NO_INDEX": "1"})
    works, fails = project.table("trials")
    assert (works["status"], fails["status"]) == ("ok", "error")
    assert "tiny==3 could not be installed" in fails["reason"] and "No matching distribution" in fails["reason"]
    assert len([path for path in wheels.iterdir() if path.is_dir()]) == 1


@pytest.mark.parametrize("wanted", ["tiny=1", "--pre", "./tiny", "gone-1.0-py3-none-any.whl", "tiny orjson"])
def test_what_is_no_requirement_is_refused(project, wanted):
    project.write("spec.yaml", f"kind: command\ncommand: ['true']\npackages: ['{wanted}']")
    output = project.quick("check", "spec.yaml", status=2)
    assert "spec.yaml:3" in output and wanted in output


@pytest.mark.parametrize(
    "wanted", ["a.b", "a.b[x, y] >=1, <2.*", "a.b @ git+https://example.org/a@v1", "a.b==1; os_name=='posix'"]
)
def test_a_requirement_has_the_forms_that_pip_takes(wanted):
    assert name_of(wanted) == "a.b"


@pytest.mark.slow
def test_rivals_that_take_turns_are_seen_to_read_their_own_packages(project, wheels):
    project.write("f.py", "import tiny\ndef f():\n    return sum(range(tiny.COST)) > 0\n")
    matrix = "matrix: {packages: [wheels/tiny-1.0-py3-none-any.whl, wheels/tiny-2.0-py3-none-any.whl]}"
    settings = "kind: function\nfunction: f.py:f\nmin_seconds: 0.02\nrepeats: 6\nturns: true"
    project.write("spec.yaml", f"{settings}\n{matrix}\ncompare: {{axis: packages}}")
    assert "no trial read" not in project.run_warm()
