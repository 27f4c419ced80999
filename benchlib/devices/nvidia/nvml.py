"""NVIDIA's cards through NVML. A call that a card refuses leaves its signal empty, with NVML's reason."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from statistics import fmean
from typing import Any

import pynvml

from benchlib.devices.cpu.usage import descendants
from benchlib.devices.nvidia.driver import Gpu
from benchlib.devices.probe import Probe, Reading

# Bits of the clocks' event reasons. The others, such as an idle card or clocks set by hand, are no throttling.
_POWER_CAP = 0x04
_HEAT_OR_BRAKE = 0x08 | 0x20 | 0x40 | 0x80
_SHARED_BY_INSTANCES = "the card's MIG instances share one counter"
_start = cache(pynvml.nvmlInit)


class NoReading(Exception):
    pass


class Card:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.identifier = gpu, f"GPU-{gpu.uuid}"
        self._own: Any = None
        self._whole: Any = None
        self._fault: str | None = None
        try:
            _start()
            self._find()
        except pynvml.NVMLError as error:
            self._fault = f"NVML cannot open {gpu.name}: {error}"

    def _find(self) -> None:
        with suppress(pynvml.NVMLError):
            self._own = self._whole = pynvml.nvmlDeviceGetHandleByUUID(self.identifier)
            return
        self._own = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{self.gpu.uuid}")
        self.identifier = f"MIG-{self.gpu.uuid}"
        self._whole = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._own)

    def _ask(self, function: str, handle: Any, *arguments: int) -> Any:
        if self._fault:
            raise NoReading(self._fault)
        try:
            return getattr(pynvml, f"nvmlDeviceGet{function}")(handle, *arguments)
        except pynvml.NVMLError as error:
            raise NoReading(f"NVML says of {self.gpu.name}: {error}") from None

    def _ask_whole_card(self, function: str) -> Any:
        if self.identifier.startswith("MIG"):
            raise NoReading(_SHARED_BY_INSTANCES)
        return self._ask(function, self._whole)

    def joules(self) -> float:
        return float(self._ask_whole_card("TotalEnergyConsumption") / 1000)

    def utilisation(self) -> float:
        return float(self._ask_whole_card("UtilizationRates").gpu / 100)

    def memory_bytes(self) -> float:
        # The first version counts what the driver reserves as used.
        return float(self._ask("MemoryInfo", self._own, pynvml.nvmlMemory_v2).used)

    def clock_mhz(self, which: int = pynvml.NVML_CLOCK_SM) -> float:
        return float(self._ask("ClockInfo", self._whole, which))

    def temperature_c(self) -> float:
        return float(self._ask("Temperature", self._whole, pynvml.NVML_TEMPERATURE_GPU))

    def is_slowed_by(self, reasons: int) -> float:
        # Drivers before 535 know this call only by its old name.
        return float(bool(self._ask("CurrentClocksThrottleReasons", self._whole) & reasons))

    def processes(self) -> set[int]:
        return {each.pid for each in self._ask("ComputeRunningProcesses", self._own)}

    def others(self) -> float:
        """How many processes on it are none of ours."""
        ours = descendants(os.getpid())
        listed = self.processes()
        ours += descendants(os.getpid())
        # In a container NVML gives the host's numbers, so ours are not recognised: then only a surplus shows.
        return float(len(listed - set(ours)) if listed & set(ours) else max(len(listed) - len(set(ours)), 0))


# Each with how the cards of one trial add up.
_SIGNALS: dict[str, tuple[Callable[[Card], float], Callable[[list[float]], float]]] = {
    "gpu_joules": (Card.joules, sum),
    "gpu_utilisation": (Card.utilisation, fmean),
    "gpu_memory_bytes": (Card.memory_bytes, max),
    "gpu_clock_mhz": (Card.clock_mhz, min),
    "gpu_memory_clock_mhz": (lambda card: card.clock_mhz(pynvml.NVML_CLOCK_MEM), min),
    "gpu_temperature_c": (Card.temperature_c, max),
    "gpu_throttled": (lambda card: card.is_slowed_by(_HEAT_OR_BRAKE), max),
    "gpu_power_capped": (lambda card: card.is_slowed_by(_POWER_CAP), max),
    "gpu_other_processes": (Card.others, sum),
}


class Cards(Probe):
    def __init__(self, cards: Sequence[Card]) -> None:
        super().__init__()
        self._cards = cards

    def energy(self) -> Reading:
        return self._signals(["gpu_joules"])

    def read(self) -> Reading:
        return self._signals(list(_SIGNALS))

    def _signals(self, names: list[str]) -> Reading:
        reading = {}
        for name in (name for name in names if name not in self.absent):
            of_one, of_all = _SIGNALS[name]
            try:
                reading[name] = of_all([of_one(card) for card in self._cards])
            except NoReading as why:
                self.absent[name] = str(why)
        return reading
