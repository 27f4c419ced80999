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
    failed = [part for part in parts if part.outcome.status != "ok"]
    if not failed:
        return None
    cause = min(failed, key=lambda part: (bool(_LOST_PEER.search(part.outcome.reason)), part.outcome.status == "error"))
    is_local = len({part.outcome.reason for part in parts}) > 1 or not parts[1:]
    return replace(cause.outcome, reason=f"on {cause.machine['host']}: " * is_local + cause.outcome.reason)


def merged(parts: Sequence[Part], kind: str) -> Outcome:
    outcome, others = parts[0].outcome, [part.outcome for part in parts[1:]]
    power = "gpu_watts" if parts[0].cards else "cpu_watts"
    own_watts = outcome.metrics.get(power)
    for name, combine in OVER_NODES.items():
        if all(name in node.metrics for node in (outcome, *others)):
            outcome.metrics[name] = combine([node.metrics[name] for node in (outcome, *others)])
        elif outcome.metrics.pop(name, None) is not None:
            whys = (other.unmeasured.get(name, "it was not measured") for other in others if name not in other.metrics)
            outcome.unmeasured[name] = f"on another node {next(whys)}"
    if own_watts:
        _scale_energy(outcome, kind, power, own_watts)
    for part in parts[1:]:
        own = (text for text in part.outcome.warnings if text not in parts[0].outcome.warnings)
        outcome.warnings += [f"on {part.machine['host']}: {text}" for text in own]
        outcome.caveats += [text for text in part.outcome.caveats if text not in outcome.caveats]
        outcome.unsteady += [name for name in part.outcome.unsteady if name not in outcome.unsteady]
        outcome.imports, outcome.files = part.outcome.imports | outcome.imports, part.outcome.files | outcome.files
        outcome.used = part.outcome.used | outcome.used
        outcome.written += [name for name in part.outcome.written if name not in outcome.written]
    outcome.paused_seconds = max(node.paused_seconds for node in (outcome, *others))
    return outcome


def _scale_energy(outcome: Outcome, kind: str, power: str, own_watts: float) -> None:
    """So far it is the first node's power, times the time that a unit of work took."""
    for name in registry.kind(kind).energy:
        for figures in (metrics for metrics in (outcome.metrics, outcome.at_least) if name in metrics):
            figures[name] *= outcome.metrics.get(power, 0) / own_watts
        if power not in outcome.metrics and outcome.metrics.pop(name, None) is not None:
            outcome.unmeasured[name] = outcome.unmeasured[power]


def merged_machine(parts: Sequence[Part]) -> dict[str, Any]:
    machines = [part.machine for part in parts]
    return machines[0] | {"host": "+".join(machine["host"] for machine in machines), "nodes": machines}
