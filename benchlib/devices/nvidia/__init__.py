"""NVIDIA's cards."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from benchlib.core.clock import time
from benchlib.core.contracts import Failure
from benchlib.core.settings import Settings
from benchlib.devices import Device
from benchlib.devices.probe import Card

_TF32 = {(True, True): "on", (True, False): "on for products", (False, True): "on for convolutions"}
_GAUGED_CYCLES = 200_000_000


class Nvidia(Device):
    name, collectives = "cuda", "nccl"
    spellings = r"(?:cuda|gpu)(?:[: ]? ?(\d{1,4}))?|(\d{1,4})"
    visible_variable = "CUDA_VISIBLE_DEVICES"
    speed_variables = ("CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING", "NVIDIA_TF32_OVERRIDE")
    cache_variables = ("CUDA_CACHE_PATH",)
    compilers, build_variables = ("nvcc",), ("CUDA_HOME", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
    rounding_switches = ("cuda.matmul", "cudnn.conv", "cudnn.rnn")
    shared_memory = ("nccl-.+", r"cuda\.shm\..+")
    driver_calls = ("cu(da)?[A-Z]",)

    def installed(self) -> list[str]:
        from benchlib.devices.nvidia import nvml

        return nvml.installed()

    def find(self, variables: Mapping[str, str]) -> list[Card]:
        from benchlib.devices.nvidia import nvml

        return [nvml.NvmlCard(uuid, name) for uuid, name in nvml.visible(*variables.items())]

    def showing_only(self, card: Card) -> dict[str, str]:
        """vLLM up to 0.20 crashes on a UUID. It hands a number to NVML too, which counts in the order of the bus."""
        from benchlib.devices.nvidia import nvml

        order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        with suppress(Failure, ValueError):  # another card may be broken, and a MIG instance has no number
            on_the_bus = [f"GPU-{uuid}" for uuid, _ in nvml.visible(*order.items(), (self.visible_variable, None))]
            return order | {self.visible_variable: str(on_the_bus.index(card.identifier))}
        return super().showing_only(card)

    def is_in_use(self) -> bool:
        return bool((torch := sys.modules.get("torch")) and torch.cuda.is_initialized())

    def synchronise(self) -> None:
        if self.is_in_use():
            sys.modules["torch"].cuda.synchronize()

    def occupy(self, seconds: float) -> None:
        _spin(round(seconds * _cycles_a_second()))

    def replayed_graphs(self, call: Callable[[], object]) -> int:
        from unittest import mock

        import torch

        graph = torch.cuda.CUDAGraph
        with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
            call()
        return replay.call_count

    def builds(self) -> list[str]:
        """The CUDA of torch's build, which the driver is known to run."""
        from importlib import metadata

        is_older = any("-cu12" in requirement for requirement in metadata.requires("torch") or [])
        return ["cuda12" if is_older else "cuda13", "cuda"] if self.installed() else []

    def set_arithmetic(self, settings: Settings) -> None:
        """Left alone, torch rounds the inputs of float32 convolutions to TF32, and those of other products not."""
        import torch

        torch.backends.cuda.matmul.allow_tf32 = bool(settings["tf32"])
        torch.backends.cudnn.allow_tf32 = settings["tf32"] is not False  # None stands for torch's default
        torch.backends.cudnn.benchmark = settings["cudnn_benchmark"]

    def arithmetic(self, torch: Any) -> dict[str, str]:
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        # Reading `allow_tf32` raises once the user's code has set `fp32_precision`.
        tf32 = matmul.fp32_precision == "tf32", cudnn.conv.fp32_precision == "tf32"
        return ({"deterministic algorithms": "on"} if cudnn.deterministic else {}) | {
            "tf32": _TF32.get(tf32, "off"),
            "cudnn_benchmark": "on" if cudnn.benchmark else "off",
            "cuDNN": "on" if cudnn.enabled else "off",
        }


def _spin(cycles: int) -> None:
    import torch

    torch.cuda._sleep(cycles)  # type: ignore[no-untyped-call]


@cache
def _cycles_a_second() -> float:
    """By the host's clock. It waits by fetching a value, and so relies on nothing that it is to check."""
    import torch

    flag, rates = torch.zeros(1, device="cuda"), []
    for _ in range(3):  # an idle card's clock has yet to rise
        flag.item()
        started = time.perf_counter()
        _spin(_GAUGED_CYCLES)
        flag.item()
        rates.append(_GAUGED_CYCLES / (time.perf_counter() - started))
    return max(rates)


DEVICE = Nvidia()
