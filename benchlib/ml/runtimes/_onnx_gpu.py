"""A session on ONNX Runtime's CUDA provider, which hands work to the CPU without failing."""

import json
import math
from pathlib import Path
from typing import Any

import onnxruntime

from benchlib.core.contracts import Invalid, Unsupported
from benchlib.core.devices import first_gpu
from benchlib.core.settings import Settings

_PROVIDER = "CUDAExecutionProvider"
# It computes shapes on the CPU by design. Those are this small.
_MOST_VALUES_OF_A_SHAPE = 8


def require_provider() -> None:
    if _PROVIDER not in onnxruntime.get_available_providers():
        raise Unsupported("this ONNX Runtime has no CUDA provider; install onnxruntime-gpu in place of onnxruntime")


def open_session(file: Path, options: Any, settings: Settings, feed: dict[str, Any]) -> Any:
    """Only its first call is profiled, to see where each operator runs."""
    provider = {
        "device_id": first_gpu(settings["target"]),
        "use_tf32": int(settings["tf32"]),
        "cudnn_conv_algo_search": "EXHAUSTIVE" if settings["cudnn_benchmark"] else "HEURISTIC",
    }
    options.enable_profiling, options.profile_file_prefix = True, str(file.with_name("profile"))
    session = onnxruntime.InferenceSession(file, options, providers=[(_PROVIDER, provider)])
    session.disable_fallback()
    if _PROVIDER not in session.get_providers():
        raise Invalid("ONNX Runtime fell back to the CPU, since its CUDA provider did not start; the log says why")
    session.run(None, feed)
    events = json.loads(Path(session.end_profiling()).read_bytes())
    nodes = [event["args"] for event in events if event.get("args", {}).get("provider")]
    if strays := sorted({node["op_name"] for node in nodes if node["provider"] != _PROVIDER and _is_large(node)}):
        raise Invalid(
            f"ONNX Runtime fell back to the CPU for {', '.join(strays)}; use `target: cpu`, or another runtime"
        )
    return session


def _is_large(node: dict[str, Any]) -> bool:
    tensors = [*node.get("input_type_shape", ()), *node.get("output_type_shape", ())]
    return any(math.prod(shape) > _MOST_VALUES_OF_A_SHAPE for tensor in tensors for shape in tensor.values())
