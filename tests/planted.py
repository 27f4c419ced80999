"""Data, models and steps whose behaviour is known, for specs to name."""

import os
import time

import torch

CLASSES = 10


def one_hot(samples=100):
    """The input is the label, so a model that passes it on is right."""
    return [(torch.eye(CLASSES)[index % CLASSES], index % CLASSES) for index in range(samples)]


class Pupil(torch.nn.Module):
    """Wrong about everything until it has taken `steps`, and then right."""

    def __init__(self, steps, step_seconds=0, evaluation_seconds=0, nan_after=None):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.rand(CLASSES) / 100)
        self.left, self.taken, self.nan_after = steps, 0, nan_after
        self.seconds = {True: step_seconds, False: evaluation_seconds}

    def forward(self, inputs):
        time.sleep(self.seconds[self.training])
        self.taken += self.training
        outputs = self.bias + 5 * (inputs if self.taken >= self.left else inputs.roll(1, 1))
        return outputs * float("nan") if self.nan_after and self.taken > self.nan_after else outputs


class Spy(torch.optim.SGD):
    def step(self):
        with open(os.environ["SPY"], "a") as stream:
            print(self.param_groups[0]["lr"], file=stream)
        super().step()


def whole_step(model, inputs, targets, optimizer):
    loss = torch.nn.functional.cross_entropy(model(inputs), targets)
    loss.backward()
    optimizer.step()
    return loss.item()


def sleeper(inputs, seconds, wrong=0):
    """Mistakes the first `wrong` classes for the last."""
    deadline = time.perf_counter() + seconds
    time.sleep(seconds / 2)
    outputs = torch.where(inputs[:, :wrong].sum(1, keepdim=True) > 0, torch.eye(CLASSES)[-1], inputs)
    while time.perf_counter() < deadline:  # a sleep alone overshoots on a busy machine
        pass
    return outputs


def sociable(inputs):
    """Right only in a batch of 16."""
    return inputs if len(inputs) == 16 else inputs.roll(1, 1)


class Fickle(torch.nn.Module):
    """Gives other answers in half precision."""

    def forward(self, inputs):
        return inputs if inputs.dtype == torch.float32 else -inputs


def reader():
    """A tiny untrained BERT, whose windows hold 48 tokens."""
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "where", "is", "it", "by", "the", "nothing", "here", "."]
    words += ["red", "door", "blue", "window"]
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)}, model_max_length=48)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(words), max_position_embeddings=48, **sizes)
    return transformers.BertForQuestionAnswering(config), tokenizer
