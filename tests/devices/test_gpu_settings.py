"""Steps, training and inference with the settings of a card, and `doctor --verify` on it: `pytest -m gpu`."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
from project import CHECKOUT, Project

from benchlib import devices
from benchlib.components import extras
from benchlib.run import trial
from benchlib.store.paths import Store

pytestmark = pytest.mark.gpu

STEP = "kind: step\nmin_seconds: 0.05\n"
DIGITS = "dataset: {name: digits, limit: 128}\nimage_size: 8\n"
INFERENCE = f"kind: inference\n{DIGITS}min_seconds: 0.05\n"
FAULTY = "input_shape: [16]\nclasses: 1000\nmodel: {name: planted.py:FaultyInHalf, fault: %s}\n"
NOISY = FAULTY.replace("FaultyInHalf", "Noisy")
GRAPHS = "compile_mode: reduce-overhead\n"
LAST = "memory_format: channels_last\n"
SMALL = "model: {name: paradnn-fc, layers: 1, nodes: 64, inputs: 64, outputs: 16}\n"
# The test holds the card for all of its trials, which check no times and so may share it.
UNQUEUED = f"""
import runpy
from benchlib.run import trial
trial._bound = lambda *_: True
runpy.run_path({str(CHECKOUT / "tests/support/jobs.py")!r}, run_name="__main__")
"""


def is_checked(record, *checks):
    settled = [each for each in record["caveats"] if "graphs" in each or "`" in each]
    return record["status"] == "ok" and set(checks) <= set(record["checks"]) and not settled


def is_a_checked_step(record, *more):
    return is_checked(record, "output", "first update", *more) and record["series"]["reference_device"] == "cuda:0"


def is_refused(reason):
    return lambda record: record["status"] == "invalid" and reason in record["reason"]


# Each is one run, with what must hold for each of its records.
CASES = {
    "step as graphs": (
        f"{STEP}{SMALL}framework: pytorch-compiled\nprecision: float16\n{GRAPHS}",
        lambda record: is_a_checked_step(record, "CUDA graphs", "weights") and record["metrics"]["activation_bytes"],
    ),
    "inference as graphs": (
        f"{INFERENCE}model: planted.py:LayoutBlind\nruntime: compiled\nprecision: float16\n{GRAPHS}{LAST}",
        lambda record: is_checked(record, "CUDA graphs", "reference", "new inputs"),
    ),
    "resnet": (
        f"{STEP}model: resnet-50\nimage_size: 64\nbatch_size: 8\nprecision: bfloat16\ncudnn_benchmark: false\n{LAST}",
        is_a_checked_step,
    ),
    "convolutions": (
        f"{STEP}model: alexnet-r\nbatch_size: 64\nmatrix: {{tf32: [false, true]}}",
        lambda record: is_a_checked_step(record) and record["metrics"]["macs"] == 10_732_160,
    ),
    "recurrent": (f"{STEP}model: paradnn-rnn\nmatrix: {{precision: [float16, bfloat16]}}", is_a_checked_step),
    "attention": (f"{STEP}model: transformer\nbatch_size: 4\nprecision: bfloat16", is_a_checked_step),
    "speech": (f"{STEP}model: speech\nbatch_size: 2", is_a_checked_step),
    "wrong output": (f"{STEP}{FAULTY % 'scaled output'}precision: bfloat16", is_refused("outputs differ")),
    "wrong gradient": (f"{STEP}{FAULTY % 'frozen layer'}precision: float16", is_refused("update of model.first")),
    "dropout": (
        f"{STEP}{NOISY % 'none'}optimizer: adam\nmatrix: {{precision: [float32, bfloat16]}}",
        lambda record: is_checked(record, "output", "first gradient") and list(record["unchecked"]) == ["dropout"],
    ),
    "dropout as graphs": (f"{STEP}{NOISY % 'none'}framework: pytorch-compiled\n{GRAPHS}", is_a_checked_step),
    "wrong in spite of dropout": (
        f"{STEP}{NOISY % 'scaled gradient'}optimizer: adam\nprecision: float16",
        is_refused("first update of"),
    ),
    "large reference": (
        f"{STEP}model: planted.py:LargeInFloat32\ninput_shape: [4]\nprecision: bfloat16",
        lambda record: is_checked(record, "first update") and record["series"]["reference_device"] == "cpu",
    ),
    "training": (
        f"kind: train\n{DIGITS}model: planted.py:LayoutWitness\nquality: 1\nepochs: 1\nprecision: bfloat16\n{LAST}",
        lambda record: is_checked(record, "weights"),
    ),
}
if find_spec("jax") or extras.python_of("jax"):
    JAX = f"{STEP}model: alexnet-r\nbatch_size: 64\nframework: jax\ncudnn_benchmark: false\n"
    CASES["jax in bfloat16"] = (f"{JAX}precision: bfloat16", is_a_checked_step)
    CASES["jax with tf32"] = (f"{JAX}tf32: true", is_a_checked_step)
if all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
    CASES["onnx"] = (
        f"{INFERENCE}model: planted.py:LayoutBlind\nruntime: onnx",
        lambda record: is_checked(record, "reference") or "install onnxruntime-gpu" in record["reason"],
    )


def complaints(folder, name):
    (spec, holds), project = CASES[name], Project(folder / name.replace(" ", "-"))
    shutil.copy(CHECKOUT / "tests/support/planted_compute.py", project.folder / "planted.py")
    variables = "env: {TORCHINDUCTOR_COMPILE_THREADS: 1}"
    project.write("spec.yaml", f"{spec}\ntarget: cuda\nrepeats: 1\nthreads: 1\ntimeout: 160\n{variables}\n")
    ran = subprocess.run([sys.executable, "-c", UNQUEUED], cwd=project.folder, capture_output=True, text=True)
    if ran.returncode or not project.records():
        return [f"== {name}\n{ran.stdout[-1000:]}{ran.stderr[-2000:]}"]
    found = []
    for file, record in project.records().items():
        if not holds(record):
            shown = {key: record[key] for key in ("status", "reason", "checks", "unchecked", "caveats")}
            log = (project.folder / "results/trials" / file).with_suffix(".log")
            found.append(f"== {name}\n{json.dumps(shown)}\n{log.read_text()[-1500:] if log.exists() else ''}")
    return found


def test_steps_training_and_inference_are_checked_on_a_card(project):
    store = Store(project.folder)
    store.scratch.mkdir(parents=True)
    with trial.held(devices.of("cuda").find({})[:1], store), ThreadPoolExecutor(len(CASES)) as pool:
        found = [each for own in pool.map(lambda name: complaints(project.folder, name), CASES) for each in own]
    if found:
        pytest.fail("\n".join(found), pytrace=False)


def test_verification_holds_on_a_card(project):
    process = project.start("doctor", "--verify", "--target", "cuda")
    output, file = process.communicate(timeout=300)[0], project.folder / "benchlib-verify.txt"
    if process.returncode or output.count("\nheld ") != 6:
        report = file.read_text().splitlines() if file.exists() else []
        pytest.fail("\n".join([output, *(line for line in report if not line.startswith("  trial_"))]), pytrace=False)
