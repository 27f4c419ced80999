"""A device is one folder."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from project import CHECKOUT

from benchlib import devices
from benchlib.plan import identity
from benchlib.plan.dependencies import own_files
from benchlib.plan.identity import place
from benchlib.store.files import Hashes

# An adapter may use its library's own word, such as the name of a package.
ADAPTERS = ("devices/nvidia/", "ml/frameworks/", "ml/loaders/", "ml/runtimes/")
# Help and remedies show users a target to write. Nothing depends on these.
EXAMPLES = re.compile(r"The device: cpu, cuda, cuda:N|set `target: cuda`|such as cpu or cuda:1")

ABACUS = """
from types import SimpleNamespace

from benchlib.devices import Device


class Abacus(Device):
    name, spellings, visible_variable = "abacus", r"abacus(?:[: ](\\d+))?", "ABACI"
    cache_variables = ("ABACUS_CACHE",)
    waits = 0

    def installed(self):
        return ["Oak", "Elm"]

    def find(self, variables):
        sensors = {"gpu_clock_mhz": lambda: 3, "gpu_other_processes": lambda: 1}
        shared = {"sensors": sensors, "warnings": {"gpu_other_processes": "another hand moves the beads"}}
        return [SimpleNamespace(name=name, uuid=f"{__file__}/{name}"[-60:], identifier=name.upper(), **shared)
                for name in self.installed()]

    def synchronise(self):
        self.waits += 1


DEVICE = Abacus()
"""
USE = """
import json, pathlib
from benchlib import devices
from benchlib.core.tasks import Outcome, Task
from benchlib.devices.machine import machine_class
from benchlib.plan.identity import place
from benchlib.run import trial
from benchlib.run.processes.environment import environment
from benchlib.run.telemetry import add_disturbances
from benchlib.run.telemetry import Recorder
from benchlib.measure.clock import synchronised_clock

settings = {"threads": 1, "python": None, "source": None, "command": ["true"]}
task = Task("command", settings, ".", smoke=True, device=place("Abacus 1", True, None).device)
cards, _ = trial.gpus_of(task)
with trial.held(cards, None), (recorder := Recorder(cards)):
    synchronised_clock()
add_disturbances(recorder, task, outcome := Outcome())
variables = environment(trial.steered(task, cards), pathlib.Path.cwd())
task.device = "abacus:2"
print(json.dumps({
    "installed": {"Elm", "Oak"} <= set(machine_class()["gpus"]),
    "shown": variables["ABACI"],
    "cache": pathlib.Path(variables["ABACUS_CACHE"]).name,
    "waits": devices.of("abacus").waits,
    "clock": recorder.samples[-1].reading["gpu_clock_mhz"],
    "energy": recorder.absent["gpu_joules"],
    "warnings": outcome.warnings,
    "beyond": trial.gpus_of(task)[1].reason,
}))
"""


def test_only_its_folder_and_adapters_name_nvidias_software():
    package = CHECKOUT / "benchlib"
    texts = {str(file.relative_to(package)): EXAMPLES.sub("", file.read_text()) for file in package.rglob("*.py")}
    naming = {name for name, text in texts.items() if re.search("cuda|nvml|nccl|nvidia", text, re.IGNORECASE)}
    assert "devices/nvidia/nvml.py" in naming
    assert {name for name in naming if not name.startswith(ADAPTERS)} == set()


def test_a_new_folder_is_found_held_synchronised_and_read(tmp_path):
    shutil.copytree(CHECKOUT / "benchlib", tmp_path / "benchlib")
    (folder := tmp_path / "benchlib/devices/abacus").mkdir()
    (folder / "__init__.py").write_text(ABACUS)
    assert json.loads(subprocess.check_output([sys.executable, "-c", USE], cwd=tmp_path)) == {
        "installed": True,
        "shown": "ELM",
        "cache": "abacus_cache",
        "waits": 1,
        "clock": 3,
        "energy": "no such sensor",
        "warnings": ["another hand moves the beads"],
        "beyond": "this needs the GPU abacus:2, and ABACUS sees 2",
    }


def test_a_trial_uses_its_devices_with_no_library_installed():
    code = (
        "from benchlib.measure import clock, effective_settings, launch; clock.synchronised_clock();"
        "print(list(effective_settings.read_in_force(effective_settings.devices.of('cuda:1'))))"
    )
    assert subprocess.check_output([sys.executable, "-S", "-E", "-c", code], cwd=CHECKOUT, text=True) == "['cores']\n"


@pytest.mark.parametrize(
    ("target", "device"),
    [("CPU", "cpu"), ("gpu", "cuda"), ("GPU 01", "cuda:1"), ("cuda: 2", "cuda:2"), ("0", "cuda:0"), ("cpu:0", None)],
)
def test_spellings(target, device):
    assert devices.spelled(target) == device


def test_an_unknown_target_is_told_the_known_ones():
    assert re.match("the target a100 is not cpu, .*cuda or cuda:N", place("a100", False, None).unsupported)


def test_a_key_covers_the_devices_code_and_variables(monkeypatch, tmp_path):
    hashes = Hashes(tmp_path / "hashes")
    assert {"benchlib/devices/nvidia/nvml.py", "benchlib/devices/cpu/__init__.py"} <= set(own_files(identity._RUNNER))
    chosen, blocking = {"CUDA_VISIBLE_DEVICES": "1"}, {"CUDA_LAUNCH_BLOCKING": "1"}
    monkeypatch.setattr(identity.os, "environ", chosen | blocking | {"CUDA_HOME": "/opt"})
    assert identity.Identifier(None, hashes, None)._environment == chosen | blocking
    assert identity.Identifier(None, hashes, {})._environment == blocking  # a cluster chooses the cards
