"""GPU targets and telemetry, with a fake in the place of NVIDIA's two libraries and nowhere else."""

import os
import re
import shutil
import subprocess

import pytest
from project import SUPPORT, Project, require, wait_until

LARGE, SMALL, INSTANCE = (
    f"{prefix}-{'-'.join(digit * count for count in (8, 4, 4, 4, 12))}"
    for prefix, digit in (("GPU", "b"), ("GPU", "a"), ("MIG", "d"))
)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    require(shutil.which("gcc"), "gcc")
    folder, source = tmp_path_factory.mktemp("nvidia"), (SUPPORT / "fake_nvidia.c")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        subprocess.run(["gcc", "-shared", "-fPIC", "-w", "-o", folder / name, source], check=True)
    return folder


@pytest.fixture
def driver(libraries, project, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries))
    monkeypatch.setenv("FAKE_NVIDIA", str(project.folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_each_trial_reads_the_card_that_it_ran_on(project, driver):
    project.write(
        "spec.yaml",
        f"""
        kind: command
        command: [sh, -c, 'echo "$CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES" > "seen-{{case}}"; sleep 3.5']
        repeats: 1
        include:
          - {{case: first, target: "cuda:0"}}
          - {{case: reordered, target: "GPU:0", env: {{CUDA_VISIBLE_DEVICES: "1,0"}}}}
          - {{case: instance, target: cuda, env: {{CUDA_VISIBLE_DEVICES: {INSTANCE}}}}}
          - {{case: beyond, target: "cuda:2"}}
          - {{case: hidden, target: cuda, env: {{CUDA_VISIBLE_DEVICES: ""}}}}
        case: second
        target: "cuda:1"
        """,
    )
    assert not re.search("warning: .*GPU ", project.run())
    trials = {row["case"]: row for row in project.table("trials")}
    for case, card, watts, busy, mebibytes in [
        ("first", LARGE, 300, 0.75, 3000),
        ("second", SMALL, 100, 0.25, 1000),
        ("reordered", SMALL, 100, 0.25, 1000),
    ]:
        row = trials[case]
        assert (project.folder / f"seen-{case}").read_text().split() == ["PCI_BUS_ID", str([SMALL, LARGE].index(card))]
        assert float(row["gpu_watts"]) == pytest.approx(watts, rel=0.06)
        assert float(row["joules"]) == pytest.approx(watts * float(row["seconds"]), rel=0.15)
        names = ("utilisation", "memory_bytes", "clock_mhz", "memory_clock_mhz", "temperature_c", "throttled_share")
        assert [float(row[f"gpu_{name}"]) for name in names] == [busy, mebibytes << 20, 1400, 5000, 60, 0]
    assert trials["first"]["hardware"].startswith("Large / ")
    assert {record["machine"]["gpus"] == ["Large", "Small", "Split"] for record in project.records().values()} == {True}

    instance = trials["instance"]
    assert (instance["gpu_memory_bytes"], instance["gpu_clock_mhz"]) == (str(700 << 20), "1400")
    assert instance["joules"] == instance["gpu_utilisation"] == ""
    assert "MIG instances share" in project.headline("joules", "case")["instance"]["note"]

    assert [trials[case]["status"] for case in ("beyond", "hidden")] == ["unsupported"] * 2
    assert not list(project.folder.glob("seen-[bh]*"))
    assert {round(float(row["gpu_watts"]), -2) for row in project.table("telemetry") if row["gpu_watts"]} == {100, 300}


@pytest.mark.slow
def test_a_card_goes_by_its_number_on_the_bus_unless_it_has_none(project, driver):
    """vLLM up to 0.20 calls int() on the variable, and hands that to NVML."""
    spec = f"""
        kind: command
        command: [sh, -c, 'echo "$CUDA_VISIBLE_DEVICES" > "seen-{{case}}"']
        repeats: 1
        target: "cuda:0"
        case: inherited
        include: [{{case: instance, env: {{CUDA_VISIBLE_DEVICES: {INSTANCE}}}}}]
        """
    project.write("spec.yaml", spec)
    project.run(env=os.environ | {"CUDA_VISIBLE_DEVICES": LARGE})
    assert [(project.folder / f"seen-{case}").read_text().strip() for case in ("inherited", "instance")] == [
        "1",
        INSTANCE,
    ]


@pytest.mark.slow
def test_a_card_in_trouble(project, driver):
    project.write("work.sh", '[ $1 = fits ] && sleep 1 || { echo "CUDA out of memory" >&2; exit 1; }')
    spec = "kind: command\ncommand: [sh, work.sh, '{size}']\nmatrix: {size: [fits, huge]}\ntarget: 'cuda:0'\nrepeats: 1"
    project.write("spec.yaml", spec)
    for fault in ("old", "hot", "shared"):
        project.write(fault, "")
    output = project.run(status=1)
    assert "warning: another process was using the GPU; end it" in output
    assert "warning: the GPU slowed itself for heat" in output
    assert [(row["status"], row["joules"]) for row in project.table("trials")] == [("ok", ""), ("error", "")]
    assert "NVML says of Large: Not Supported" in project.headline("joules", "size")["fits"]["note"]
    advice = project.call("doctor")
    assert f"cuda:0: Large, {LARGE}" in advice
    assert "cuda:0 is in use by process 4242" in advice
    assert "cuda:1 is in use" not in advice

    project.write("broken", "")
    assert "cuInit gave error 999" in project.run(status=1)
    assert "cuInit gave error 999" in project.call("doctor", status=1)
    for fault in ("broken", "shared"):
        (project.folder / fault).unlink()
    project.run(status=1)
    assert [row["status"] for row in project.table("trials")] == ["ok", "oom"]


@pytest.mark.slow
def test_two_runs_take_turns_on_a_card(project, driver):
    other = Project(project.folder / "other")
    spec = "kind: command\ntarget: 'cuda:1'\nrepeats: 1\ncommand: [sh, -c, '%s']"
    project.write("spec.yaml", spec % "touch begun; until [ -e release ]; do sleep 0.05; done")
    other.write("spec.yaml", spec % "test -e ../release")
    first = project.start("run", "spec.yaml")
    try:
        wait_until((project.folder / "begun").exists)
        second = other.start("run", "spec.yaml", env=os.environ | {"CUDA_VISIBLE_DEVICES": f"{LARGE},{SMALL}"})
        assert any("waiting for Small" in line for line in second.stdout)
    finally:
        project.write("release", "")
    assert (first.wait(60), second.wait(60)) == (0, 0)
