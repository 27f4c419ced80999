"""A configuration's identity: a hash of everything that its result depends on, and of nothing else."""

import os
import re
from collections.abc import Container
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from benchlib import devices
from benchlib.components import extras, plugins, registry
from benchlib.components.packages import Environment
from benchlib.core.contracts import Needs
from benchlib.core.devices import Node, node_count
from benchlib.core.settings import BUILD, CHECKOUT_SETTINGS, REVISION, Settings, digest, without
from benchlib.core.tasks import Conversion, Task
from benchlib.devices import machine
from benchlib.plan.checkouts import commands_python, path_settings, with_outside_paths, with_own_imports
from benchlib.plan.dependencies import Contents, Dependencies, add_command
from benchlib.plan.packages import environment_of
from benchlib.spec.document import pasted_texts
from benchlib.spec.model import Configuration, Spec
from benchlib.spec.targets import TARGETS_FILE, Targets
from benchlib.spec.values import suggestion
from benchlib.store.checkouts import Checkout
from benchlib.store.files import Hashes
from benchlib.store.inputs import named_in_variables
from benchlib.store.paths import Store
from benchlib.store.secrets import Secrets

if TYPE_CHECKING:
    from benchlib.plan.data import DataKeys

# Inherited variables that are known to change speed. Thread counts are absent because the runner sets them.
_ALLOWED_VARIABLES = re.compile(
    r"LD_PRELOAD|GLIBC_TUNABLES"
    r"|MALLOC_\w+|PYTORCH_\w*ALLOC_CONF|ATEN_CPU_CAPABILITY|OPENBLAS_CORETYPE|KMP_(AFFINITY|BLOCKTIME)"
    r"|OMP_(PROC_BIND|PLACES|WAIT_POLICY|SCHEDULE|DYNAMIC)|PYTHON(OPTIMIZE|HASHSEED|MALLOC|DEVMODE|_GIL|_JIT)"
)
# What a fork server imports if the user's code does. Other libraries may start threads.
_PRELOADED = ("torch", "torchvision")
_RUNNER = ("benchlib.run.round", "benchlib.run.processes.worker", *devices.MODULES)


class Placement(NamedTuple):
    """Where a configuration runs."""

    device: str
    # On a cluster.
    node: Node | None
    unsupported: str | None = None

    @property
    def machine(self) -> dict[str, Any]:
        """Its part in a trial's key. A login node knows what it asks for, not what a job will meet."""
        if not self.node:
            return machine.machine_class()
        return {name: value for name, value in asdict(self.node).items() if name != "max_minutes"}

    def on_several_nodes(self) -> "Placement":
        if not self.node:
            return self._replace(unsupported=self.unsupported or "`nodes` needs a cluster's --profile")
        if self.node.gpu and not self.node.has_plain_gpu:
            why = "Snakemake cannot ask several nodes for a type of GPU with a hyphen"
            return self._replace(unsupported=f"{why}; write `gpu: any`, and choose the nodes with a `constraint`")
        return self


def place(target: str, may_be_label: bool, targets: Targets | None) -> Placement:
    is_label = may_be_label and (target.isdigit() or (targets is None and target.lower() == "gpu"))
    device = None if is_label else devices.spelled(target)
    if targets is None:
        forms = ", ".join(name if name == "cpu" else f"{name} or {name}:N" for name in devices.known())
        unknown = f"the target {target} is not {forms}; any other name needs a cluster's --profile"
        return Placement(device or "cpu", None, None if device or may_be_label else unknown)
    if device:
        return Placement(device, targets[device.partition(":")[0]])
    if node := targets.get(target.lower()):
        return Placement((node.gpu and devices.spelled("gpu")) or "cpu", node)
    unknown = f"the profile's {TARGETS_FILE} has no target {target}; {suggestion(target, targets)}"
    return Placement("cpu", targets["cpu"], unknown)


