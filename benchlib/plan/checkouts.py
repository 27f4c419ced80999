"""Which checkout a configuration runs in, and what must be seen to before its trials can be planned."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from benchlib import devices
from benchlib.components import interpreters, registry
from benchlib.core.settings import METHOD_VARIABLE, UNSHARED, WRITABLE, Settings, digest, environment
from benchlib.core.tasks import Task
from benchlib.spec.model import Configuration, Spec
from benchlib.spec.revisions import name_in_repository
from benchlib.spec.schema import component_options
from benchlib.store.checkouts import Checkout, Sharing
from benchlib.store.git import Repository
from benchlib.store.inputs import locate
from benchlib.store.paths import Store

# A spec's `timeout` suits its trials, which may be far shorter than a build.
_LEAST_BUILD_SECONDS = 3600
_SPEC_FOLDER = "BENCHLIB_SPEC_FOLDER"
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "gfortran", "ld", "rustc", "go", "javac", "python")
_BUILD_VARIABLE = re.compile(r"CC|CXX|FC|(C|CXX|CPP|F|LD|RUST|GO)FLAGS|CMAKE_BUILD_TYPE")


class Checkouts:
    def __init__(self, store: Store) -> None:
        self._home = store.checkouts.resolve()
        self._untracked = cache(lambda repository: list(Repository.untracked(repository)))

    def of(self, spec: Spec, configuration: Configuration) -> Checkout:
        """Configurations share one if it would hold the same."""
        revision, settings = configuration.revision, configuration.settings
        assert revision
        repository, argv = revision.repository, configuration.build
        within = os.path.relpath(spec.folder, repository.root)
        listed = settings.get(WRITABLE), settings.get(UNSHARED)
        writable, unshared = (
            sorted({name_in_repository(path, spec.folder, repository) for path in paths or ()}) for paths in listed
        )
        made_from: list[object] = [revision.tree, repository.loose_code, writable, unshared, os.getenv(METHOD_VARIABLE)]
        made_from += [[argv, environment(settings), settings["python"]]] if argv else []
        root = self._home / f"{checkout_prefix(spec)}{digest(made_from)}"
        build = None
        if argv:
            argv = [_located(argv[0], spec.folder, repository.root), *argv[1:]]
            build = Task(spec.kind, _for_build(settings, argv, spec.folder), str(root / within))
            build.variables, build.commit = {_SPEC_FOLDER: str(spec.folder)}, revision.facts
            build.checkout = str(root)
        toolchain = _toolchain(build.settings, spec.folder) if build else ""
        return Checkout(revision, root, root / within, build, writable, unshared, toolchain)

    def is_ready(self, checkout: Checkout) -> bool:
        receipt, untracked = checkout.receipt(), self._untracked(checkout.revision.repository)
        if not (receipt and (sharing := Sharing.of(checkout.root))):
            return False
        missing = checkout.missing(untracked, set(receipt.folders))
        return not (any(missing) or sharing.outdated(checkout.root) or checkout.unlinked_writable())


def checkout_prefix(spec: Spec) -> str:
    """The specs of one folder share their checkouts."""
    return f"{digest(str(spec.folder))[:6]}-"


def _for_build(settings: Settings, argv: list[str], folder: Path) -> Settings:
    """An interpreter that git does not track is not linked into the checkout yet, and may be the build's to make."""
    python = settings["python"] and interpreters.worker_python(settings, folder)
    return settings | {"command": argv, "python": python, "timeout": max(settings["timeout"], _LEAST_BUILD_SECONDS)}


def _toolchain(settings: Settings, folder: Path) -> str:
    """A baseline that another compiler has built would be blamed, or excused, for the difference."""
    compilers = [*_COMPILERS, *(name for device in devices.known().values() for name in device.compilers)]
    of_devices = {name for device in devices.known().values() for name in device.build_variables}
    variables = {name: os.environ[name] for name in os.environ if name in of_devices or _BUILD_VARIABLE.fullmatch(name)}
    chosen = ((variables | environment(settings)).get(name, "") for name in ("CC", "CXX", "FC"))
    names = [*compilers, *" ".join(chosen).split(), *(word for word in settings["command"][:1] if "/" not in word)]
    programs = filter(None, (interpreters.find_program(name, settings, folder) for name in names))
    return digest([variables, [[(status := os.stat(path)).st_size, status.st_mtime_ns] for path in programs]])


