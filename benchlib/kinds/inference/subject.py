"""Putting a model into its runtime, which gives a function from inputs on the host to outputs on the host."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchlib.components import plugins, registry
from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task
from benchlib.measure.clock import synchronised_clock
from benchlib.ml import catalog
from benchlib.ml.modalities.problem import Inputs
from benchlib.ml.models._layout import laid_out, lay_out, layout_caveats
from benchlib.ml.runtimes import Runtime, Serving

Answer = Callable[[Inputs], Any]


class _OwnRuntime(Runtime):
    """The user's function from a model to its converted form."""

    compiles = True  # It may, for all that benchlib knows.

    def __init__(self, reference: str, task: Task) -> None:
        self._convert = plugins.load(reference, task.settings, task.folder)
        self._options = plugins.arguments(options_of(task.settings, "runtime"))
        self.tolerance = self._options.pop("tolerance", self.tolerance)

    def convert(self, model: Any, serving: Serving) -> Any:
        offered = {"example": serving.example()} if "example" in plugins.parameters(self._convert) else {}
        if not callable(answer := self._convert(model, **offered, **self._options)):
            raise Failure(
                f"{serving.settings['runtime']} returned nothing that can be called; return the converted model"
            )
        return answer


def runtime_of(task: Task) -> Runtime:
    reference = registry.plugin_reference("runtimes", name := task.settings["runtime"])
    return _OwnRuntime(reference, task) if reference else catalog.runtime(name)


def eager(model: Any, device: str, dtype: torch.dtype = torch.float32, layout: str | None = None) -> Answer:
    def placed(part: Tensor) -> Tensor:
        return laid_out(part.to(device, dtype if part.is_floating_point() else None), layout)

    def answer(inputs: Inputs) -> Any:
        with torch.inference_mode():
            outputs = model(tuple(map(placed, inputs)) if isinstance(inputs, tuple) else placed(inputs))
            if isinstance(outputs, Tensor):
                return outputs.cpu()  # The copy also waits for the device.
            synchronised_clock()
            return outputs

    return answer


def converted(model: Any, runtime: Runtime, serving: Serving, device: str) -> Answer:
    """This may change the model."""
    if not isinstance(model, torch.nn.Module):
        raise Unsupported(f"{serving.settings['model']} is no torch module, so it runs only eagerly and as it is")
    dtype = getattr(torch, serving.settings["precision"])
    model = model if runtime.only_float32_on_cpu else model.to(dtype)
    lay_out(model, layout := serving.settings["memory_format"])
    serving.outcome.caveats += layout_caveats(model, layout)
    answer: Answer = runtime.convert(model, serving)
    return eager(answer, device, dtype, layout) if runtime.uses_torch else answer
