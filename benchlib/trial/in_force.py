"""The settings that were in force during the timed work. The user's code can change them after we have set them."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome
from benchlib.trial.ranks import Group

_SETTERS = ("set_num_threads", "sched_setaffinity", "_set_cu", "_set_float32", "_set_fp32", "_set_deterministic")
_TORCH_DEFAULTS = {"gradient mode": "on", "deterministic algorithms": "off", "float32 matmul precision": "highest"}
_MATMUL_PRECISIONS = {"tf32": "high", "bf16": "medium"}
_TF32 = {(True, True): "on", (True, False): "on for products", (False, True): "on for convolutions"}


class InForce:
    """Made once benchlib's settings are applied, and before any of the user's code is imported.

    It only reads, between the stretches of timed work.
    """

    def __init__(self, settings: Settings, in_inference_mode: bool = False) -> None:
        """With `in_inference_mode` each timed call turns gradients off, whatever their mode is around it."""
        self._fixed = {"gradient mode": "off"} if in_inference_mode else {}
        self._on_gpu = settings["target"] != "cpu"
        self._set = read_in_force(self._on_gpu) | self._fixed
        self._changed: dict[str, int | str] = {}
        self._threads = int(os.environ["OMP_NUM_THREADS"].partition(",")[0])

    def look(self, ignoring: str = "") -> None:
        now = read_in_force(self._on_gpu) | self._fixed
        if "threads" in now and "threads" not in self._set:  # torch came with the user's code
            # Left alone, it takes no more threads than there are physical cores.
            threads = now["threads"] if now["threads"] == min(self._threads, _physical_cores()) else self._threads
            usual = {name: _TORCH_DEFAULTS.get(name, value) for name, value in now.items()}
            self._set = usual | {"threads": threads} | self._set
        self._changed |= {name: value for name, value in now.items() if value != self._set[name] and name != ignoring}

    def look_inside(self, call: Callable[[], object]) -> None:
        """Make one more call, untimed, to see what it sets and puts back before it returns."""

        def after_setter(_: object, event: str, function: Any) -> None:
            if event == "c_return" and getattr(function, "__name__", "").startswith(_SETTERS):
                self.look(ignoring="gradient mode")  # optimizers and frozen layers switch it, as part of their work

        dynamo, before = sys.modules.get("torch._dynamo"), sys.getprofile()
        sys.setprofile(dynamo.disable(after_setter) if dynamo else after_setter)  # or torch.compile would compile it
        try:
            call()
        finally:
            sys.setprofile(before)

    def report(self, outcome: Outcome, group: Group) -> None:
        """On all ranks together, after the timed work."""
        self.look()
        changed = {name: value for each in group.gather(self._changed) for name, value in each.items()}
        # The cores follow from `threads` and `ranks`, so rivals may differ in them without a note.
        outcome.observed |= {name: value for name, value in self._set.items() if name != "cores"} | changed
        outcome.caveats += [
            f"ran with {name} {changed[name]} instead of {self._set[name]}, since its own code changed that"
            for name in sorted(changed)
        ]


def read_in_force(on_gpu: bool) -> dict[str, int | str]:
    values: dict[str, int | str] = {"cores": len(os.sched_getaffinity(0))}
    if not (torch := sys.modules.get("torch")):
        return values
    values["threads"] = torch.get_num_threads()
    values["gradient mode"] = _on_or_off(torch.is_grad_enabled())
    values["deterministic algorithms"] = _on_or_off(
        torch.are_deterministic_algorithms_enabled() or (on_gpu and torch.backends.cudnn.deterministic)
    )
    if on_gpu:
        values["tf32"] = _TF32.get(_tf32(torch.backends), "off")
        values["cudnn_benchmark"] = _on_or_off(torch.backends.cudnn.benchmark)
        values["cuDNN"] = _on_or_off(torch.backends.cudnn.enabled)
    else:
        values["float32 matmul precision"] = _matmul_precision(torch)
    return values


def _physical_cores() -> int:
    files = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/topology/thread_siblings")
    return len({each.read_text() for each in files}) or os.cpu_count() or 1


def _on_or_off(flag: bool) -> str:
    return "on" if flag else "off"


def _tf32(backends: Any) -> tuple[bool, bool]:
    """Of products and of convolutions. Since torch 2.9 the older flags raise once the newer ones have been set."""
    if not hasattr(backends, "fp32_precision"):
        return backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32
    return backends.cuda.matmul.fp32_precision == "tf32", backends.cudnn.conv.fp32_precision == "tf32"


def _matmul_precision(torch: Any) -> str:
    if not hasattr(torch.backends, "fp32_precision"):
        return str(torch.get_float32_matmul_precision())
    return _MATMUL_PRECISIONS.get(torch.backends.mkldnn.matmul.fp32_precision, "highest")