def path_settings(kind: str, settings: Settings) -> set[str]:
    """The names of the settings that hold paths, those of its components' options too."""
    options = registry.kind(kind).options
    paths = {name for name, option in options.items() if option.is_path}
    for name, option in options.items():
        if option.family and settings[name]:
            declared = component_options(option.family, settings[name])
            paths.update(f"{name}.{key}" for key in declared if declared[key].is_path)
    return paths


def with_outside_paths(spec: Spec, settings: Settings, checkout: Checkout) -> Settings:
    """A relative path that leaves the repository would lead elsewhere from a checkout."""
    root, paths = checkout.revision.repository.root, path_settings(spec.kind, settings)
    located = {name: _located(settings[name], spec.folder, root) for name in paths if name in settings}
    # Only the program, since an argument may be no path, or one that the program writes to.
    for name in ("command", "prepare", "server"):
        if isinstance(words := settings.get(name), list) and words:
            folder = spec.folder / str(settings.get("cwd") or "")
            located[name] = [_located(words[0], folder, root), *words[1:]]
    return settings | located


def _located(value: Any, folder: Path, root: Path) -> Any:
    if isinstance(value, list):
        return [_located(item, folder, root) for item in value]
    if not (isinstance(value, str) and os.path.normpath(value).split("/")[0] == ".."):
        return value
    return value if (path := Path(os.path.normpath(folder / value))).is_relative_to(root) else str(path)


def with_own_imports(spec: Spec, settings: Settings, checkout: Checkout) -> tuple[Settings, dict[str, str]]:
    """An editable install or PYTHONPATH would lead every revision to the code in the user's working tree.

    Also gives the modules that no entry of the path can lead to, since their files have other names.
    """
    is_program = registry.kind(spec.kind).trial is None and not settings["python"]
    program = commands_python(spec.kind, settings, spec.folder) if is_program else None
    if not (program := program or interpreters.worker_python(settings, checkout.folder)):
        return settings, {}
    inherited = environment(settings).get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    python, root = interpreters.interpreter(program, inherited, spec.folder), checkout.revision.repository.root

    def twin(path: Path) -> Path | None:
        # What a build has installed in the checkout leads there already.
        is_users = (path := path.resolve()).is_relative_to(root) and not path.is_relative_to(checkout.root.parent)
        return found if is_users and (found := checkout.root / path.relative_to(root)).exists() else None

    modules = {name: found for name, path in python.editable_modules(root).items() if (found := twin(path))}
    renamed = {name + path.suffix * path.is_file(): str(path) for name, path in modules.items() if _stem(path) != name}
    relative = {locate(entry, spec.folder) for entry in inherited.split(os.pathsep) if not os.path.isabs(entry)}
    roots = [twin(entry) for entry in python.user_roots if entry not in relative]
    roots += [path.parent for name, path in modules.items() if _stem(path) == name]
    roots += map(twin, python.editable_roots)
    if own := list(map(str, dict.fromkeys(filter(None, roots)))):
        settings = settings | {"env.PYTHONPATH": os.pathsep.join(filter(None, [*own, inherited]))}
    return settings, renamed


def commands_python(kind: str, settings: Settings, folder: Path) -> str | None:
    """The one that the command names, or that lies beside its program as in an environment, or else the usual one."""
    words = registry.kind(kind).needs(settings, folder).command
    beside = [os.path.join(os.path.dirname(word), "python") for word in words[:1] if "/" in word]
    names = [*filter(interpreters.is_python, words), *beside, "python"]
    return next(filter(None, (interpreters.find_program(name, settings, folder) for name in names)), None)


def _stem(module: Path) -> str:
    return module.name.partition(".")[0] if module.is_file() else module.name
