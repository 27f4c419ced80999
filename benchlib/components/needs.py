"""What several kinds ask of a configuration."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from benchlib.components import plugins, registry
from benchlib.core.contracts import Needs
from benchlib.core.settings import Settings, texts_in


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
