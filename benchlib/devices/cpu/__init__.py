"""The host: its cores, memory and sensors."""

from typing import Any

from benchlib.devices import Device


class Cpu(Device):
    name = spellings = "cpu"
    rounding_switches = ("mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn")

    def arithmetic(self, torch: Any) -> dict[str, str]:
        precision = {"tf32": "high", "bf16": "medium"}.get(torch.backends.mkldnn.matmul.fp32_precision, "highest")
        return {"float32 matmul precision": precision}


DEVICE = Cpu()
