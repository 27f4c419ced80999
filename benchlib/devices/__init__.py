"""What a trial runs on. Each folder here holds one device, as its `DEVICE`.

A trial imports every folder's `__init__.py`, and its interpreter may lack psutil or a maker's library. Only `find` and
`installed`, which the runner calls, may import those.
"""

import importlib
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from benchlib.core.clock import time
from benchlib.core.settings import Settings
from benchlib.devices.probe import Card

MODULES = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__) if module.ispkg]


class Device:
    # Its name in torch, and a pattern for the targets that mean it. A group in the pattern holds a card's number.
    name: str
    spellings: str
    # The backend of torch.distributed that carries its tensors.
    collectives = "gloo"
    # The environment variables that choose its cards, that change its speed, and that name a folder for its caches.
    visible_variable = ""
    speed_variables: Sequence[str] = ()
    cache_variables: Sequence[str] = ()
    # Its compilers, and the variables that steer them. A change to either repeats a build.
    compilers: Sequence[str] = ()
    build_variables: Sequence[str] = ()
    # The parts of torch.backends whose `fp32_precision` says how its float32 operators may round.
    rounding_switches: Sequence[str] = ()
    # Patterns for the files that its libraries leave in /dev/shm.
    shared_memory: Sequence[str] = ()
    # Patterns for how the calls of its runtime and driver begin, in torch's profiler.
    driver_calls: Sequence[str] = ()

    def installed(self) -> list[str]:
        """The names of all its cards in this machine."""
        return []

    def find(self, variables: Mapping[str, str]) -> list[Card]:
        """The cards that a process with these added variables would see, in order. A broken driver is a Failure."""
        return []

    def showing_only(self, card: Card) -> dict[str, str]:
        """The variables with which a program sees no other card."""
        return {self.visible_variable: card.identifier} if self.visible_variable else {}

    def load(self) -> None:
        """Import what gives torch its module for this device, if torch does not bring that itself."""

    def is_in_use(self) -> bool:
        """Whether it is an accelerator that torch has opened in this process."""
        return False

    def synchronise(self) -> None:
        """Wait for the work that this process has given it, if any."""

    def occupy(self, seconds: float) -> None:
        """Give it work of a known length, against which a clock can be checked."""
        time.sleep(seconds)

    def replayed_graphs(self, call: Callable[[], object]) -> int:
        """Make the call, and count the recorded graphs of kernels that it launches."""
        return 0

    def builds(self) -> list[str]:
        """The suffixes of the extras that bring a library's build for its cards in this machine, the best first."""
        return []

    def set_arithmetic(self, settings: Settings) -> None:
        """Tell torch how it may round and tune."""

    def arithmetic(self, torch: Any) -> dict[str, str]:
        """What torch has been told by now, which the user's code may have changed."""
        return {}


@cache
def known() -> dict[str, Device]:
    return {device.name: device for device in (importlib.import_module(module).DEVICE for module in MODULES)}


def of(device: str) -> Device:
    return known()[device.partition(":")[0]]


def spelled(target: str) -> str | None:
    """A target as torch writes it, or None if it means no device."""
    for name, device in known().items():
        if found := re.fullmatch(device.spellings, target.lower()):
            return f"{name}:{int(found[found.lastindex])}" if found.lastindex else name
    return None
