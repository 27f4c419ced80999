"""A plug-in loader over the spec's dataset, with a choice of faults."""

import random

import torch

from benchlib import Batch


def make(dataset, batch_size, seed, fault):
    order = list(range(len(dataset)))
    if fault == "interleaved":
        half = len(order) // 2
        order = [index for pair in zip(order[:half], order[half:], strict=True) for index in pair]
    elif fault == "within_batches":
        order.sort(key=lambda index: (index // batch_size, random.random()))
    elif fault != "unshuffled":
        (random.Random(seed) if fault == "same_order" else random).shuffle(order)
    order = {"drops": order[:-1], "duplicates": [*order[:-1], order[0]]}.get(fault, order)
    size = batch_size // 2 if fault == "batch_size" else batch_size
    for start in range(0, len(order), size):
        ids, inputs, targets = torch.utils.data.default_collate([dataset[i] for i in order[start : start + size]])
        inputs = {"pixels": inputs.roll(1, 0), "dtype": inputs.float(), "shape": inputs[:, :1]}.get(fault, inputs)
        if fault == "mislabels" and start == 0:
            targets[0] += 1
        yield Batch(ids, inputs, targets)
