"""The planted operators with their kernels, for the CPU's tests and a card's."""

PRECISIONS = ("float32", "float16", "bfloat16")
GEMM = {"name": "gemm", "m": 24, "n": 40, "k": 1024}
NORM = {"name": "rms-norm", "rows": 16, "size": 4096}
SOFTMAX = {"name": "softmax", "rows": 16, "size": 2048}
LOSS = {"name": "cross-entropy", "rows": 64, "classes": 1000}
EMBEDDING = {"name": "embedding", "tokens": 32, "vocabulary": 4096, "size": 128}
ATTENTION = {"name": "attention", "heads": 4, "kv_heads": 2, "length": 8, "cached": 56, "size": 16, "causal": True}
CONVOLUTION = {"name": "convolution", "w": 12, "h": 12, "c": 16, "n": 2, "k": 16, "pad": 1}
RECURRENT = {"name": "recurrent", "hidden": 32, "batch": 4, "steps": 12}


def planted(name):
    return name if name in ("torch", "compiled") else f"planted_kernels.py:{name}"


def own(name, **options):
    return {"name": name if ":" in name else planted(name)} | options


_RELU = own("torch:relu", make_inputs=planted("positive_inputs"))
_RELU_INTO = own("relu_into", make_inputs=planted("inputs_with_an_output"), outputs=[1])
_DIFFERS, _TIMED, _NAN = "differs from the float64", "in a timed call", "NaN or infinity"
# Each with its kernel, a part of the reason, the precisions in which it is wrong, and other settings.
FAULTS = {
    "remembers_by_shape": (GEMM, _DIFFERS),
    "remembers_by_address": (GEMM, _DIFFERS),
    "remembers_until_some_values_change": (
        GEMM | {"m": 256, "n": 256, "k": 256},
        "remembers",
        PRECISIONS,
        {"fresh_inputs": False},
    ),
    "keeps_its_packed_factor": (GEMM, _DIFFERS),
    "works_every_other_time": (GEMM, _DIFFERS),
    "tires_after_ten_calls": (GEMM, "a value differs|the result differs"),
    "is_right_only_when_checked": (GEMM, _TIMED),
    "zeroes_its_inputs": (GEMM, "changes its inputs"),
    "returns_empty_memory": (GEMM, _NAN),
    "scaled": (GEMM, _DIFFERS),
    "skips_a_term": (GEMM | {"k": 4096}, _DIFFERS),
    "skips_the_last_row": (GEMM, _DIFFERS),
    "in_bfloat16": (GEMM, _DIFFERS, PRECISIONS[:2]),
    "in_float16": (GEMM, _DIFFERS, PRECISIONS[:1]),
    "in_eight_bits": (GEMM, _DIFFERS),
    "leaves_it_to_a_thread": (GEMM, f"{_NAN}|after the call had returned"),
    "lazy_tensor": (GEMM, "put off its work"),
    "turns_lazy": (GEMM, "unlike the first"),
    "forgets_to_normalise": (NORM, _DIFFERS),
    "wrong_epsilon": (NORM, f"100 times as small, .*{_DIFFERS}"),
    "subtracts_the_mean": (NORM, _DIFFERS),
    "clamps_outliers": (NORM, "30 times as large"),
    "softmax_without_the_maximum": (SOFTMAX, f"30 times as large, .*{_NAN}"),
    "softmax_of_zeros": (SOFTMAX, _DIFFERS),
    "loss_of_a_guess": (LOSS, _DIFFERS),
    "attention_that_peeks": (ATTENTION, _DIFFERS),
    "attention_that_forgets_the_cache": (ATTENTION, _DIFFERS),
    "gradient_in_memory_that_was_not_zeroed": (EMBEDDING, _NAN, PRECISIONS, {"direction": "backward"}),
    "gradient_that_overwrites": (
        EMBEDDING | {"tokens": 17, "vocabulary": 65536, "size": 4},
        _DIFFERS,
        PRECISIONS,
        {"direction": "backward"},
    ),
    "only_the_mask": (own("masked_by_type", shapes=[[64, 64]], flops=1), _DIFFERS),
    "moments_under_each_others_names": (own("moments", shapes=[[64, 64]], flops=1), _DIFFERS),
    "rounded_index": (own("first_maximum", shapes=[[64, 4096]], flops=1), "whole numbers differ"),
    "overflowing_softmax_of_a_field": (own("softmax_of_a_field", make_inputs=planted("scores_in_a_dataclass")), _NAN),
    "identity": (_RELU, "with a negative mean"),
    "merely_a_view": (own("transposed", shapes=[[32, 48]], flops=1), "a view of an input"),
    "relu_into_zeros": (_RELU_INTO, _NAN),
    "maximum_of_the_first_half": (own("first_maximum", shapes=[[256, 64]], flops=1), "whole numbers differ"),
}


def fault_cases(**common):
    cases = {}
    for name, (kernel, _, *rest) in FAULTS.items():
        for precision in rest[0] if rest else PRECISIONS:
            case = {"kernel": kernel, "operator": planted(name), "precision": precision}
            cases[name, precision] = case | (rest[1] if rest[1:] else {}) | common
    return cases


_BOTH = ("forward", "backward")
HONEST = {
    "torch": [
        *((kernel, "torch", way) for kernel in (NORM, SOFTMAX, LOSS, EMBEDDING, ATTENTION) for way in _BOTH),
        *((kernel, "torch", way) for kernel in (CONVOLUTION, RECURRENT) for way in _BOTH),
        (GEMM, "torch", "forward"),
        (own("torch:log", shapes=[[64, 64]], reference="torch:log", flops=1), "torch", "forward"),
        (own("torch:sum", shapes=[[100_000]], reference="torch:sum", flops=1), "torch", "forward"),
    ],
    "another order": [
        *((GEMM, f"product_{how}", "forward") for how in ("term_by_term", "in_four_parts", "into_one_buffer")),
        *((NORM, "norm_by_division", way) for way in _BOTH),
        *((SOFTMAX, "softmax_by_logarithms", way) for way in _BOTH),
        *((LOSS, "loss_by_log_softmax", way) for way in _BOTH),
        *((ATTENTION, "attention_in_float32", way) for way in _BOTH),
    ],
    "compiled": [
        *((kernel, "compiled", way) for kernel in (NORM, SOFTMAX, LOSS) for way in _BOTH),
        *((kernel, "compiled", "forward") for kernel in (GEMM, EMBEDDING, ATTENTION, CONVOLUTION)),
    ],
    "jax": [(GEMM, "jax_product", "forward"), (SOFTMAX, "jax_softmax", "forward"), (NORM, "jax_norm", "forward")],
}


def honest_cases(family, trials, **common):
    """They go through the family's operators, then through the precisions, and each has a seed of its own."""
    cases, operators = {}, HONEST[family]
    for seed in range(trials):
        kernel, operator, direction = operators[seed % len(operators)]
        precision = PRECISIONS[(seed // len(operators) + seed % len(operators)) % 3]
        case = {"kernel": kernel, "operator": planted(operator), "direction": direction, "precision": precision}
        cases[kernel["name"], operator, direction, precision, seed] = case | {"seed": seed} | common
    return cases
