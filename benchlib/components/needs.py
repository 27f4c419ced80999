"""What several kinds ask of a configuration."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from benchlib.components import plugins, registry
from benchlib.core.contracts import Needs
from benchlib.core.loading import Model
from benchlib.core.settings import Settings, texts_in
from benchlib.modalities import Modality


def add_component(needs: Needs, family: str, name: str | None, options: Settings) -> None:
    if name and (reference := registry.plugin_reference(family, name)):
        needs.plugins.append(reference)
        needs.watched |= dict.fromkeys(texts_in(options), True)
    elif name:
        needs.modules.append(registry.module_of(family, name))
        needs.libraries += (libraries := registry.component(family, name).libraries)
        needs.preload += ["torchvision"] if "torchvision" in libraries else []


def function_problems(setting: str, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
    """For a setting that names one of the user's functions."""
    if (name := settings.get(setting)) and not re.match(registry.PLUGIN_PATTERN, name):
        yield setting, f"`{name}` names no function; write it like my_code.py:{setting.rpartition('.')[2]}"
    elif name and (file := plugins.plugin_file(name, settings, folder)) and not os.path.isfile(file):
        yield setting, f"there is no file {file}; write its path relative to the spec file"


def builtin_model(settings: Settings) -> Model | None:
    found = registry.model(settings["model"]) if settings["model"] in registry.builtin("models") else None
    return found if isinstance(found, Model) else None  # `none` is no model


def unfit_model(settings: Settings, modality: Modality) -> str | None:
    """The message for a built-in model that cannot give what the data asks for."""
    fits = not (model := builtin_model(settings)) or modality.output in model.outputs
    return None if fits else modality.unfit_model.format(model=settings["model"])
