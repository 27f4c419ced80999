"""A configuration's identity: a hash of everything that its result depends on, and of nothing else."""

import os
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from benchlib.core import placeholders
from benchlib.core.contracts import Needs, Task
from benchlib.core.settings import Settings, digest, within
from benchlib.plan.dependencies import Contents, Dependencies
from benchlib.plan.programs import add_command
from benchlib.spec.model import Configuration, Spec
from benchlib.spec.schema import component_options
from benchlib.support import machine, origin, registry
from benchlib.support.files import locate
from benchlib.support.hashes import Hashes
from benchlib.support.store import Store

# Inherited variables that are known to change speed. Thread counts are absent because the runner sets them.
_ALLOWED_VARIABLES = re.compile(
    r"CUDA_(VISIBLE_DEVICES|LAUNCH_BLOCKING|MODULE_LOADING)|NVIDIA_TF32_OVERRIDE|LD_PRELOAD|GLIBC_TUNABLES"
    r"|MALLOC_\w+|PYTORCH_\w*ALLOC_CONF|ATEN_CPU_CAPABILITY|OPENBLAS_CORETYPE|KMP_(AFFINITY|BLOCKTIME)"
    r"|OMP_(PROC_BIND|PLACES|WAIT_POLICY|SCHEDULE|DYNAMIC)|PYTHON(OPTIMIZE|HASHSEED|MALLOC|DEVMODE|_GIL|_JIT)"
)
_RUNNER = ("benchlib.run.round", "benchlib.run.worker")


@dataclass
class Identity:
    parts: dict[str, Any]
    task: Task
    conversion: Task | None

    def __post_init__(self) -> None:
        self.key = digest(self.parts)


class Identifier:
    def __init__(self, store: Store, hashes: Hashes) -> None:
        self._store, self._contents = store, Contents(hashes)
        self._environment = {name: value for name, value in os.environ.items() if _ALLOWED_VARIABLES.fullmatch(name)}
        self._file_system = cache(machine.file_system)
        self._fingerprints: dict[str, str] = {}

    def identify(self, spec: Spec, configuration: Configuration) -> Identity:
        settings = configuration.settings
        needs = registry.kind(spec.kind).needs(settings, spec.folder)
        used = self._dependencies(needs, settings, spec.folder)
        metric = spec.headline.name if spec.declares_metric else None
        task = Task(spec.kind, settings, str(spec.folder), spec.smoke, metric=metric, watched=needs.watched)
        if needs.command:
            add_command(needs.command, used, task)
            task.warnings = used.warnings  # a plug-in's imports are watched as they happen; a command's are not
        task.unsupported = needs.unsupported or _missing_library(needs.libraries, used)
        parts = {
            "kind": spec.kind,
            "settings": _portable(spec, settings, spec.varied),
            "metric": metric,
            "smoke": spec.smoke,
            "code": self._contents.own_code(*_RUNNER, *needs.modules),
            "environment": self._environment,
            "machine": machine.machine_class(),
        }
        conversion = None
        if needs.format and not task.unsupported:
            conversion, parts["data"] = self._conversion(spec, task, needs.format, used)
            task.data = conversion.data
            if settings["data_dir"]:  # its path is no matter, but its disk is
                parts["storage"] = self._file_system(locate(settings["data_dir"], spec.folder))
        task.pinned, task.inputs = used.pinned, used.inputs
        return Identity(parts | {"files": used.files, "libraries": used.libraries}, task, conversion)

    def _dependencies(self, needs: Needs, settings: Settings, folder: Path) -> Dependencies:
        used = Dependencies(self._contents, settings, folder)
        if needs.libraries:
            used.add_libraries(needs.libraries, used.interpreter())
        for reference in needs.plugins:
            used.add_plugin(reference)
        for pattern in placeholders.inputs(settings):
            used.add_input(pattern)
        return used

    def _conversion(self, spec: Spec, trial: Task, data_format: str, used: Dependencies) -> tuple[Task, str]:
        """The task that writes a trial's data, and that data's key. Adds a plug-in's code to `used`."""
        settings, name = trial.settings, trial.settings["dataset"]
        modules = ["benchlib.run.conversion", f"benchlib.formats.{data_format}"]
        reference = registry.plugin_reference("datasets", name)
        if reference:
            needs = Needs(libraries=["pillow"], plugins=[reference])
            own = self._dependencies(needs, settings, spec.folder)
            own.add_named(origin.dataset_options(settings))
            used.include(own)
            conversion = replace(trial, format=data_format, watched={}, pinned=own.pinned, inputs=own.inputs)
            content: Any = [own.files, placeholders.environment(settings)]
        else:
            # Built-in data is made in benchlib's own environment, and so is shared by all others.
            plain = {key: value for key, value in settings.items() if not within(key, "env")}
            plain |= {"python": None, "source": None}
            own = Dependencies(self._contents, plain, spec.folder)
            own.add_libraries(["numpy", "pillow", *registry.dataset(name).libraries], own.interpreter())
            modules.append(f"benchlib.datasets.{name}")
            content = self._fingerprint(settings, spec.folder)
            conversion = replace(trial, settings=plain, format=data_format, watched={}, fingerprint=content)
        described = {key: value for key, value in _portable(spec, settings, set()).items() if within(key, "dataset")}
        described["dataset.limit"] = origin.limit_of(settings, spec.smoke)
        key = digest([described, content, own.libraries, self._contents.own_code(*modules)])
        home = locate(settings["data_dir"], spec.folder) if settings["data_dir"] else self._store.data.absolute()
        title = "plugin" if reference else name
        conversion.data = str(home.resolve() / f"{title}-{data_format}-{key}")
        return conversion, key

    def _fingerprint(self, settings: Settings, folder: Path) -> str:
        asked = digest([settings["dataset"], origin.dataset_options(settings), str(folder)])
        if asked not in self._fingerprints:
            self._fingerprints[asked] = self._contents.files(origin.source_files(settings, folder))
        return self._fingerprints[asked]


def _missing_library(libraries: list[str], used: Dependencies) -> str | None:
    missing = " ".join(dict.fromkeys(name for name in libraries if used.libraries[name] is None))
    return f"{missing} is not installed; run: pip install {missing}" if missing else None


def _portable(spec: Spec, settings: Settings, varied: set[str]) -> Settings:
    """The settings without locations. A path stays only where it is varied: there it tells cells apart."""
    paths, portable = set(), {key: value for key, value in settings.items() if value is not None}
    for name, option in registry.kind(spec.kind).options.items():
        if option.is_path:
            paths.add(name)
        if option.family and settings[name]:
            declared = component_options(option.family, settings[name])
            paths.update(f"{name}.{key}" for key in declared if declared[key].is_path)
            if name not in varied:
                portable[name] = os.path.basename(settings[name])
    kept = (key for key in portable if key not in paths or key in varied)
    return {key: _without_folder(portable[key], f"{spec.folder}/") for key in kept}


def _without_folder(value: Any, folder: str) -> Any:
    if isinstance(value, list):
        return [_without_folder(item, folder) for item in value]
    return value.replace(folder, "./") if isinstance(value, str) else value
