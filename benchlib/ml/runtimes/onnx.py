import tempfile
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Unsupported
from benchlib.ml.runtimes import Runtime, Serving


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
            from benchlib.ml.runtimes import _onnx_gpu

            _onnx_gpu.require_provider()
            file, feed = self.export(model.cpu(), serving), {"inputs": serving.inputs([0, 0]).numpy()}
            torch.cuda.empty_cache()
            session = _onnx_gpu.open_session(file, options, serving.settings, feed)
        return lambda inputs: torch.from_numpy(session.run(None, {"inputs": inputs.numpy()})[0])

    def export(self, model: Any, serving: Serving) -> Path:
        import torch

        file = Path(tempfile.mkdtemp(), "model.onnx")
        # The example holds two items, because the exporter would take a dimension of 1 for a constant.
        example = serving.inputs([0, 0])
        shapes = [dict.fromkeys((0, example.ndim - 1) if serving.are_sequences else (0,), torch.export.Dim.DYNAMIC)]
        try:
            torch.onnx.export(model, (example,), file, input_names=["inputs"], dynamic_shapes=shapes, verbose=False)
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise Unsupported(f"torch cannot export this model to ONNX: {cause}") from None
        return file


COMPONENT = Onnx()
