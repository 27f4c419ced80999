"""Kernels with inputs of the user's own, and problems in KernelBench's form."""

import pytest
import torch
from kernel_trials import measure_all
from project import browse

from benchlib.ml import catalog

OPS = """
    import functools
    import torch

    def inputs(rows, width=8):
        scores = torch.randn(rows, 2 * width)[:, ::2]
        return {"scores": scores, "picks": {"columns": [torch.randint(width, (rows, 1))]}, "scale": 0.5}

    def pick(scores, picks, scale):
        assert scores.stride() == (16, 2) and picks["columns"][0].dtype == torch.int64 and scale == 0.5
        return scores.gather(1, picks["columns"][0]) * scale

    def half_pick(scores, **others):
        assert scores.dtype == torch.bfloat16
        return pick(scores, **others)

    def flops(rows):
        return 3 * rows

    def traffic(rows, dtype):
        return rows * (8 + 2 * dtype.itemsize)

    def lookup_inputs():
        return table(), torch.randint(200_000, (16,))

    @functools.cache
    def table():
        return torch.randn(200_000, 64)

    def gather(table, rows):
        return table[rows]

    def update_inputs():
        return torch.randn(64), torch.randn(64)

    def update(weights, gradient):
        weights.sub_(gradient, alpha=0.1)

    def scaled(x, bytes, outputs):
        return x * bytes
"""

PROBLEM = """
    import time
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self, shape):
            super().__init__()
            assert shape == (8, 24) and height == 4096
            self.linear, self.dropout = nn.Linear(*shape), nn.Dropout(0.5)

        def forward(self, x):
            assert len(x) == 2
            deadline = time.perf_counter() + 0.004
            while time.perf_counter() < deadline:
                pass
            return self.dropout(self.linear(x)).relu()

    batch_size = 4096
    height = width = 4096
    shape = (width, 3 * width)

    def get_inputs():
        return [torch.rand(batch_size, width)]

    def get_init_inputs():
        return [shape]
"""
CANDIDATE = """
    import time
    import torch
    from torch import nn

    class ModelNew(nn.Module):
        def __init__(self, shape):
            super().__init__()
            self.matrix, self.shift = nn.Parameter(torch.randn(shape[::-1])), nn.Parameter(torch.randn(shape[1]))

        def forward(self, x):
            deadline = time.perf_counter() + PAUSE
            while time.perf_counter() < deadline:
                pass
            return torch.addmm(self.shift, x, self.matrix.T).RELU
"""


def test_inputs_of_any_form_with_amounts_that_follow_a_sweep(project):
    project.write("ops.py", OPS)
    project.write(
        "spec.yaml",
        """
        kind: kernel
        kernel: {name: ops.py:half_pick, make_inputs: ops.py:inputs, reference: ops.py:pick}
        kernel.flops: ops.py:flops
        kernel.bytes: ops.py:traffic
        precision: bfloat16
        matrix: {kernel.rows: [10, 1000]}
        min_seconds: 0.02
        repeats: 1
        """,
    )
    assert "guess" not in project.run_warm()
    rows = project.table("trials")
    assert [(row["operator"], float(row["flops"])) for row in rows] == [
        ("ops.py:half_pick", each) for each in (30, 3000)
    ]
    assert [float(row["flops_per_byte"]) for row in rows] == [3 / 12] * 2
    assert project.table("summary")[0]["metric"] == "tflops"


@pytest.mark.slow
@pytest.mark.parametrize("inputs", ["shapes: [[64], [64]]", "make_inputs: ops.py:update_inputs"])
def test_without_flops_the_headline_is_the_time(project, inputs):
    project.write("ops.py", OPS)
    project.write(
        "spec.yaml",
        f"kind: kernel\nkernel: {{name: ops.py:update, reference: ops.py:update, outputs: [0], {inputs}}}\n"
        "matrix: {fresh_inputs: [true, false]}\ncompare: {axis: fresh_inputs}\nmin_seconds: 0.02\nrepeats: 1",
    )
    output = project.run_warm()
    assert "s a call" in output and "TFLOP/s" not in output
    assert [row["metric"] for row in project.table("summary") if row["verdict"]] == ["seconds_per_call"] * 2
    assert project.headline("tflops", "fresh_inputs")["true"]["note"] == "the kernel has no `flops`"


@pytest.fixture(scope="module")
def outcomes(shared_project):
    shared_project.write("ops.py", OPS)
    cases = {
        "gather": {"name": "ops.py:gather", "make_inputs": "ops.py:lookup_inputs"},
        "embedding": {"name": "embedding", "tokens": 256, "vocabulary": 200_000, "size": 64},
        "namesake": {"name": "ops.py:scaled", "shapes": [[4]], "flops": 4, "bytes": 2, "outputs": "both"},
        "misspelt": {"name": "ops.py:pick", "make_inputs": "ops.py:inputs", "rows": 4, "widht": 8},
        "in place": {
            "name": "ops.py:update",
            "make_inputs": "ops.py:update_inputs",
            "outputs": [0],
            "reference": "ops.py:update",
        },
        "undeclared": {"name": "ops.py:update", "make_inputs": "ops.py:update_inputs"},
    }
    return measure_all({key: {"kernel": kernel} for key, kernel in cases.items()}, folder=shared_project.folder)


