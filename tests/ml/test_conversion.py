"""Conversions are all or nothing, and libraries find the environments made for them."""

import json
import os
import signal
import zipfile

import psutil
import pytest
from project import wait_until

from benchlib.run.conversion import _draft, remove_abandoned_drafts

SLOW = """
    import io, os, time
    from PIL import Image

    class Pictures:
        def __len__(self):
            return 3000

        def __getitem__(self, index):
            Image.new("L", (4, 4), index % 256).save(buffer := io.BytesIO(), "PNG")
            return buffer.getvalue(), 0
"""


@pytest.mark.parametrize(
    "moment", [pytest.param("*spool*.draft-*/samples", marks=pytest.mark.slow), "*files*.draft-*/payload/0/5"]
)
@pytest.mark.slow
def test_a_killed_conversion_leaves_nothing_that_is_trusted(project, moment):
    project.write("slow.py", SLOW)
    project.write("spec.yaml", "kind: loader\ndataset: slow.py:Pictures\nrepeats: 1")
    run = project.start("run", "spec.yaml")
    data = project.folder / "results/data"
    wait_until(lambda: any(data.glob(moment)), pause=0.001)
    tree = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
    for process in reversed(tree):
        process.send_signal(signal.SIGSTOP)
    for process in tree:
        process.kill()
    run.communicate()
    assert any(data.glob(moment)) and len(project.plan()["conversions"]) == 1

    project.run()
    assert [(row["status"], row["samples"]) for row in project.table("trials")] == [("ok", "3000")]
    assert not any(data.glob("*draft*"))


def test_a_draft_without_its_marker_is_removed_but_no_live_one_and_no_folder_of_the_user(project):
    name = "random-spool-0123456789abcdef"
    (project.folder / f"{name}.draft-1").mkdir()
    project.write(f"{name}.draft-2/payload/0", "half removed")
    own = project.write("paper.draft-3/text", "mine")
    with _draft(project.folder / name) as live:
        remove_abandoned_drafts(project.folder)
        assert set(project.folder.iterdir()) == {live, own.parent} and list(own.parent.iterdir()) == [own]


@pytest.mark.slow
def test_a_library_gets_an_environment_that_is_then_found(project):
    """The package index is a folder with one empty wheel, so this is about the environment and not the library."""
    (wheels := project.folder / "wheels").mkdir()
    offline = {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(wheels),
        "BENCHLIB_ENVIRONMENTS": str(project.folder / "envs"),
    }
    env = {"env": os.environ | offline}
    project.write("spec.yaml", "kind: loader\ndataset: digits\nloader: streaming\nrepeats: 1")
    listed = project.call("list", **env)
    assert all(f"{name} (not installed; run: benchlib install streaming)" in listed for name in ("streaming", "mds"))
    project.run_warm(**env)
    (trial,) = project.table("trials")
    assert trial["reason"] == "mosaicml-streaming is not installed; run: benchlib install streaming"
    assert "pip failed" in project.call("install", "streaming", status=1, **env)
    assert "did you mean streaming?" in project.quick("install", "--all", "steaming", status=2)

    with zipfile.ZipFile(wheels / "mosaicml_streaming-9.0-py3-none-any.whl", "w") as wheel:
        info = "mosaicml_streaming-9.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: mosaicml-streaming\nVersion: 9.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    project.call("install", "streaming", **env)
    plan = project.plan(**env)
    assert plan["specs"]["spec"][0]["unsupported"] is None
    assert "mosaicml-streaming changed from none to 9.0" in json.dumps(plan)
