"""Do a batch's inputs have the parts, shapes and dtypes that its samples have?"""

from collections.abc import Sequence
from typing import Any

from benchlib.core.contracts import Invalid
from benchlib.ml.loading.tally import dtype_name
from benchlib.ml.modalities import named_inputs


def check_layout(count: int, parts: Sequence[tuple[str, tuple[int, ...], str]], example: Any) -> None:
    """`parts` has the name, shape and dtype of each part of a batch of `count`. `example` is one sample's inputs."""
    wanted, names = named_inputs(example), sorted(name for name, _, _ in parts)
    if names != sorted(wanted):
        raise Invalid(f"wrong parts: a batch held {', '.join(names) or 'nothing'}, not {', '.join(sorted(wanted))}")
    for name, shape, dtype in parts:
        what = f"`{name}` inputs" if wanted is example else "inputs"
        if shape != (count, *wanted[name].shape):
            raise Invalid(f"wrong shape: {count} ids came with {what} of {shape}, not {(count, *wanted[name].shape)}")
        if dtype != dtype_name(wanted[name]):
            raise Invalid(f"wrong dtype: the {what} are {dtype}, not {dtype_name(wanted[name])}")
