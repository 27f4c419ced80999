"""A model's quality on all held-out items."""

import torch

from benchlib.core.contracts import Invalid
from benchlib.data.learning.learner import Learner
from benchlib.modalities.problem import Problem
from benchlib.trial.ranks import Group


def evaluate(learner: Learner, problem: Problem, group: Group) -> dict[str, float]:
    """On all ranks together, each of which takes a share. It uses the module itself, not its compiled form."""
    count, size = len(problem), problem.evaluation_batch
    share = range(count * group.rank // group.size, count * (group.rank + 1) // group.size)
    groups = [share[start : start + size] for start in range(0, len(share), size)]
    learner.share_buffers()
    learner.module.eval()
    predictions = []
    with torch.no_grad(), learner.arithmetic():
        for indices, inputs in zip(groups, problem.batches(groups), strict=True):
            outputs = learner.module(inputs.to(group.device))
            predictions += problem.predictions(indices, outputs)
            if outputs.isnan().any():
                raise Invalid("the model's outputs turned NaN; lower `learning_rate`")
    learner.module.train()
    return problem.scores([each for part in group.gather(predictions) for each in part])
