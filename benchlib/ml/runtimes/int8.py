from typing import Any

from benchlib.core.contracts import Unsupported
from benchlib.ml.runtimes import Runtime, Serving


class Int8(Runtime):
    summary = "Dynamic quantisation on torch's own kernels, of linear layers only."
    tolerance = 0.5
    only_float32_on_cpu = True

    def convert(self, model: Any, serving: Serving) -> Any:
        import torch

        from benchlib.ml.runtimes._int8_linear import Int8Product

        if not (layers := [module for module in model.modules() if type(module) is torch.nn.Linear]):
            raise Unsupported("`runtime: int8` quantises linear layers, and this model has none; use onnx-int8")
        if any(isinstance(module, torch.nn.modules.conv._ConvNd) for module in model.modules()):
            serving.outcome.caveats.append("has only its linear layers in int8, not its convolutions")
        if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
            raise Unsupported("this build of torch has no oneDNN; use onnx-int8")
        # A transformer layer's fused path would read the float32 weights, and never call its linear layers.
        torch.backends.mha.set_fastpath_enabled(False)
        for layer in layers:
            layer.forward = Int8Product(layer)  # type: ignore[method-assign, assignment]
        return model


COMPONENT = Int8()
