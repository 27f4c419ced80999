"""NVIDIA's cards."""

import sys
from collections.abc import Mapping
from typing import Any

from benchlib.core.settings import Settings
from benchlib.devices import Device
from benchlib.devices.probe import Card

_TF32 = {(True, True): "on", (True, False): "on for products", (False, True): "on for convolutions"}


class Nvidia(Device):
    name, collectives = "cuda", "nccl"
    spellings = r"(?:cuda|gpu)(?:[: ]? ?(\d{1,4}))?|(\d{1,4})"
    visible_variable = "CUDA_VISIBLE_DEVICES"
    speed_variables = ("CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING", "NVIDIA_TF32_OVERRIDE")
    cache_variables = ("CUDA_CACHE_PATH",)
    shared_memory = ("nccl-.+", r"cuda\.shm\..+")

    def installed(self) -> list[str]:
        from benchlib.devices.nvidia import nvml

        return nvml.installed()

    def find(self, variables: Mapping[str, str]) -> list[Card]:
        from benchlib.devices.nvidia import nvml

        return [nvml.NvmlCard(uuid, name) for uuid, name in nvml.visible(*variables.items())]

    def synchronise(self) -> None:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()

    def set_arithmetic(self, settings: Settings) -> None:
        """Left alone, torch rounds the inputs of float32 convolutions to TF32, and those of other products not."""
        import torch

        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = settings["tf32"]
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


DEVICE = Nvidia()
