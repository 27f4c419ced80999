"""Data, models and steps whose behaviour is known, for specs to name."""

import itertools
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


class Remembering(torch.nn.Module):
    """Takes 10 ms, and for an input that it has met at least `visits` times only a `share` of that."""

    def __init__(self, key, share=0, visits=1, room=10**6, last_only=False, in_place=False):
        super().__init__()
        self.keys, self.met = KEYS[key], {}
        self.share, self.visits, self.room, self.last_only, self.in_place = share, visits, room, last_only, in_place

    def forward(self, inputs):
        keys = self.keys(inputs)
        wait(0.01 * (self.share if all(self.met.get(key, 0) >= self.visits for key in keys) else 1))
        if self.last_only:
            self.met = {}
        self.met |= {key: self.met.get(key, 0) + 1 for key in keys if key in self.met or len(self.met) < self.room}
        return inputs.mul_(2) if self.in_place else inputs


class Stale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.outputs = {}

    def forward(self, inputs):
        return self.outputs.setdefault(id(inputs), inputs.clone())


KEYS = {
    "bytes": lambda inputs: [inputs.float().numpy().tobytes()],
    "items": lambda inputs: [each.numpy().tobytes() for each in inputs],
    "sum": lambda inputs: [float(inputs.sum())],
    "object": lambda inputs: [inputs],
    "id": lambda inputs: [id(inputs)],
    "address": lambda inputs: [inputs.data_ptr()],
    "nothing": lambda inputs: [object()],
}


def wait(seconds):
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        pass


def blanks(samples):
    return [(torch.zeros(CLASSES), 0)] * samples


def remembering_reader(key):
    model, tokenizer = reader()
    cache = Remembering(key)

    def consult(_, arguments, named):
        cache(named["input_ids"])

    model.register_forward_pre_hook(consult, with_kwargs=True)
    return model, tokenizer


class Paced(torch.nn.Module):
    """Its calls take `first` milliseconds, each repeated `each` times, and then the `later` ones in turn."""

    def __init__(self, later, first=(), each=1, wrong_after=None):
        super().__init__()
        self.milliseconds = itertools.chain((one for one in first for _ in range(each)), itertools.cycle(later))
        self.calls, self.wrong_after = 0, wrong_after

    def forward(self, inputs):
        wait(next(self.milliseconds) / 1000)
        self.calls += 1
        return inputs.roll(1, 1) if self.wrong_after and self.calls > self.wrong_after else inputs


def quicker_when_sure(inputs):
    wait(0.002 if inputs.max() == 1 else 0.01)
    return inputs


def pooling(inputs):
    """A processor's branch predictor makes this much quicker on an input that it has just met."""
    return torch.nn.functional.max_pool2d(inputs, 3).flatten(1)


def noise(samples):
    return [(torch.randn(3, 64, 64), 0) for _ in range(samples)]


def narrow():
    return torch.nn.Linear(CLASSES, 2)


def picky(inputs):
    assert inputs.max() == 1
    return inputs
