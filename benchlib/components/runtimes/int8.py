from typing import Any

from benchlib.components.runtimes import Runtime, Serving
from benchlib.core.contracts import Unsupported


class Int8(Runtime):
    summary = "torch's dynamic quantisation, of linear layers only."
    tolerance = 0.5
    only_float32_on_cpu = True

    def convert(self, model: Any, serving: Serving) -> Any:
        import torch

        if not any(type(each) is torch.nn.Linear for each in model.modules()):
            raise Unsupported("`runtime: int8` quantises linear layers, and this model has none; use onnx-int8")
        if any(isinstance(each, torch.nn.modules.conv._ConvNd) for each in model.modules()):
            serving.outcome.caveats.append("has only its linear layers in int8, not its convolutions")
        tools: Any = torch.ao.quantization
        # torch replaces only a module's children, so a model that is one linear layer would stay in float32.
        return tools.quantize_dynamic(torch.nn.Sequential(model), {torch.nn.Linear: tools.per_channel_dynamic_qconfig})


COMPONENT = Int8()
