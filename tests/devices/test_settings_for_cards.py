"""`memory_format`, `compile_mode`, CUDA builds and `doctor --verify`, as far as a CPU can show them."""

import os
import shutil
import sys
import tomllib
from importlib import metadata
from types import SimpleNamespace

import pytest
import torch
from compute_trial import measure
from project import CHECKOUT

from benchlib.cli import install
from benchlib.components import environments
from benchlib.components.extras import python_of
from benchlib.core.contracts import Invalid, Unsupported
from benchlib.core.tasks import Outcome
from benchlib.devices.nvidia import nvml
from benchlib.devices.probe import Cards
from benchlib.ml.runtimes import Serving
from benchlib.ml.runtimes._int8_linear import Int8Product
from benchlib.ml.runtimes.onnx import Onnx

WITNESS = "{name: planted.py:LayoutWitness, strict: %s}"


@pytest.mark.slow
def test_channels_come_last_in_training_and_inference_and_a_wrong_order_is_invalid(project):
    shutil.copy(CHECKOUT / "tests/support/planted_compute.py", project.folder / "planted.py")
    shared = "memory_format: NHWC\nrepeats: 1\nthreads: 1\nimage_size: 8\n"
    data = "dataset: {name: digits, limit: 64}\n"
    project.write("train.yaml", f"kind: train\n{shared}{data}model: {WITNESS % 'true'}\nquality: 1\nepochs: 1")
    for kind, more in (("step", ""), ("inference", data)):
        models = f"matrix: {{model: [convnet, {WITNESS % 'false'}]}}"
        project.write(f"{kind}.yaml", f"kind: {kind}\n{shared}{more}{models}\nclasses: 10\nmin_seconds: 0")
    project.run_warm("train.yaml", "step.yaml", "inference.yaml", status=1)
    assert [row["status"] for row in project.table("trials", "train")] == ["ok"]
    for kind in ("step", "inference"):
        honest, wrong = project.table("trials", kind)
        assert (honest["status"], wrong["status"]) == ("ok", "invalid")
        assert float(honest["output_difference"]) < 1e-5 and "outputs differ" in wrong["reason"]


@pytest.mark.slow
def test_a_setting_that_changes_nothing_says_so():
    settings = {"memory_format": "channels_last", "compile_mode": "reduce-overhead", "min_seconds": 0}
    outcome = measure("step", model="paradnn-fc", model__nodes=8, error_factor=8, **settings)
    assert outcome.status == "ok" and "first update" in outcome.checks
    assert all(any(f"`{name}`" in each for each in outcome.caveats) for name in ("memory_format", "compile_mode"))
    assert "was allowed 8 times" in outcome.caveats[-1]


@pytest.fixture
def onnx_on_a_card(monkeypatch, tmp_path):
    """The real CPU build of ONNX Runtime, which then does all of the work on the CPU."""
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    settings = {"target": "cuda", "tf32": False, "cudnn_benchmark": False}
    serving = Serving(lambda indices: torch.ones(len(indices), 16), 2, False, settings, Outcome(), 1, tmp_path)
    return lambda: Onnx().convert(torch.nn.Linear(16, 16).eval(), serving)


@pytest.mark.filterwarnings("ignore")
def test_onnx_runtime_may_not_fall_back_to_the_cpu(onnx_on_a_card, monkeypatch):
    import onnxruntime

    with pytest.raises(Unsupported, match="install onnxruntime-gpu"):
        onnx_on_a_card()
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    with pytest.raises(Invalid, match="its CUDA provider did not start"):
        onnx_on_a_card()
    monkeypatch.setattr(onnxruntime.InferenceSession, "get_providers", lambda _: providers)
    with pytest.raises(Invalid, match="fell back to the CPU for Gemm"):
        onnx_on_a_card()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 64), (3, 5, 64), (64,), (2, 50)])
@pytest.mark.parametrize(("spread", "offset"), [(1, 0), (1, 9), (1, -9), (0, 0)])
def test_an_int8_layer_is_close_and_rests_on_nothing_deprecated(shape, spread, offset):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(shape[-1], 31), torch.randn(shape) * spread + offset
    with torch.inference_mode():
        found, expected = Int8Product(layer)(inputs), layer(inputs)
    assert found.shape == expected.shape and (found - expected).norm() < 0.02 * expected.norm()


def test_install_takes_the_cuda_builds_where_there_is_a_card(project, monkeypatch):
    extras = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    declared = {"benchlib": [f"{each}; extra == '{name}'" for name in extras for each in extras[name]]}
    monkeypatch.setattr(metadata, "requires", declared.get)
    monkeypatch.setenv("BENCHLIB_ENVIRONMENTS", str(project.folder))
    monkeypatch.setattr(install, "missing_libraries", lambda name: not python_of(name))
    asked = []
    monkeypatch.setattr(environments, "install", lambda _, wanted: asked.append(wanted[-1].partition(">")[0]) or True)
    for cards in ([], [], ["Large"], ["Large"]):
        monkeypatch.setattr(nvml, "installed", cards.copy)
        project.quick("install", "jax", "tensorflow")
    declared["torch"] = ["nvidia-cudnn-cu12==9.10"]
    project.quick("install", "jax")
    assert asked == ["jax", "tensorflow-cpu", "jax[cuda13]", "tensorflow[and-cuda]", "jax[cuda12]"]


def test_a_sensor_that_fails_in_any_way_is_only_absent():
    probe = Cards([SimpleNamespace(sensors={"gpu_joules": lambda: 1 / 0, "gpu_clock_mhz": lambda: 3})])
    assert probe.read() == {"gpu_clock_mhz": 3} and "ZeroDivisionError" in probe.absent["gpu_joules"]


def standings(output):
    lines = output.partition("Verifying")[2].splitlines()[1:-1]
    return {line[8:].partition(":")[0]: line[:8].strip() for line in lines}


@pytest.mark.slow
def test_verification_holds_on_a_quiet_machine(project):
    assert set(standings(project.call("doctor", "--verify")).values()) - {"absent"} == {"held"}


@pytest.mark.slow
def test_verification_fails_with_a_clock_that_does_not_wait(project):
    """The planted device works beside its caller, as a card does. Only the launch is waited for."""
    project.write(
        "planted/sitecustomize.py",
        """
        import builtins, sys, time

        def planting(name, *arguments, real=builtins.__import__, **options):
            module = real(name, *arguments, **options)
            if device := getattr(sys.modules.get("benchlib.devices"), "Device", None):
                device.occupy = lambda _, seconds: time.sleep(seconds / 100)
                builtins.__import__ = real
            return module

        builtins.__import__ = planting
        """,
    )
    path = os.pathsep.join(filter(None, [str(project.folder / "planted"), os.environ.get("PYTHONPATH")]))
    found = standings(project.call("doctor", "--verify", status=1, env=os.environ | {"PYTHONPATH": path}))
    assert found["a kernel of known length"] == found["a step of known length"] == "failed"
    assert found["a planted wrong result"] == "held"
    report = (project.folder / "benchlib-verify.txt").read_text()
    assert "failed  a kernel of known length: 100 ms were timed as" in report and sys.version.split()[0] in report


@pytest.mark.parametrize(
    ("words", "complaint"), [(["--target", "cuda"], "add --verify"), (["--verify", "--target", "tpu"], "is no device")]
)
def test_a_mistake_in_verifying_is_named(project, words, complaint):
    assert complaint in project.quick("doctor", *words, status=2)