@dataclass
class Identity:
    parts: dict[str, Any]
    task: Task
    conversions: list[Conversion]
    node: Node | None
    # Equal for configurations that import the same code and libraries; None where none of the user's is known.
    code: str | None
    # The folders or files that its code should come from, each by the name that it has within a checkout.
    trees: dict[str, Path] = field(default_factory=dict)
    # The files that its command or its plug-ins' references name.
    scripts: list[Path] = field(default_factory=list)
    checkout: Checkout | None = None
    # The top-level modules that its code imports from installed libraries.
    installed: set[str] = field(default_factory=set)
    # Of the files that differ between its rivals: the content of its own copies, and those that it should read.
    own: dict[str, str] = field(default_factory=dict)
    expected: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.key = digest(self.parts)

    def with_parts(self, **parts: Any) -> Self:
        return replace(self, parts=self.parts | parts)

    def broken_by(self, fault: str) -> Self:
        """Its trials then only record that."""
        task = replace(self.task, broken=fault, unsupported=None, forks=False, why_whole="a revision is broken")
        return replace(self.with_parts(broken=True), task=task, conversions=[])


class Identifier:
    def __init__(self, store: Store, hashes: Hashes, targets: Targets | None) -> None:
        self._store, self._targets, self._contents = store, targets, Contents(hashes)
        self._environment = {name: value for name, value in os.environ.items() if _ALLOWED_VARIABLES.fullmatch(name)}
        for device in devices.known().values():
            # A cluster chooses the cards for each job.
            names = [*device.speed_variables, *([device.visible_variable] if targets is None else [])]
            self._environment |= {name: os.environ[name] for name in names if name in os.environ}

    def identify(self, spec: Spec, configuration: Configuration, checkout: Checkout | None = None) -> Identity:
        kind, folder = registry.kind(spec.kind), checkout.folder if checkout else spec.folder
        reported = {name for name, option in kind.options.items() if option.only_reported}
        written = without(configuration.settings, *reported, *CHECKOUT_SETTINGS)
        environment = environment_of(spec, configuration)
        settings, renamed = _located(spec, written, checkout, environment)
        placement = place(settings["target"], kind.runs_program, self._targets)
        if not kind.runs_program:  # a command gets its `{target}` as it was written
            settings = settings | {"target": placement.device}
        needs = kind.needs(settings, folder)
        if needs.extra and not settings["python"]:
            settings = settings | {"python": extras.python_of(needs.extra)}
        used = Dependencies.of(needs, self._contents, settings, folder)
        metric = spec.headline.name if spec.declares_metric else None
        task = Task(spec.kind, settings, str(folder), spec.smoke, metric=metric, metric_keys=spec.metric_keys)
        # Whether a word names a file yet must not change the list, since records go by its order.
        task.watched = dict.fromkeys(named_in_variables(settings, folder), False) | needs.watched
        task.checkout, task.renamed_modules = str(checkout.root) if checkout else None, renamed
        task.variables, task.own_threads, task.device = needs.variables, needs.own_threads, placement.device
        task.why_whole, task.asks_for_turns = needs.why_whole, needs.asks_for_turns
        # A command may have a setting of this name, with a meaning of its own.
        task.nodes = node_count(settings) if "nodes" in kind.options else 1
        task.ranks = (settings["ranks"] or 1) // task.nodes if "ranks" in kind.options else 1
        if task.nodes > 1:
            task.why_whole, placement = "its ranks lie on several nodes", placement.on_several_nodes()
        task.warnings = list(pasted_texts(written))
        if needs.command:
            for words in filter(None, [needs.prepare, needs.command]):
                add_command(words, used, task, needs.cwd)
            task.warnings += used.warnings  # a plug-in's imports are watched as they happen; a command's are not
        imported = [*(name for name in _PRELOADED if name in used.certain), *needs.preload, kind.trial]
        task.preload = list(dict.fromkeys(filter(None, imported)))
        task.private_writes = needs.private_writes
        _add_packages(spec, needs, used)
        task.unsupported = placement.unsupported or needs.unsupported or _missing_library(needs, used, written)
        parts = {
            "kind": spec.kind,
            "settings": Secrets(spec.secrets).labelled(_portable(spec, written, spec.varied)),
            "metric": [metric, spec.metric_keys] if spec.metric_keys else metric,
            "smoke": spec.smoke,
            "code": self._contents.own_code(
                *_RUNNER, type(kind).__module__, *filter(None, [kind.trial]), *needs.modules
            ),
            "environment": self._environment | (needs.own_threads or {}),
            "machine": placement.machine,
        }
        if revision := configuration.revision:
            parts[REVISION], task.commit = revision.tree, revision.facts
        if revision and configuration.build:
            parts[BUILD] = digest([configuration.build, revision.repository.loose_code])
        if checkout and (checkout.writable or checkout.unshared):
            parts["shared files"] = [checkout.writable, checkout.unshared]
        conversions = self._data.add(task, needs, used, parts, partial(_portable, spec)) if needs.format else []
        # Set by the user's code, a variable such as OMP_NUM_THREADS would come after a server's imports.
        task.forks = bool(kind.trial) and needs.may_fork and settings["fork_server"] and not used.edits_variables
        task.forks &= not spec.packages  # no trial would be seen to read what a server has imported
        task.pinned, task.inputs = used.pinned, used.inputs
        compiled = [content for name, content in used.files.items() if name.endswith(".so")]
        code = digest([sorted({*used.imported, *compiled}), used.libraries]) if used.imported else None
        parts |= {"files": used.files, "libraries": used.libraries}
        named = [
            *(folder / word for word in task.watched),
            *(plugins.plugin_file(plugin, settings, folder) for plugin in needs.plugins),
        ]
        scripts = [path.resolve() for path in named if path and os.path.isfile(path)] if used.trees() else []
        identity = Identity(
            parts, task, conversions, placement.node, code, used.trees(), scripts, checkout, used.installed_modules
        )
        if environment and not environment.is_ready:
            return identity.broken_by(configuration.fault or "its `packages` are not installed yet")
        return identity

    @cached_property
    def _data(self) -> "DataKeys":
        from benchlib.plan.data import DataKeys  # a plan without data need not wait for `ml` to load

        return DataKeys(self._store, self._contents)


