"""The shipped studies, with generated data where theirs is not on this machine."""

import os

import pytest
from project import CHECKOUT, require

from benchlib.components import extras

# Those of the loaders need every library and an S3 server; `make test-loaders` covers what they use.
STUDIES = [path for path in sorted(CHECKOUT.glob("specs/studies/*.yaml")) if "kind: loader" not in path.read_text()]
IN_CI = "dawnbench-cifar10-train"


@pytest.mark.parametrize(
    "study",
    [pytest.param(path, id=path.stem, marks=() if path.stem == IN_CI else pytest.mark.slow) for path in STUDIES],
)
def test_a_study_runs_under_smoke(project, study, tmp_path):
    shrunk = ["--smoke"]
    if study.stem == "dlbench-retired":
        require(all(map(extras.python_of, ["mxnet", "caffe", "cntk"])), "specs/studies/retired/install.sh")
        # The same work as under --smoke, whose ten seconds for a command can go on importing torch and the tool.
        shrunk = ["--set", "env={BENCHLIB_SMOKE: '1'}", "--set", "repeats=1", "--set", "warmup=0"]
    hub = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
    run = project.run if study.stem == IN_CI else project.run_warm
    output = run(study, *shrunk, env=os.environ | {"HOME": str(tmp_path), "HF_HOME": hub})
    assert {row["status"] for row in project.table("trials", study.stem)} == {"ok"}
    assert ("so generated data stood in for it" in output) == ("dataset:" in study.read_text())
    assert not (tmp_path / ".cache" / "benchlib" / "cifar10").exists()


def test_imagenet_is_asked_for_rather_than_made_up(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    output = project.quick("plan", str(CHECKOUT / "specs/studies/dawnbench-imagenet-train.yaml"))
    assert "unsupported: ImageNet is not in" in output
