"""The built-in ML components, by their names."""

from collections.abc import Callable
from functools import partial

from benchlib.components.registry import builtin, load
from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Framework, Kernel
from benchlib.ml.contracts.loading import Dataset, Format, Loader, Model, Optimizer
from benchlib.ml.modalities import Modality
from benchlib.ml.runtimes import Runtime

loader: Callable[[str], Loader] = partial(load, "loaders")
dataset: Callable[[str], Dataset] = partial(load, "datasets")
data_format: Callable[[str], Format] = partial(load, "formats")
model: Callable[[str], Model] = partial(load, "models")
optimizer: Callable[[str], Optimizer] = partial(load, "optimizers")
framework: Callable[[str], Framework] = partial(load, "frameworks")
kernel: Callable[[str], Kernel] = partial(load, "kernels")
runtime: Callable[[str], Runtime] = partial(load, "runtimes")


def builtin_model(settings: Settings) -> Model | None:
    found = model(settings["model"]) if settings["model"] in builtin("models") else None
    return found if isinstance(found, Model) else None  # `none` is no model


def unfit_model(settings: Settings, modality: Modality) -> str | None:
    """The message for a built-in model that cannot give what the data asks for."""
    fits = not (model := builtin_model(settings)) or modality.output in model.outputs
    return None if fits else modality.unfit_model.format(model=settings["model"])
