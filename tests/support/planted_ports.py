"""As `sitecustomize`, it plants the fault that FAULT names in JAX, once that is imported."""

import builtins
import os
import sys

_import = builtins.__import__


def _planting(name, *arguments, **options):
    module = _import(name, *arguments, **options)
    if name == "benchlib.ml.frameworks._jax":
        jax = sys.modules["jax"]
        if os.environ["FAULT"] == "output":
            jax.nn.relu = lambda values: jax.numpy.where(values > 0, values, values / 100)
        else:  # the right values, with no gradient for the layers before
            jax.nn.relu = lambda values: jax.lax.stop_gradient(jax.numpy.maximum(values, 0))
    return module


builtins.__import__ = _planting
