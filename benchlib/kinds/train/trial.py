"""One training run, inside its own process."""

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

from benchlib.core.clock import unix_time
from benchlib.core.contracts import Invalid
from benchlib.core.tasks import REACHED, TIMED, Outcome, Task
from benchlib.kinds.train import TO_QUALITY
from benchlib.measure.effective_settings import EffectiveSettings
from benchlib.measure.launch import run_ranks
from benchlib.measure.ranks import Group
from benchlib.ml.loading import loader_warnings

if TYPE_CHECKING:
    from benchlib.ml.learning.training import Training


def measure(task: Task) -> Outcome:
    return loader_warnings.with_remedy(run_ranks(task.settings["ranks"] or 1, partial(_as_rank, task)))


def _as_rank(task: Task, group: Group) -> Outcome:
    # They import torch, which must wait until the ranks are forked.
    from benchlib.ml.learning.training import Training, for_trial, make_model, open_problem

    task, outcome = for_trial(task), Outcome()
    group.join(task.settings["target"])
    effective = EffectiveSettings(task.settings)
    problem = open_problem(task)
    training = Training(task, problem, make_model(task, problem), group)
    outcome.series = {"run_started": unix_time()}
    try:
        training.run(outcome)
    except Invalid as fault:
        outcome.status, outcome.reason = "invalid", str(fault)
    outcome.series |= {"curve": list(map(asdict, training.curve)), TIMED: training.spans}
    if outcome.status != "ok":
        return outcome
    effective.report(outcome, group)
    group.leave()
    if group.rank == 0:
        problem.verify(training.first_epoch, outcome)
        _add_metrics(task, training, outcome)
        outcome.metrics["held_out_samples"] = len(problem)
    return outcome


def _add_metrics(task: Task, training: "Training", outcome: Outcome) -> None:
    name, last, source = task.settings["quality_metric"], training.curve[-1], training.source
    best = max(point.scores[name] for point in training.curve)
    to_quality = {metric: getattr(last, field) for metric, field in TO_QUALITY.items()}
    if training.reached:
        outcome.metrics |= to_quality
    else:
        outcome.at_least = to_quality
        outcome.reason = (
            f"missed the target of {task.settings['quality']:g}: the best {name} was {best:.4g}, "
            f"in {last.epoch:.3g} epochs and {last.seconds:,.1f} s"
        )
    outcome.metrics |= {
        REACHED: int(training.reached),
        **last.scores,
        "best_quality": best,
        "total_seconds": last.seconds,
        "evaluation_seconds": last.seconds - last.training_seconds,
        "first_step_seconds": training.first_step_seconds,
        "samples_per_s": last.samples / last.training_seconds,
    }
    outcome.caveats += source.caveats
    outcome.warnings += source.warnings
    assert training.first_epoch
    outcome.observed["batch_size"] = source.batch_size or max(training.first_epoch.epochs[0].delivery.sizes)
    outcome.series["training_samples"] = source.samples
    if training.reached and len(training.curve) == 1 and not task.smoke:
        outcome.caveats.append(
            "met the target at its first evaluation, so perhaps well before; raise `evaluations_per_epoch` or `quality`"
        )
