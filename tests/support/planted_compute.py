"""Models and operators whose time, memory or fault is known, for specs to name."""

import itertools
import os
import time
from pathlib import Path

import torch


def _account(name, started):
    """Its own account of its time, which holds however busy the machine is."""
    with Path(os.environ["ACCOUNTS"], name).open("a") as file:
        print(time.perf_counter() - started, file=file)


class _Pause(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        started = time.perf_counter()
        time.sleep(0.1)
        _account("forward", started)
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        started = time.perf_counter()
        time.sleep(0.2)
        _account("backward", started)
        return gradient


class Sleeper(torch.nn.Sequential):
    """0.1 s forward and 0.2 s backward, with a second more in its first step."""

    def __init__(self):
        super().__init__(torch.nn.Linear(100, 1000), torch.nn.Tanh(), torch.nn.Linear(1000, 10))
        self.is_new = True

    def forward(self, inputs):
        time.sleep(self.is_new)
        self.is_new = False
        return _Pause.apply(super().forward(inputs))


class Hog(torch.nn.Linear):
    """Holds 10 MB for each sample."""

    def __init__(self):
        super().__init__(4, 2)

    def forward(self, inputs):
        self.held = torch.ones(len(inputs), 2_500_000)
        return super().forward(inputs)


def pairs():
    return [(torch.full((4,), index / 10), index % 2) for index in range(10)]


def one_wrong_value(first, second):
    result = first @ second
    result[3, 5] = 0
    return result


def rounded_factors(first, second):
    return first.bfloat16().float() @ second


_remembered = []


def remembering(first, second):
    if not _remembered:
        _remembered.append(first @ second)
    return _remembered[0]


def slow_double(values):
    started = time.perf_counter()
    while time.perf_counter() < started + 0.05:
        pass
    _account("slow_double", started)
    return values + values


def double(values):
    return 2 * values


_calls = itertools.count(1)


def slow_start(first, second):
    started = time.perf_counter()
    time.sleep(0.3 if next(_calls) <= 5 else 0.003)
    _account("slow_start", started)
    return first @ second


def rounding_for_a_moment(first, second):
    torch.set_float32_matmul_precision("high")
    torch.set_float32_matmul_precision("highest")
    return first @ second


class Overriding(torch.nn.Linear):
    """One setting in its constructor, one in each step, and one only while a step runs."""

    def __init__(self):
        super().__init__(4, 2)
        torch.use_deterministic_algorithms(True)

    def forward(self, inputs):
        torch.set_float32_matmul_precision("high")
        torch.set_num_threads(2)
        outputs = super().forward(inputs)
        torch.set_num_threads(1)
        return outputs


class Witness(torch.nn.Linear):
    """Writes down the weights that each step meets."""

    def __init__(self):
        super().__init__(4, 2)

    def forward(self, inputs):
        with Path(os.environ["ACCOUNTS"], "weights").open("a") as file:
            print(self.weight.tolist(), file=file)
        return super().forward(inputs)


class LearnsOnce(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 2)

    def forward(self, inputs):
        outputs = super().forward(inputs)
        return outputs if next(_calls) == 1 else outputs.detach().requires_grad_()


class NanGradient(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.bias.register_hook(lambda gradient: gradient * (torch.nan if next(_calls) > 1 else 1))


class _ScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, values, by):
        context.by = by
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.by, None


def _coarser(values):
    rounded = values.to(torch.bfloat16 if values.dtype == torch.float16 else torch.float8_e4m3fn)
    return values + (rounded.to(values) - values).detach()


class FaultyInHalf(torch.nn.Module):
    """Right in float32. Its first layer's gradient is small, so that a fault there hides in the whole."""

    def __init__(self, fault=None):
        super().__init__()
        self.first, self.last, self.fault = torch.nn.Linear(16, 64), torch.nn.Linear(64, 1000), fault
        self.last.weight.data /= 8
        self.last.bias.data.zero_()

    def forward(self, inputs):
        fault = self.fault if torch.is_autocast_enabled(inputs.device.type) else None
        hidden = self.first(inputs)
        hidden = _coarser(self.first(_coarser(inputs.to(hidden)))) if fault == "coarser" else hidden
        if fault == "frozen layer":
            hidden = _ScaledGradient.apply(hidden, 0)
        outputs = self.last(hidden.tanh())
        outputs = _coarser(outputs) if fault == "coarser" else outputs
        if fault == "scaled gradient":
            outputs = _ScaledGradient.apply(outputs, 1.2)
        return outputs * (1.05 if outputs.dtype == torch.bfloat16 else 1.01) if fault == "scaled output" else outputs


class LayoutWitness(torch.nn.Module):
    """It fails unless images and filters have their channels last, or with `strict` off is wrong only then."""

    def __init__(self, strict=True):
        super().__init__()
        self.convolution, self.scores = torch.nn.Conv2d(3, 4, 3), torch.nn.Linear(4 * 2 * 2, 10)
        self.strict = strict

    def forward(self, inputs):
        are_last = [each.stride(1) == 1 for each in (inputs, self.convolution.weight)]
        pooled = torch.nn.functional.adaptive_avg_pool2d(self.convolution(inputs), 2)
        if self.strict:
            assert all(are_last)
            return self.scores(pooled.flatten(1))
        return self.scores(pooled.as_strided((len(pooled), 16), (16, 1)))  # in memory's order, whatever that is


class Noisy(FaultyInHalf):
    """Dropout as a layer and as a function, stochastic depth, and noise."""

    def __init__(self, fault=None):
        super().__init__(fault)
        self.dropout = torch.nn.Dropout(0.2)

    def forward(self, inputs):
        scores = super().forward(torch.nn.functional.dropout(self.dropout(inputs)))
        kept = scores.new_empty(len(scores), 1).bernoulli_(0.8)
        return torch.nn.functional.dropout(scores, 0.1) * kept * (1 + torch.randn_like(scores) / 10)


class Mixing(FaultyInHalf):
    def forward(self, inputs):
        return super().forward(inputs + inputs[torch.randperm(len(inputs))])


class ClearingSigns(torch.optim.SGD):
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.grad.sign_()
        super().step()
        self.zero_grad()


class LargeInFloat32(torch.nn.Linear):
    """On a card its reference runs out of memory, and the step does not."""

    def __init__(self):
        super().__init__(4, 2)

    def forward(self, inputs):
        if inputs.device.type != "cpu" and not torch.is_autocast_enabled(inputs.device.type):
            inputs.new_empty(1 << 40)
        return super().forward(inputs)


class LayoutBlind(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(4 * 6 * 6, 10))


def spectral():
    return torch.nn.utils.spectral_norm(torch.nn.Linear(64, 64))
