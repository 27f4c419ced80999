from typing import Any

from benchlib.components.runtimes import Requests, Runtime
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome


class Compiled(Runtime):
    summary = "torch.compile, which needs a C++ compiler."
    compiles = True

    def convert(self, model: Any, requests: Requests, settings: Settings, outcome: Outcome) -> Any:
        import torch

        return torch.compile(model, dynamic=requests.are_sequences or settings["scenario"] != "sequential")


COMPONENT = Compiled()
