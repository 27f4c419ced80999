"""The ways to run a model. Each gives a function from inputs on the host to outputs on the host."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchlib.core.contracts import Unsupported
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome
from benchlib.data.learning.problem import Problem
from benchlib.trial.clock import synchronised_clock

Answer = Callable[[Tensor], Any]
_CALIBRATION_ITEMS = 128


def eager(model: Any, device: str, dtype: torch.dtype = torch.float32) -> Answer:
    def answer(inputs: Tensor) -> Any:
        with torch.inference_mode():
            outputs = model(inputs.to(device, dtype if inputs.is_floating_point() else None))
            if isinstance(outputs, Tensor):
                return outputs.cpu()  # which also waits for the device
            synchronised_clock()
            return outputs

    return answer


def emulated(seconds_for: Callable[[int], float]) -> Answer:
    return lambda inputs: time.sleep(seconds_for(len(inputs)))


def converted(model: Any, problem: Problem, settings: Settings, device: str, outcome: Outcome) -> Answer:
    """This may change the model."""
    runtime, dtype = settings["runtime"], getattr(torch, settings["precision"])
    if not isinstance(model, torch.nn.Module):
        raise Unsupported(f"{settings['model']} is no torch module, so it runs only eagerly and as it is")
    if runtime.startswith("onnx"):
        return _onnx(model, problem, runtime == "onnx-int8", outcome)
    if runtime == "int8":
        return eager(_with_int8_linears(model, outcome), device)
    model = model.to(dtype)
    dynamic = problem.purpose.questions or settings["scenario"] != "sequential"
    return eager(torch.compile(model, dynamic=dynamic) if runtime == "compiled" else model, device, dtype)


def _with_int8_linears(model: torch.nn.Module, outcome: Outcome) -> Any:
    if not any(type(each) is torch.nn.Linear for each in model.modules()):
        raise Unsupported("`runtime: int8` quantises linear layers, and this model has none; use onnx-int8")
    if any(isinstance(each, torch.nn.modules.conv._ConvNd) for each in model.modules()):
        outcome.caveats.append("has only its linear layers in int8, not its convolutions")
    tools: Any = torch.ao.quantization
    return tools.quantize_dynamic(model, {torch.nn.Linear: tools.per_channel_dynamic_qconfig})


def _onnx(model: torch.nn.Module, problem: Problem, in_int8: bool, outcome: Outcome) -> Answer:
    import onnxruntime

    file = Path(tempfile.mkdtemp(), "model.onnx")
    # The exporter would take a dimension of 1 for a constant.
    example, free = problem.inputs([0, 0]), (0, 2) if problem.purpose.questions else (0,)
    shapes = [dict.fromkeys(free, torch.export.Dim.DYNAMIC)]
    try:
        torch.onnx.export(model, (example,), file, input_names=["inputs"], dynamic_shapes=shapes, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise Unsupported(f"torch cannot export this model to ONNX: {cause}") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    file = _quantised(file, problem, outcome) if in_int8 else file
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda inputs: torch.from_numpy(session.run(None, {"inputs": inputs.numpy()})[0])


def _quantised(file: Path, problem: Problem, outcome: Outcome) -> Path:
    """As ONNX Runtime advises: activations' ranges are found on the fly for Transformers, and beforehand for images."""
    from onnxruntime import quantization

    target = file.with_name("int8.onnx")
    # Without VNNI, sums of full-range products saturate.
    narrow = {"per_channel": True, "reduce_range": True}
    if problem.purpose.questions:
        quantization.quantize_dynamic(file, target, op_types_to_quantize=["MatMul", "Gemm"], **narrow)
        return target
    items = range(min(len(problem), _CALIBRATION_ITEMS))
    reader = _Calibration(problem.inputs([index]) for index in items)
    quantization.quantize_static(file, target, reader, activation_type=quantization.QuantType.QUInt8, **narrow)
    outcome.observed["calibration items"] = len(items)
    return target


class _Calibration:
    def __init__(self, batches: Iterable[Tensor]) -> None:
        self._feeds = ({"inputs": batch.numpy()} for batch in batches)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)
