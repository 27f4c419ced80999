"""Language models of a user's own, honest and faulty, and datasets of dicts."""

from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

WORDS, WIDTH = 50, 16


class Bigram(nn.Module):
    def __init__(self, fault=None, dropout=0.0):
        super().__init__()
        self.fault, self.table = fault, nn.Embedding(WORDS, WIDTH)
        self.block = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Dropout(dropout))
        self.head = nn.Linear(WIDTH, WORDS)
        if fault == "zero head":
            nn.init.zeros_(self.head.weight)

    def forward(self, input_ids, labels):
        hidden = self.table(input_ids * 0 if self.fault == "blind" else input_ids)
        hidden = (
            checkpoint(self.block, hidden, use_reentrant=False) if self.fault == "recomputes" else self.block(hidden)
        )
        logits = self.head(hidden + torch.rand(WIDTH) if self.fault == "noisy" else hidden)
        loss = functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        return SimpleNamespace(loss=None if self.fault == "no loss" else loss, logits=logits)


class TakesADict(Bigram):
    def forward(self, batch):
        return {"loss": super().forward(batch["input_ids"], batch["labels"]).loss}


class TakesOtherNames(Bigram):
    def forward(self, words, answers):
        return super().forward(words, answers)


class Deaf(Bigram):
    """It accepts the settings, and carries on as before."""

    def set_attn_implementation(self, name):
        pass

    def activation_checkpointing_enable(self):
        pass


class SkipsPadding(Bigram):
    def forward(self, input_ids, attention_mask, labels):
        kept = attention_mask.bool()
        return functional.cross_entropy(self.head(self.block(self.table(input_ids[kept]))), labels[kept])


def with_a_scalar():
    (model := Bigram()).temperature = nn.Parameter(torch.tensor(1.0))
    return model


def in_place():
    (model := Bigram()).block[1] = nn.ReLU(inplace=True)
    return model


def in_bfloat16():
    return Bigram().bfloat16()


def loss(model, batch):
    return model(batch["input_ids"], batch["labels"]).loss


def lines(ragged=False):
    tokens = torch.randint(WORDS, (20, 6)).tolist()
    tokens[3] += [0] * ragged
    return [{"text": "some words", "input_ids": each, "labels": each} for each in tokens]


def padded():
    """Of each 48 positions, 18 hold a token."""
    tokens = torch.randint(WORDS, (8, 6))
    masks = torch.arange(6) < torch.tensor([6, 6, 1, 1, 1, 1, 1, 1])[:, None]
    return [
        {"input_ids": each, "attention_mask": mask.long(), "labels": each.masked_fill(~mask, -100)}
        for each, mask in zip(tokens, masks, strict=True)
    ]


def _with_sharding(change):
    from benchlib.ml.frameworks import _sharding

    honest = _sharding.fully_shard
    _sharding.fully_shard = lambda unit, mesh: change(honest, unit, mesh)
    return Bigram()


def unsharded():
    return _with_sharding(lambda shard, unit, mesh: shard(unit, mesh=mesh, ignored_params=_tables(unit)))


def _tables(unit):
    return {each.weight for each in unit.modules() if isinstance(each, nn.Embedding)}


def summed():
    """The ranks' gradients are added, and not averaged."""

    def change(shard, unit, mesh):
        shard(unit, mesh=mesh).set_gradient_divide_factor(1)
        unit.set_force_sum_reduction_for_comms(True)

    return _with_sharding(change)
