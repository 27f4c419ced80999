"""Models and operators whose time, memory or fault is known, for specs to name."""

import time

import torch


class _Pause(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        time.sleep(0.1)
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(0.2)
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
    deadline = time.perf_counter() + 0.05
    while time.perf_counter() < deadline:
        pass
    return values + values


def double(values):
    return 2 * values
