"""What a trial does besides, when its dataset is the user's existing shards."""

import random
from itertools import cycle

from benchlib.core.tasks import Outcome, Task
from benchlib.ml.contracts.converted import IN_PLACE
from benchlib.ml.contracts.loading import Source
from benchlib.ml.existing.columns import twins_in
from benchlib.ml.loading.timing import Run


def tell_twins_apart(run: Run) -> None:
    """Equal rows all came with the first one's id. Each arrival gets another of their ids, while there are any left.

    So one too many is a duplicate, and one too few is missing, as for any other row.
    """
    data, feed = run.source.data, run.source.feed
    if not (data and feed and data.existing and (twins := twins_in(data.folder))):
        return
    for number, epoch in enumerate(run.epochs):
        # Handed out in ascending order, they would make a fair shuffle look sorted.
        mix = random.Random(number).sample
        unused = {ids[0]: cycle(mix(ids, len(ids)) if feed.shuffle else ids) for ids in twins}
        for rank in epoch.ranks:
            rank.ids = [next(unused[sample_id]) if sample_id in unused else sample_id for sample_id in rank.ids]
        epoch.delivery.ids = [sample_id for rank in epoch.ranks for sample_id in rank.ids]


def add_costs(task: Task, source: Source, outcome: Outcome) -> None:
    """What the answer to "is it worth converting?" needs besides the writer's time."""
    data, once = source.stored, dict[str, float | None]()
    if data and data.existing:
        outcome.observed[IN_PLACE] = "yes"
        once = {"disk_bytes": data.disk_bytes}
    elif data and data.source_seconds:
        once = {"source_read_seconds": data.source_seconds, "upload_seconds": data.uploads.get(task.remote or "")}
        if task.remote and not once["upload_seconds"]:
            outcome.unmeasured["upload_seconds"] = "the bucket already had some of the converted data"
    outcome.metrics |= (measured := {name: value for name, value in once.items() if value})
    outcome.measured_once += measured
