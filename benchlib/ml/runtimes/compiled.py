import os
from typing import Any

from benchlib.ml.runtimes import Runtime, Serving

_CACHE = "TORCHINDUCTOR_CACHE_DIR"


class Compiled(Runtime):
    summary = "torch.compile, which needs a C++ compiler."
    compiles = True

    def convert(self, model: Any, serving: Serving) -> Any:
        import torch

        # Where the compiler chooses its kernels by timing them, its luck must not be shared by the rounds.
        is_fixed = serving.settings["target"] == "cpu" and "autotune" not in (serving.settings["compile_mode"] or "")
        if is_fixed and f"env.{_CACHE}" not in serving.settings:
            os.environ[_CACHE] = str(serving.folder)
        is_dynamic = serving.are_sequences or serving.settings["scenario"] != "sequential"
        return torch.compile(model, dynamic=is_dynamic, mode=serving.settings["compile_mode"])


COMPONENT = Compiled()
