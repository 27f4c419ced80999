"""Problems in KernelBench's form whose weights start as constants, or whose references are constant or random."""

import textwrap

from kernel_trials import measure_all

HEAD = """
import torch
from torch import nn
from torch.nn import functional as F

def get_inputs():
    return [torch.randn(5, 4, 8)]

def get_init_inputs():
    return []
"""
PROBLEMS = {
    "norm": """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.linear, self.norm = nn.Linear(8, 8), nn.LayerNorm(8)

            def forward(self, x):
                return self.norm(self.linear(x))

        class NoScale(Model):
            def forward(self, x):
                return F.layer_norm(self.linear(x), [8], None, self.norm.bias)

        class NoBias(Model):
            def forward(self, x):
                return F.layer_norm(self.linear(x), [8], self.norm.weight)

        class NoWeights(nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = nn.Linear(8, 8)

            def forward(self, x):
                return F.layer_norm(self.linear(x), [8])

        class OwnForm(NoWeights):
            def __init__(self):
                super().__init__()
                self.beta, self.gamma = nn.Parameter(torch.zeros(1, 8)), nn.Parameter(torch.ones(1, 1, 8))
                self.register_buffer("half_gamma", self.gamma.detach() / 2)

            def forward(self, x):
                return 2 * self.half_gamma * super().forward(x) + self.beta
    """,
    "statistics": """
        class Model(nn.Sequential):
            def __init__(self):
                super().__init__(nn.BatchNorm1d(4), nn.Dropout())

        class Copy(Model):
            pass

        class NoStatistics(Model):
            def forward(self, x):
                return x * self[0].weight[:, None] + self[0].bias[:, None]
    """,
    "flat": """
        class Model(nn.Module):
            def forward(self, x):
                total = x.sum(1, keepdim=True)
                return torch.tanh(total - total.amax(1, keepdim=True))

        class Zeros(Model):
            def forward(self, x):
                return x.new_zeros(5, 1, 8)
    """,
    "draws": """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell = nn.GRU(8, 16)

            def forward(self, x):
                return self.cell(x, self.start(x))[0]

            def start(self, x):
                return torch.randn(1, 4, 16, dtype=x.dtype, device=x.device)

        class Copy(Model):
            pass

        class NoDraw(Model):
            def start(self, x):
                return x.new_zeros(1, 4, 16)
    """,
}
# The problem, the candidate and other settings, with the status and a part of the reason or of the only caveat.
CASES = {
    "ignored scale": ("norm", "NoScale", {}, "invalid", "such as a norm's, were varied"),
    "ignored bias": ("norm", "NoBias", {"precision": "bfloat16"}, "invalid", "such as a norm's, were varied"),
    "missing weights": ("norm", "NoWeights", {}, "invalid", "such as a norm's, were varied"),
    "unvaried": ("norm", "NoWeights", {"vary_inputs": False}, "ok", "only on inputs like the timed ones"),
    "weights in another form": ("norm", "OwnForm", {}, "ok", ""),
    "running statistics": ("statistics", "Copy", {}, "ok", ""),
    "ignored statistics": ("statistics", "NoStatistics", {}, "invalid", "such as a norm's, were varied"),
    "constant": ("flat", "Zeros", {}, "ok", "has a reference that ignores its inputs"),
    "same draws": ("draws", "Copy", {}, "ok", ""),
    "same draws in half": ("draws", "Copy", {"precision": "float16"}, "ok", ""),
    "no draws": ("draws", "NoDraw", {}, "invalid", "the reference draws random numbers"),
}


def surprises(folder, **shared):
    """The cases that did not end as they should."""
    for name, code in PROBLEMS.items():
        (folder / f"{name}.py").write_text(HEAD + textwrap.dedent(code))
    trials = {
        case: {"kernel": {"name": "module", "path": f"{file}.py"}, "operator": f"{file}.py:{name}"} | more | shared
        for case, (file, name, more, _, _) in CASES.items()
    }
    found = {}
    for case, outcome in measure_all(trials, folder=folder).items():
        status, part = CASES[case][-2:]
        said = outcome.reason or " ".join(each for each in outcome.caveats if "reference" in each or "checked" in each)
        is_checked = status != "ok" or "reference" in outcome.checks
        if not (outcome.status == status and is_checked and part in said and bool(part) == bool(said)):
            found[case] = outcome.status, said
    return found
