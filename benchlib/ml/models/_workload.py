"""Models that bring their own loss and their own synthetic batches."""

from typing import Any, ClassVar

from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Model, Purpose


class Workload(Model):
    """Its module makes a batch with `batch(size)`, and from a batch's parts gives its loss and its outputs."""

    only_for = "step"
    # The name of its module's class in _workload_networks.py.
    network: ClassVar[str]

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.ml.models import _workload_networks

        return getattr(_workload_networks, self.network)()
