"""Where a configuration runs."""

from dataclasses import asdict
from typing import Any, NamedTuple

from benchlib import devices
from benchlib.core.devices import Node
from benchlib.devices import machine
from benchlib.spec.targets import TARGETS_FILE, Targets
from benchlib.spec.values import suggestion


class Placement(NamedTuple):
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