def _located(
    spec: Spec, written: Settings, checkout: Checkout | None, environment: Environment | None
) -> tuple[Settings, dict[str, str]]:
    """The settings as they lead into its checkout and its environment, and the modules that are renamed there."""
    settings = with_outside_paths(spec, written, checkout) if checkout else written
    if environment and environment.is_ready:
        settings = environment.applied(settings)
    return with_own_imports(spec, settings, checkout) if checkout else (settings, {})


def _add_packages(spec: Spec, needs: Needs, used: Dependencies) -> None:
    """Also where they are the interpreter's own, to be compared with those of a rival."""
    if spec.packages:
        is_program = needs.command and not used.settings["python"]
        program = commands_python(spec.kind, used.settings, used.folder) if is_program else None
        used.add_packages(spec.packages, used.interpreter(program))


def _missing_library(needs: Needs, used: Dependencies, written: Settings) -> str | None:
    if not (missing := " ".join(dict.fromkeys(name for name in needs.libraries if used.libraries[name] is None))):
        return None
    shared = {"numpy", *extras.libraries_of(extras.ML)}
    installs = needs.extra and not written["python"] and not set(missing.split()) & shared
    command = f"benchlib install {needs.extra}" if installs else f"pip install {missing}"
    return f"{missing} is not installed; run: {command}"


def _portable(spec: Spec, settings: Settings, varied: Container[str] = ()) -> Settings:
    """The settings without locations. A path stays only where it is varied: there it tells cells apart."""
    paths, portable = (
        path_settings(spec.kind, settings),
        {key: value for key, value in settings.items() if value is not None},
    )
    for name, option in registry.kind(spec.kind).options.items():
        if option.family and settings[name] and name not in varied:
            portable[name] = os.path.basename(settings[name])
    kept = (key for key in portable if key not in paths or key in varied)
    return {key: _without_folder(portable[key], f"{spec.folder}/") for key in kept}


def _without_folder(value: Any, folder: str) -> Any:
    if isinstance(value, list):
        return [_without_folder(item, folder) for item in value]
    return value.replace(folder, "./") if isinstance(value, str) else value
