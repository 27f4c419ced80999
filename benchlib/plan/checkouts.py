"""Which checkout a configuration runs in, and what must be seen to before its trials can be planned."""

import os
from functools import cache
from pathlib import Path

from benchlib.components import interpreters, registry
from benchlib.core import placeholders
from benchlib.core.settings import Settings, digest
from benchlib.core.tasks import Task
from benchlib.spec.model import Configuration, Spec
from benchlib.store.checkouts import Checkout
from benchlib.store.git import Repository
from benchlib.store.inputs import locate
from benchlib.store.paths import Store

# A spec's `timeout` suits its trials, which may be far shorter than a build.
_LEAST_BUILD_SECONDS = 3600
_SPEC_FOLDER = "BENCHLIB_SPEC_FOLDER"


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
        made_from: list[object] = [revision.tree, repository.loose_code]
        made_from += [[argv, placeholders.environment(settings), settings["python"]]] if argv else []
        root = self._home / f"{checkout_prefix(spec)}{digest(made_from)}"
        build = Task(spec.kind, _for_build(settings, argv, spec.folder), str(root / within)) if argv else None
        if build:
            build.variables, build.commit = {_SPEC_FOLDER: str(spec.folder)}, revision.facts
        return Checkout(revision, root, root / within, build)

    def is_ready(self, checkout: Checkout) -> bool:
        receipt, untracked = checkout.receipt(), self._untracked(checkout.revision.repository)
        return bool(receipt and not any(checkout.missing_links(untracked, set(receipt.folders))))


def checkout_prefix(spec: Spec) -> str:
    """The specs of one folder share their checkouts."""
    return f"{digest(str(spec.folder))[:6]}-"


def _for_build(settings: Settings, argv: list[str], folder: Path) -> Settings:
    """An interpreter that git does not track is not linked into the checkout yet, and may be the build's to make."""
    python = settings["python"] and interpreters.worker_python(settings, folder)
    return settings | {"command": argv, "python": python, "timeout": max(settings["timeout"], _LEAST_BUILD_SECONDS)}


def with_own_imports(spec: Spec, settings: Settings, checkout: Checkout) -> Settings:
    """An editable install or PYTHONPATH would lead every revision to the code in the user's working tree."""
    is_program = registry.kind(spec.kind).trial is None and not settings["python"]
    program = interpreters.find_program("python", settings, spec.folder) if is_program else None
    if not (program := program or interpreters.worker_python(settings, checkout.folder)):
        return settings
    inherited = placeholders.environment(settings).get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    python, root = interpreters.interpreter(program, inherited, spec.folder), checkout.revision.repository.root
    relative = {locate(entry, spec.folder) for entry in inherited.split(os.pathsep) if not os.path.isabs(entry)}
    theirs = [each.resolve() for each in (*python.user_roots, *python.editable_roots) if each not in relative]
    twins = (checkout.root / each.relative_to(root) for each in theirs if each.is_relative_to(root))
    if not (own := [str(each) for each in dict.fromkeys(twins) if each.is_dir()]):
        return settings
    return settings | {"env.PYTHONPATH": os.pathsep.join(filter(None, [*own, inherited]))}
