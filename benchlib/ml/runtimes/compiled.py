from typing import Any

from benchlib.ml.runtimes import Runtime, Serving


class Compiled(Runtime):
    summary = "torch.compile, which needs a C++ compiler."
    compiles = True

    def convert(self, model: Any, serving: Serving) -> Any:
        import torch

        is_dynamic = serving.are_sequences or serving.settings["scenario"] != "sequential"
        return torch.compile(model, dynamic=is_dynamic, mode=serving.settings["compile_mode"])


COMPONENT = Compiled()