def test_a_gather_does_not_count_its_whole_table(outcomes):
    own, builtin = outcomes["gather"], outcomes["embedding"].metrics
    assert "rests on the guess" in own.unmeasured["roofline_share"] and "gb_per_s" not in own.metrics
    assert builtin["gb_per_s"] * 1e9 * builtin["seconds_per_call"] == pytest.approx(256 * (8 + 2 * 4 * 64), rel=0.001)


def test_an_output_that_is_updated_is_read_and_written(outcomes):
    metrics = outcomes["in place"].metrics
    assert metrics["gb_per_s"] * 1e9 * metrics["seconds_per_call"] == pytest.approx(3 * 64 * 4)


def test_mistakes_in_a_trial_are_named(outcomes):
    assert "`bytes` is an option of benchlib's" in outcomes["namesake"].reason
    assert outcomes["misspelt"].reason.endswith("does not take it; did you mean width?")
    assert "name what it writes to in `outputs`" in outcomes["undeclared"].reason


def test_a_cache_shows_each_query_what_it_would_see_in_the_whole_sequence():
    options = {"batch": 1, "heads": 4, "size": 8, "causal": True, "kv_heads": 2}
    queries, (keys, values) = torch.randn(1, 4, 10, 8), torch.randn(2, 1, 2, 10, 8)
    repeated = (each.repeat_interleave(2, 1) for each in (keys, values))
    whole = torch.nn.functional.scaled_dot_product_attention(queries, *repeated, is_causal=True)
    for length, pairs in ((1, 10), (3, 8 + 9 + 10)):
        operation = catalog.kernel("attention").build(options | {"length": length, "cached": 10 - length}, "forward", 1)
        assert operation.flops == 4 * 4 * pairs * 8
        for function in (operation.function, operation.reference):
            torch.testing.assert_close(function(queries[:, :, -length:], keys, values), whole[:, :, -length:])


@pytest.mark.slow
def test_problems_are_counted_by_their_verdicts(project):
    for name, pause, relu in (("quick", 0, "relu()"), ("slow", 0.012, "relu()"), ("wrong", 0, "abs()")):
        project.write(f"problems/1_{name}.py", PROBLEM)
        project.write(f"new/1_{name}.py", CANDIDATE.replace("PAUSE", str(pause)).replace("RELU", relu))
    project.write(
        "spec.yaml",
        """
        kind: kernel
        kernel: {name: module, sizes: {batch_size: 2, width: 8}}
        matrix:
          kernel.path: [problems/1_quick.py, problems/1_slow.py, problems/1_wrong.py]
          operator: [torch, "new/{problem}.py:ModelNew"]
        compare: {axis: operator}
        threads: 1
        min_seconds: 0.05
        repeats: 4
        """,
    )
    said = "is correct on 2 of 3 problems (67%), and correct and clearly faster on 1 (33%)"
    assert said in " ".join(project.run(status=1).split())
    shares = {row["faster_than"]: int(row["count"]) for row in project.table("shares")}
    assert shares == {"": 2, "1": 1, "1.5": 1, "2": 1, "3": 1}
    with browse(project.report) as page:
        assert said in page.inner_text("body") and page.complaints == []
    project.edit("new/1_wrong.py", "abs()", "relu()")
    project.edit("problems/1_slow.py", "0.004", "0.005")
    assert project.plan()["to_run"] == 2 * 2 * 4


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        (
            "{name: module, path: p.py, sizes: {batch: 2}}",
            "spec.yaml:2: p.py does not set `batch`; did you mean batch_size?",
        ),
        ("{name: module, path: ops.py}", "ops.py defines no `Model`"),
        ("{name: module, path: q.py}", "there is no Python file"),
        ("{name: ops.py:pick, make_inputs: inputs}", "spec.yaml:2: `inputs` names no function"),
        ("{name: ops.py:pick, make_inputs: ops.py:inputs, outputs: 0}", "write it like [2]"),
        ("{name: ops.py:pick, shapes: [[4]], flops: -1}", "`-1` names no amount"),
        ("{name: attention, length: 4, kv_heads: 3}", "let `kv_heads` divide `heads`"),
    ],
)
def test_mistakes_in_a_spec_are_named(project, kernel, complaint):
    project.write("ops.py", OPS)
    project.write("p.py", PROBLEM)
    project.write("spec.yaml", f"kind: kernel\nkernel: {kernel}")
    assert complaint in project.quick("check", "spec.yaml", status=2)


def test_a_problems_label_shows_its_sizes_only_where_they_tell_it_apart(project):
    for name in "ab":
        project.write(f"{name}.py", PROBLEM)
    for second, shows in (("b", False), ("a", True)):
        kernels = [
            {"name": "module", "path": f"{name}.py", "sizes": {"width": n}} for n, name in enumerate(["a", second])
        ]
        project.write("spec.yaml", f"kind: kernel\nmatrix: {{kernel: {kernels}}}")
        assert ("sizes" in project.quick("plan", "spec.yaml")) == shows
