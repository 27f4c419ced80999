from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchlib.ml.runtimes import Serving
from benchlib.ml.runtimes.onnx import Onnx

_CALIBRATION_ITEMS = 128


class OnnxInt8(Onnx):
    summary = "ONNX Runtime's quantisation: static for images, and dynamic for sequences, as its makers advise."
    tolerance = 0.5
    only_float32_on_cpu = True

    def export(self, model: Any, serving: Serving) -> Path:
        from onnxruntime import quantization

        file = super().export(model, serving)
        target = file.with_name("int8.onnx")
        # On a processor without VNNI, sums of full-range products saturate.
        narrow = {"per_channel": True, "reduce_range": True}
        if serving.are_sequences:
            quantization.quantize_dynamic(file, target, op_types_to_quantize=["MatMul", "Gemm"], **narrow)
            return target
        serving.outcome.observed["calibration items"] = count = min(serving.items, _CALIBRATION_ITEMS)
        feeds = ({"inputs": serving.inputs([index]).numpy()} for index in range(count))
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        quantization.quantize_static(file, target, reader, activation_type=quantization.QuantType.QUInt8, **narrow)
        return target


COMPONENT = OnnxInt8()
