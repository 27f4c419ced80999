"""Are the delivered inputs and labels those of the source, put through the transform?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from benchlib.core.contracts import Batch, Invalid
from benchlib.core.tasks import Outcome
from benchlib.ml import modalities
from benchlib.ml.contracts.converted import LEADING_PROBES, Converted, Sample
from benchlib.ml.contracts.loading import Feed
from benchlib.ml.loading import feeds
from benchlib.ml.loading.checks import some
from benchlib.ml.loading.opening import Opener
from benchlib.ml.loading.tally import Delivery, Tally, as_array, blocks_of, dtype_name
from benchlib.ml.loading.timing import Run, close
from benchlib.ml.modalities import named_inputs


# Do a batch's inputs have the parts, shapes and dtypes that its samples have?
def check_layout(count: int, parts: Sequence[tuple[str, tuple[int, ...], str]], example: Any) -> None:
    """`parts` has the name, shape and dtype of each part of a batch of `count`. `example` is one sample's inputs."""
    wanted, names = named_inputs(example), sorted(name for name, _, _ in parts)
    if names != sorted(wanted):
        raise Invalid(f"wrong parts: a batch held {', '.join(names) or 'nothing'}, not {', '.join(sorted(wanted))}")
    for name, shape, dtype in parts:
        what = f"`{name}` inputs" if wanted is example else "inputs"
        if shape != (count, *wanted[name].shape):
            raise Invalid(f"wrong shape: {count} ids came with {what} of {shape}, not {(count, *wanted[name].shape)}")
        if dtype != dtype_name(wanted[name]):
            raise Invalid(f"wrong dtype: the {what} are {dtype}, not {dtype_name(wanted[name])}")


_CHECKS = ("labels", "shape", "dtype", "pixels")


def verify_content(opener: Opener, run: Run, outcome: Outcome) -> None:
    data, feed, epochs = run.source.encoded, run.source.feed, [epoch.delivery for epoch in run.epochs]
    if not (epochs[0].ids and data and feed):
        why = "the samples are your own, with no reference" if epochs[0].ids else "the batches carry no ids"
        content = "tokens" if blocks_of(run.source) or epochs[0].places else _CHECKS[-1]
        outcome.unchecked |= dict.fromkeys((*_CHECKS[:-1], content), why)
        return
    labels, prepare = data.labels(), feeds.make_transform(feeds.without_random_steps(opener.task), data)
    for epoch in epochs:
        _check_labels(epoch, labels, feed)
    outcome.checks.append("labels")
    example = prepare(Sample(0, data.probe(0), labels[0])).inputs
    if not (hasattr(example, "shape") or modalities.find(data.modality).has_named_inputs):
        outcome.unchecked |= dict.fromkeys(_CHECKS[1:], "your transform gives something else than one array")
        return
    for count, parts in (layout for epoch in epochs for layout in epoch.layouts):
        check_layout(count, parts, example)
    outcome.checks += ["shape", "dtype"]

    def expected(sample_id: int) -> Batch:
        return Batch(*map(as_array, prepare(Sample(sample_id, data.probe(sample_id), labels[sample_id]))))

    timed, again = [epoch.probed for epoch in epochs], partial(_without_random_steps, opener, data)
    probes = modalities.Probes(data, timed, expected, again, feed.standard, run.source.own_pixels, prepare)
    modalities.find(data.modality).verify(probes, outcome)
    if run.audits:
        _check_every_token(run, outcome)


def _check_every_token(run: Run, outcome: Outcome) -> None:
    seen, changed = (
        sum(audit.blocks for audit in run.audits),
        [block for audit in run.audits for block in audit.changed],
    )
    if changed:
        raise Invalid(f"changed tokens: {len(changed)} of {seen} blocks differ from the source ({some(changed)})")
    if seen < (1 if run.bound else sum(run.epochs[0].delivery.sizes)):
        outcome.unchecked["tokens"] = f"the further pass that checks them delivered only {seen} blocks"
    else:
        outcome.checks.append("tokens")


def _check_labels(epoch: Delivery, labels: list[Any], feed: Feed) -> None:
    if len(epoch.labels) != len(epoch.ids):
        raise Invalid(f"wrong labels: {len(epoch.ids)} samples came with {len(epoch.labels)} labels")
    pairs = zip(epoch.ids, epoch.labels, strict=True)
    if wrong := [id_ for id_, found in pairs if not feed.labels.matches(labels[id_], found, bool(feed.standard))]:
        raise Invalid(f"wrong labels: {len(wrong)} of {len(epoch.ids)} samples were mislabelled ({some(wrong)})")


def _without_random_steps(opener: Opener, data: Converted) -> modalities.Probed:
    task, ids = feeds.without_random_steps(opener.task), range(min(LEADING_PROBES, data.samples))
    changes = {} if opener.own_loader else {"shuffle": False, "workers": 0, "batch_size": len(ids)}
    source = replace(opener, task=replace(task, settings=task.settings | changes), ids=ids).open()
    tally, count = Tally(source), 0
    for batch in source.epoch(0):
        if (count := count + tally.add(batch)) >= len(ids):
            break
    close(source)
    return tally.finish().probed
