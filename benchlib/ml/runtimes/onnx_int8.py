from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchlib.ml.runtimes import Serving
from benchlib.ml.runtimes.onnx import Onnx, feed_of

_CALIBRATION_ITEMS = 128


class OnnxInt8(Onnx):
    summary = "ONNX Runtime's quantisation: static for images, and dynamic for tokens, as its makers advise."
    tolerance = 0.5
    only_float32_on_cpu = True

    def export(self, model: Any, serving: Serving) -> Path:
        # A static range cannot hold an attention mask's large negative numbers together with the scores.
        is_dynamic = any(part.dtype.kind != "f" for part in feed_of(serving.example()).values())
        count = min(serving.items, _CALIBRATION_ITEMS)
        if not is_dynamic:
            serving.outcome.observed["calibration items"] = count
        if (target := serving.folder / "int8.onnx").exists():
            return target
        from onnxruntime import quantization

        file = super().export(model, serving)
        # On a processor without VNNI, sums of full-range products saturate.
        narrow = {"per_channel": True, "reduce_range": True}
        if is_dynamic:
            quantization.quantize_dynamic(file, target, op_types_to_quantize=["MatMul", "Gemm"], **narrow)
            return target
        feeds = (feed_of(serving.inputs([index])) for index in range(count))
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        quantization.quantize_static(file, target, reader, activation_type=quantization.QuantType.QUInt8, **narrow)
        return target


COMPONENT = OnnxInt8()
