"""The figures of a run that counts tokens."""

from benchlib.core.tasks import Outcome, Task
from benchlib.ml.loading.audit import blocks_of
from benchlib.ml.loading.elements import MASK
from benchlib.ml.loading.tally import Delivery
from benchlib.ml.loading.timing import Run
from benchlib.ml.modalities.tokens.blocks import tokens_in

_FIGURES = ("tokens_per_s", "tokens", "padding_share")
_MOST_COUNTING = 0.03


def add_tokens(task: Task, run: Run, outcome: Outcome) -> None:
    metrics, blocks, data = outcome.metrics, blocks_of(run.source), run.source.encoded
    seconds, deliveries = sum(epoch.seconds for epoch in run.epochs), [epoch.delivery for epoch in run.epochs]
    if blocks and "tokens_per_s" in metrics:  # known by the blocks' ids
        metrics["tokens"] = round(metrics["tokens_per_s"] * seconds)
        metrics["padding_share"] = 1 - metrics["tokens"] / (metrics["samples"] * blocks.length)
    elif places := sum(delivery.places for delivery in deliveries):
        tokens = sum(delivery.tokens for delivery in deliveries)
        # Samples that a sampler repeats to even the ranks' shares earn nothing, and are taken to be of average length.
        metrics["tokens"] = round(tokens * metrics["samples"] / sum(sum(delivery.sizes) for delivery in deliveries))
        metrics["tokens_per_s"] = metrics["tokens"] / seconds
        if all(delivery.has_mask for delivery in deliveries):
            metrics["padding_share"] = 1 - tokens / places
        elif blocks and data and _came_as_whole_blocks(deliveries, data.samples, blocks.length):
            metrics["tokens"] = len(deliveries) * sum(map(tokens_in, data.labels()))
            metrics["tokens_per_s"] = metrics["tokens"] / seconds
            metrics["padding_share"] = 1 - metrics["tokens"] / places
        else:
            outcome.unmeasured["padding_share"] = f"the batches have no {MASK}"
            outcome.caveats.append(f"has no {MASK} beside {task.settings['count']}, so any padding counts as tokens")
    elif blocks:
        outcome.unmeasured |= dict.fromkeys(_FIGURES, "the batches carry no ids; yield them, or set `count`")
    if blocks and data and "tokenising_seconds" in data.details:
        metrics["tokenising_seconds"] = data.details["tokenising_seconds"]
        outcome.measured_once.append("tokenising_seconds")
    if "tokens" in metrics and task.settings["model"] == "none" and task.settings["target"] == "cpu":
        _add_counting(run, seconds, outcome)


def _came_as_whole_blocks(epochs: list[Delivery], blocks: int, length: int) -> bool:
    """Then they hold the dataset's padding, which is known without a mask."""
    return all(sum(epoch.sizes) == blocks and epoch.places == blocks * length for epoch in epochs)


def _add_counting(run: Run, seconds: float, outcome: Outcome) -> None:
    """With nothing to take the batches, all the time between them is benchlib's own."""
    counting = sum(max(lap.step_seconds for lap in epoch.laps) for epoch in run.epochs)
    outcome.metrics["counting_share"] = counting / seconds
    if counting > _MOST_COUNTING * seconds:
        outcome.caveats.append(
            f"is so quick that benchlib's own counting took over {_MOST_COUNTING:.0%} of its time; see counting_share"
        )
