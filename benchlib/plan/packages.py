"""Which environment a configuration with `packages` runs in."""

import sys
from collections.abc import Iterable
from functools import cache

from benchlib.components import extras, interpreters, registry
from benchlib.components.packages import Environment, requirements
from benchlib.plan.checkouts import commands_python
from benchlib.spec.model import Configuration, Spec

# A large matrix shares a few, and each hashes its wheels once.
_shared = cache(lambda environment: environment)


def environment_of(spec: Spec, configuration: Configuration) -> Environment | None:
    """It builds on the interpreter in which the trials would run without it."""
    kind, settings = registry.kind(spec.kind), configuration.settings
    if not requirements(settings):
        return None
    if settings["python"]:
        base = interpreters.worker_python(settings, spec.folder) or settings["python"]
    elif (needs := kind.needs(settings, spec.folder)).command:
        base = commands_python(spec.kind, settings, spec.folder)
    else:
        base = needs.extra and extras.python_of(needs.extra)
    found: Environment = _shared(Environment.of(settings, base or sys.executable, spec.folder))
    return found


def unbuilt(specs: Iterable[Spec]) -> dict[Environment, list[tuple[Spec, Configuration]]]:
    """Each with the configurations that wait for it."""
    found: dict[Environment, list[tuple[Spec, Configuration]]] = {}
    for spec in specs:
        for configuration in spec.configurations:
            if (environment := environment_of(spec, configuration)) and not environment.is_ready:
                found.setdefault(environment, []).append((spec, configuration))
    return found
