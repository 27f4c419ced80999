"""Models that bring their own loss and their own synthetic batches."""

from benchlib.core.loading import Model


class Workload(Model):
    """Its module makes a batch with `batch(size)`, and from a batch's parts gives its loss and its outputs."""

    only_for = "step"
