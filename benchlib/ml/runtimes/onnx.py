"""ONNX Runtime, on the CPU or on its CUDA provider."""

import json
import math
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Invalid, Unsupported
from benchlib.core.devices import first_gpu
from benchlib.core.settings import Settings
from benchlib.ml.runtimes import Runtime, Serving

_PROVIDER = "CUDAExecutionProvider"
# That provider leaves shapes to the CPU by design. Those are this small.
_MOST_VALUES_OF_A_SHAPE = 8


class Onnx(Runtime):
    summary = "ONNX Runtime. On a GPU it needs onnxruntime-gpu."
    libraries = ("onnx", "onnxruntime", "onnxscript")
    uses_torch = False

    def convert(self, model: Any, serving: Serving) -> Any:
        import onnxruntime
        import torch

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = serving.threads
        if serving.settings["target"] == "cpu":
            file = self.export(model, serving)
            session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        else:
            if _PROVIDER not in onnxruntime.get_available_providers():
                raise Unsupported(
                    "this ONNX Runtime has no CUDA provider; install onnxruntime-gpu in place of onnxruntime"
                )
            file, feed = self.export(model.cpu(), serving), feed_of(serving.example())
            torch.cuda.empty_cache()
            session = _gpu_session(file, options, serving.settings, feed)
        return lambda inputs: torch.from_numpy(session.run(None, feed_of(inputs))[0])

    def export(self, model: Any, serving: Serving) -> Path:
        import torch

        if (file := serving.folder / "model.onnx").exists():
            return file
        example, sizes = serving.example(), torch.export.Dim
        feed = feed_of(example)
        # Beside the sequences, a tensor may have a fixed length.
        lengths = [{part.ndim - 1: sizes.AUTO} if serving.are_sequences else {} for part in feed.values()]
        dimensions = tuple(length | {0: sizes.DYNAMIC} for length in lengths)
        shapes = [dimensions if isinstance(example, tuple) else dimensions[0]]
        try:
            torch.onnx.export(model, (example,), file, input_names=list(feed), dynamic_shapes=shapes, verbose=False)
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise Unsupported(f"torch cannot export this model to ONNX: {cause}") from None
        return file


def feed_of(inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, tuple):
        return {f"inputs{place}": part.numpy() for place, part in enumerate(inputs)}
    return {"inputs": inputs.numpy()}


def _gpu_session(file: Path, options: Any, settings: Settings, feed: dict[str, Any]) -> Any:
    """The CUDA provider hands work to the CPU without failing, so the first call is profiled to see where it runs."""
    import onnxruntime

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


COMPONENT = Onnx()
