"""Loaders of one's own over tokens, with a choice of faults and of batches."""

import random
import time
from types import SimpleNamespace

import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate, get_worker_info

from benchlib import Batch

# Twelve documents, with 78 tokens.
DOCUMENTS = [list(range(1, length + 1)) for length in range(1, 13)]


class Shards(IterableDataset):
    def __init__(self, dataset, fault):
        self.dataset, self.fault = dataset, fault

    def __iter__(self):
        worker, shards = get_worker_info(), [range(start, len(self.dataset), 4) for start in range(4)]
        mine = shards if self.fault == "same blocks" else shards[worker.id :: worker.num_workers]
        order = [index for shard in mine for index in (shard[:-1] if self.fault == "tails" else shard)]
        random.shuffle(order)
        for block, tokens, length in map(self.dataset.__getitem__, order):
            if self.fault == "last tokens":
                tokens[length - 1] = 0
            yield (tokens, length) if self.fault == "no ids" else Batch(block, tokens, length)


def sharded(dataset, batch_size, fault=None):
    return DataLoader(Shards(dataset, fault), batch_size, num_workers=2)


def padded(documents, width=None):
    width = width or max(map(len, documents))
    tokens = torch.tensor([each + [0] * (width - len(each)) for each in documents])
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long()}


def documents(sequence_length=None, form="mapping"):
    def collate(batch):
        parts = padded(batch, sequence_length)
        return {
            "mapping": parts,
            "object": SimpleNamespace(**parts),
            "nested": {"net": parts, "lengths": list(map(len, batch))},
            "lists": {name: part.tolist() for name, part in parts.items()},
            "ragged": {"input_ids": batch},
            "pair": (parts["input_ids"], parts["input_ids"]),
            "float mask": parts | {"attention_mask": parts["attention_mask"].float()},
            "added mask": parts | {"attention_mask": (1 - parts["attention_mask"]) * -1e9},
            "embedded": {"input_ids": torch.randn(*parts["input_ids"].shape, 8)},
            "square mask": parts | {"attention_mask": torch.ones(len(batch), 5, 5)},
        }[form]

    return DataLoader(DOCUMENTS, 4, collate_fn=collate)


def flattened():
    """As for attention without padding, where no part's length is the number of documents."""
    for start in (0, 4, 8):
        tokens = torch.tensor(sum(DOCUMENTS[start : start + 4], []))  # noqa: RUF017
        yield {"input_ids": tokens[None], "ends": torch.arange(5)}


def paced(waits):
    """Two batches that take long to count, and 10 ms each to compute or to wait for."""
    batch = {"input_ids": [[1]] * 30_000}
    for _ in range(2):
        due = time.perf_counter() + 0.01
        while (left := due - time.perf_counter()) > 0:
            if waits:
                time.sleep(left)
        yield batch


class Resumed:
    def __init__(self, starts_again=False):
        self.starts_again, self.place = starts_again, 0

    def __iter__(self):
        for batch in list(flattened())[self.place :]:
            self.place += 1
            yield batch
        self.place = 0

    def state_dict(self):
        return self.place

    def load_state_dict(self, state):
        self.place = 0 if self.starts_again else state


class Unsharded(IterableDataset):
    def __iter__(self):
        return (default_collate([torch.full((4,), number)] * 2) for number in range(6))


def unsharded():
    return DataLoader(Unsharded(), None, num_workers=2)


def items():
    return [{name: part[0] for name, part in padded([each], 16).items()} for each in DOCUMENTS]


def model(classes):
    return torch.nn.Sequential(torch.nn.Embedding(classes, 4), torch.nn.Linear(4, classes))
