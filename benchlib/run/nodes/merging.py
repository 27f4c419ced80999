"""One outcome from those of a trial's nodes. The first node's holds the result, and each has its own telemetry."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from benchlib.components import registry
from benchlib.core.tasks import Outcome
from benchlib.run.nodes.part import Part
from benchlib.run.telemetry.figures import OVER_NODES

# How the backends of torch.distributed say that another rank has gone.
_LOST_PEER = re.compile(r"(reset|closed) by (remote )?peer|Broken pipe|remote process exit", re.IGNORECASE)


def first_cause(parts: Sequence[Part]) -> Outcome | None:
    """The failure that the others follow from."""
    failed = [each for each in parts if each.outcome.status != "ok"]
    if not failed:
        return None
    cause = min(failed, key=lambda each: (bool(_LOST_PEER.search(each.outcome.reason)), each.outcome.status == "error"))
    is_local = len({each.outcome.reason for each in parts}) > 1 or not parts[1:]
    return replace(cause.outcome, reason=f"on {cause.machine['host']}: " * is_local + cause.outcome.reason)


def merged(parts: Sequence[Part], kind: str) -> Outcome:
    outcome, others = parts[0].outcome, [each.outcome for each in parts[1:]]
    power = "gpu_watts" if parts[0].cards else "cpu_watts"
    own_watts = outcome.metrics.get(power)
    for name, combine in OVER_NODES.items():
        if all(name in each.metrics for each in (outcome, *others)):
            outcome.metrics[name] = combine([each.metrics[name] for each in (outcome, *others)])
        elif outcome.metrics.pop(name, None) is not None:
            whys = (each.unmeasured.get(name, "it was not measured") for each in others if name not in each.metrics)
            outcome.unmeasured[name] = f"on another node {next(whys)}"
    if own_watts:
        _scale_energy(outcome, kind, power, own_watts)
    for each in parts[1:]:
        own = (text for text in each.outcome.warnings if text not in parts[0].outcome.warnings)
        outcome.warnings += [f"on {each.machine['host']}: {text}" for text in own]
        outcome.caveats += [text for text in each.outcome.caveats if text not in outcome.caveats]
        outcome.unsteady += [name for name in each.outcome.unsteady if name not in outcome.unsteady]
        outcome.imports, outcome.files = each.outcome.imports | outcome.imports, each.outcome.files | outcome.files
        outcome.used = each.outcome.used | outcome.used
        outcome.written += [name for name in each.outcome.written if name not in outcome.written]
    outcome.paused_seconds = max(each.paused_seconds for each in (outcome, *others))
    return outcome


def _scale_energy(outcome: Outcome, kind: str, power: str, own_watts: float) -> None:
    """So far it is the first node's power, times the time that a unit of work took."""
    for name in registry.kind(kind).energy:
        for figures in (each for each in (outcome.metrics, outcome.at_least) if name in each):
            figures[name] *= outcome.metrics.get(power, 0) / own_watts
        if power not in outcome.metrics and outcome.metrics.pop(name, None) is not None:
            outcome.unmeasured[name] = outcome.unmeasured[power]


def merged_machine(parts: Sequence[Part]) -> dict[str, Any]:
    machines = [each.machine for each in parts]
    return machines[0] | {"host": "+".join(each["host"] for each in machines), "nodes": machines}
