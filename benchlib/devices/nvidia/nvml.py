"""NVIDIA's cards through NVML. A call that a card refuses leaves its signal empty, with NVML's reason."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import pynvml

from benchlib.core.contracts import Failure
from benchlib.devices.cpu.usage import descendants
from benchlib.devices.nvidia import driver
from benchlib.devices.probe import Card, NoReading

# Bits of the clocks' event reasons. The others, such as an idle card or clocks set by hand, are no throttling.
_POWER_CAP = 0x04
_HEAT_OR_BRAKE = 0x08 | 0x20 | 0x40 | 0x80
_LONGEST_WAIT_SECONDS = 120
# Older drivers and bindings know these calls only by their second names, which CUDA 14 drops.
_TEMPERATURE, _REASONS = "TemperatureV Temperature", "CurrentClocksEventReasons CurrentClocksThrottleReasons"
_WARNINGS = {
    "gpu_other_processes": "another process was using the GPU; "
    "end it (nvidia-smi names it), or choose another card with `target`",
    "gpu_throttled": "the GPU slowed itself for heat or its power supply; "
    "improve the cooling, or lock a lower clock: nvidia-smi -lgc",
    "gpu_power_capped": "the GPU ran at its power limit, so its clock varied; "
    "for steadier times lock a lower one: nvidia-smi -lgc",
}
_start = cache(pynvml.nvmlInit)


def installed() -> list[str]:
    names = []
    with suppress(pynvml.NVMLError):  # no driver, so no card
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # the count includes cards that are another job's
                names.append(pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(index)))
        pynvml.nvmlShutdown()
    return names


@cache
def visible(*added: tuple[str, str | None]) -> list[list[str]]:
    """With these variables added, or removed by None."""
    command = [sys.executable, "-I", driver.__file__]
    variables = {name: value for name, value in {**os.environ, **dict(added)}.items() if value is not None}
    try:
        asked = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=_LONGEST_WAIT_SECONDS)
    except subprocess.TimeoutExpired:
        raise Failure("the CUDA driver does not answer; check nvidia-smi") from None
    if asked.returncode:
        raise Failure(f"the CUDA driver fails ({asked.stderr.strip().rpartition(chr(10))[2]}); check nvidia-smi")
    return list(json.loads(asked.stdout))


class NvmlCard(Card):
    warnings = _WARNINGS

    def __init__(self, uuid: str, name: str) -> None:
        """The UUID lacks NVML's prefix. Under MIG it is the instance's."""
        self.uuid, self.name, self.identifier = uuid, name, f"GPU-{uuid}"
        self._own: Any = None
        self._whole: Any = None
        self._fault: str | None = None
        try:
            _start()
            self._find()
        except pynvml.NVMLError as error:
            self._fault = f"NVML cannot open {name}: {error}"
        self.sensors = {
            "gpu_joules": lambda: self._ask_whole_card("TotalEnergyConsumption") / 1000,
            "gpu_utilisation": lambda: self._ask_whole_card("UtilizationRates").gpu / 100,
            # The first version of this call counts what the driver reserves as used.
            "gpu_memory_bytes": lambda: self._ask("MemoryInfo", self._own, pynvml.nvmlMemory_v2).used,
            "gpu_clock_mhz": lambda: self._ask("ClockInfo", self._whole, pynvml.NVML_CLOCK_SM),
            "gpu_memory_clock_mhz": lambda: self._ask("ClockInfo", self._whole, pynvml.NVML_CLOCK_MEM),
            "gpu_temperature_c": lambda: self._ask(_TEMPERATURE, self._whole, pynvml.NVML_TEMPERATURE_GPU),
            "gpu_throttled": lambda: self._is_slowed_by(_HEAT_OR_BRAKE),
            "gpu_power_capped": lambda: self._is_slowed_by(_POWER_CAP),
            "gpu_other_processes": self._others,
        }

    def _find(self) -> None:
        with suppress(pynvml.NVMLError):
            self._own = self._whole = pynvml.nvmlDeviceGetHandleByUUID(self.identifier)
            return
        self._own = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{self.uuid}")
        self.identifier = f"MIG-{self.uuid}"
        self._whole = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._own)

    def _ask(self, functions: str, handle: Any, *arguments: int) -> Any:
        """The answer of the first of these functions that gives one."""
        if self._fault:
            raise NoReading(self._fault)
        faults = []
        for function in filter(None, (getattr(pynvml, f"nvmlDeviceGet{name}", None) for name in functions.split())):
            try:
                return function(handle, *arguments)
            except pynvml.NVMLError as error:
                faults.append(f"NVML says of {self.name}: {error}")
        raise NoReading(faults[0] if faults else f"this nvidia-ml-py has no nvmlDeviceGet{functions.split()[0]}")

    def _ask_whole_card(self, function: str) -> Any:
        if self.identifier.startswith("MIG"):
            raise NoReading("the card's MIG instances share one counter")
        return self._ask(function, self._whole)

    def _is_slowed_by(self, reasons: int) -> bool:
        return bool(self._ask(_REASONS, self._whole) & reasons)

    def processes(self) -> set[int]:
        return {process.pid for process in self._ask("ComputeRunningProcesses", self._own)}

    def _others(self) -> int:
        """How many processes on it are none of ours."""
        ours = descendants(os.getpid())
        listed = self.processes()
        ours += descendants(os.getpid())
        # In a container NVML gives the host's numbers, so ours are not recognised: then only a surplus shows.
        return len(listed - set(ours)) if listed & set(ours) else max(len(listed) - len(set(ours)), 0)
