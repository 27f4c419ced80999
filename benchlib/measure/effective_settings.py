"""The settings that were in force during the timed work. The user's code can change them after we have set them."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchlib import devices
from benchlib.core.contracts import DYNAMO
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome
from benchlib.measure.cores import thread_count
from benchlib.measure.ranks import Group

_SETTERS = ("set_num_threads", "sched_setaffinity", "_set_cu", "_set_float32", "_set_fp32", "_set_deterministic")
_TORCH_DEFAULTS = {"gradient mode": "on", "deterministic algorithms": "off", "float32 matmul precision": "highest"}


class EffectiveSettings:
    """It sets the device's arithmetic, and from then on only reads. Make it before the user's code is imported."""

    def __init__(self, settings: Settings, in_inference_mode: bool = False, is_torch: bool = True) -> None:
        """With `in_inference_mode` each timed call turns gradients off, whatever their mode is around it."""
        self._fixed = {"gradient mode": "off"} if in_inference_mode else {}
        self._device = devices.of(settings["target"])
        if is_torch:  # another framework's trial must not load torch
            self._device.set_arithmetic(settings)
        self._set = read_in_force(self._device) | self._fixed
        self._changed: dict[str, int | str] = {}
        self._threads = thread_count()

    def look(self, ignoring: str = "") -> None:
        now = read_in_force(self._device) | self._fixed
        if "threads" in now and "threads" not in self._set:  # torch came with the user's code
            # Left alone, it takes no more threads than there are physical cores.
            threads = now["threads"] if now["threads"] == min(self._threads, _physical_cores()) else self._threads
            usual = {name: _TORCH_DEFAULTS.get(name, value) for name, value in now.items()}
            self._set = usual | {"threads": threads} | self._set
        self._changed |= {name: value for name, value in now.items() if value != self._set[name] and name != ignoring}

    def look_inside(self, call: Callable[[], object]) -> None:
        """Make one more call, untimed, to see what it sets and puts back before it returns."""

        def hook(_: object, event: str, function: Any) -> None:
            if event == "c_return" and getattr(function, "__name__", "").startswith(_SETTERS):
                self.look(ignoring="gradient mode")  # optimizers and frozen layers switch it, as part of their work

        # Once torch's compiler is loaded, it would compile the hook.
        before, compiles = sys.getprofile(), DYNAMO in sys.modules
        sys.setprofile(sys.modules["torch"].compiler.disable(hook) if compiles else hook)
        try:
            call()
        finally:
            sys.setprofile(before)

    def report(self, outcome: Outcome, group: Group) -> None:
        """On all ranks together, after the timed work."""
        self.look()
        changed = {name: value for changes in group.gather(self._changed) for name, value in changes.items()}
        # The cores follow from `threads` and `ranks`, so rivals may differ in them without a note.
        outcome.observed |= {name: value for name, value in self._set.items() if name != "cores"} | changed
        outcome.caveats += [
            f"ran with {name} {changed[name]} instead of {self._set[name]}, since its own code changed that"
            for name in sorted(changed)
        ]


def read_in_force(device: devices.Device) -> dict[str, int | str]:
    values: dict[str, int | str] = {"cores": len(os.sched_getaffinity(0))}
    if not (torch := sys.modules.get("torch")):
        return values
    values["threads"] = torch.get_num_threads()
    values["gradient mode"] = "on" if torch.is_grad_enabled() else "off"
    values["deterministic algorithms"] = "on" if torch.are_deterministic_algorithms_enabled() else "off"
    return values | device.arithmetic(torch)


def _physical_cores() -> int:
    files = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/topology/thread_siblings")
    return len({file.read_text() for file in files}) or os.cpu_count() or 1
