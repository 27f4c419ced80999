"""A training step in JAX."""

import gzip
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchlib.core.contracts import Unsupported
from benchlib.core.devices import first_gpu, rounding_of
from benchlib.ml.contracts import layers
from benchlib.ml.contracts.compute import Job, Profile
from benchlib.ml.frameworks._functional import Port, PortTrainer, channels_last, layer_in

_COMPUTATION = re.compile(r"^%(\S+) \(.*?\{$(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"%(\S+) = (.*)")
_OPCODE = re.compile(r" ([a-z][a-z-]*)\(")
_COSTLIEST_FIRST = ("convolution", "dot", "reduce-window", "select-and-scatter", "scatter", "gather", "reduce")


def _read_profile(folder: Path, program: str, job: Job, steps: int) -> Profile:
    """From a trace of XLA's instructions, with the compiled program to say what each one is."""
    instructions, computations = dict(_INSTRUCTION.findall(program)), dict(_COMPUTATION.findall(program))
    trace, profile = json.loads(gzip.decompress(next(folder.rglob("*.trace.json.gz")).read_bytes())), Profile()
    for event in trace["traceEvents"]:
        if event.get("ph") != "X" or not (text := instructions.get(event["name"])):
            continue
        fused = "".join(computations.get(name, "") for name in re.findall(r"calls=%([\w.-]+)", text))
        opcodes = _OPCODE.findall(fused or text)
        opcode = next((opcode for opcode in _COSTLIEST_FIRST if opcode in opcodes), opcodes[-1])
        # XLA drops the scopes of some instructions that it rewrites.
        scopes = next(iter(re.findall(r'op_name="([^"]*)"', text)), "")
        layer = layer_in(scopes, job)
        profile.events.append(event | {"args": {"layer": layer, "opcode": opcode}})
        if opcode not in ("while", "call", "conditional"):  # their parts have events of their own
            # It also writes a long sum as a window and a gradient as a scatter; the primitive knows better.
            kind = scopes.rpartition("/")[2] if scopes and opcode in ("reduce-window", "scatter") else opcode
            profile.operators.append((kind, layer, event["dur"] / 1e6 / steps))
    return profile


class _JaxPort(Port):
    nn, arrays = jax.nn, jnp
    scope, cast = staticmethod(jax.named_scope), staticmethod(jnp.astype)

    def dense(self, inputs: Any, weight: Any, bias: Any) -> Any:
        return inputs @ weight + bias

    def convolution(self, inputs: Any, layer: layers.Convolution, weight: Any, bias: Any = None) -> Any:
        strides, padding, layout = (layer.stride,) * 2, [(layer.pad,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        outputs = lax.conv_general_dilated(inputs, weight, strides, padding, dimension_numbers=layout)
        return outputs if bias is None else outputs + bias

    def pool(self, inputs: Any, layer: layers.Pool) -> Any:
        window, strides = ((1, extent, extent, 1) for extent in (layer.size, layer.stride))
        padding = [(0, 0), (layer.pad,) * 2, (layer.pad,) * 2, (0, 0)]
        if layer.kind == "max":
            return lax.reduce_window(inputs, -np.inf, lax.max, window, strides, padding)
        return lax.reduce_window(inputs, 0.0, lax.add, window, strides, padding) / layer.size**2

    def global_pool(self, inputs: Any) -> Any:
        return inputs.mean((1, 2))

    def batch_norm(self, inputs: Any, scale: Any, bias: Any) -> Any:
        wide = inputs.astype("float32")
        mean, variance = (wide.mean((0, 1, 2)), wide.var((0, 1, 2))) if self.trains else (0.0, 1.0)
        return ((wide - mean) * (scale * lax.rsqrt(variance + layers.NORM_EPSILON)) + bias).astype(inputs.dtype)

    def embedding(self, words: Any, table: Any) -> Any:
        return table[words]

    def scan(self, advance: Any, state: Any, inputs: Any) -> Any:
        return lax.scan(advance, state, inputs.swapaxes(0, 1))[1].swapaxes(0, 1)

    def cross_entropy(self, scores: Any, targets: Any) -> Any:
        return (jax.nn.logsumexp(scores, -1) - jnp.take_along_axis(scores, targets[..., None], -1)[..., 0]).mean()


class JaxTrainer(PortTrainer):
    def __init__(self, job: Job, device: str) -> None:
        jax.config.update("jax_default_matmul_precision", "highest" if rounding_of(job.settings) == "float32" else None)
        try:
            self._device = jax.devices()[first_gpu(device)]
        except (RuntimeError, AssertionError, IndexError):
            raise Unsupported(
                f"this JAX sees no {device}; run `benchlib install jax` on a machine with a card"
            ) from None
        self._job, self._port = job, _JaxPort(job)
        self._weights = {}
        self.set_weights(job.weights())
        self.set_learning_rate(job.settings["learning_rate"])
        trained = self._weights.items() if job.trains else ()
        self._velocities = {
            name: jax.device_put(np.zeros(weight.shape, "float32"), self._device) for name, weight in trained
        }
        self._step = jax.jit(self._train, donate_argnums=(0, 1)) if job.trains else jax.jit(self._port.loss)

    def _forward(self, weights: Any, batch: Any) -> tuple[Any, Any, Any]:
        """The loss, the function that gives its gradients, and the outputs."""
        loss, backward, outputs = jax.vjp(lambda trained: self._port.loss(trained, *batch), weights, has_aux=True)
        return loss, backward, outputs

    def _backward(self, backward: Any) -> Any:
        return backward(jnp.float32(self._job.loss_scale))[0]

    def _update(self, weights: Any, velocities: Any, rate: Any, gradients: Any) -> tuple[Any, Any]:
        settings, moved, faster = self._job.settings, {}, {}
        momentum = settings["optimizer.momentum"]
        with jax.named_scope("update"):
            for name, weight in weights.items():
                gradient = gradients[name] / self._job.loss_scale
                faster[name] = momentum * velocities[name] + gradient
                direction = gradient + momentum * faster[name] if settings["optimizer.nesterov"] else faster[name]
                moved[name] = weight - rate * direction
        return moved, faster

    def _train(self, weights: Any, velocities: Any, rate: Any, batch: Any) -> tuple[Any, ...]:
        loss, backward, outputs = self._forward(weights, batch)
        return *self._update(weights, velocities, rate, self._backward(backward)), (loss, outputs)

    def place(self, batch: Sequence[Any]) -> Any:
        return jax.block_until_ready(jax.device_put(list(map(channels_last, batch)), self._device))

    def step(self, batch: Any) -> None:
        if self._job.trains:
            self._weights, self._velocities, self._last = self._step(self._weights, self._velocities, self._rate, batch)
            return
        self._last = self._step(self._weights, *batch)
        if self._device.platform == "cpu":  # with no stream to order them, the last could end before the others
            self.wait()

    def wait(self) -> None:
        jax.block_until_ready((self._weights, self._last))

    def set_weights(self, arrays: Iterator[Any]) -> None:
        for name, array in self._port.own_layout(arrays):
            self._weights[name] = jnp.array(array, device=self._device)

    def set_learning_rate(self, rate: float) -> None:
        # An argument of the step, since the compiler would drop a product with a constant 0.
        self._rate = jax.device_put(np.float32(rate), self._device)

    def _saved(self, weights: Any, batch: Any) -> list[Any]:
        """What the backward pass needs, with None for each weight, which it would be a waste to hand back."""
        saved, self._saved_layout = jax.tree.flatten(self._forward(weights, batch)[1])
        names = {id(weight): name for name, weight in weights.items()}
        self._saved_weights = [names.get(id(array)) for array in saved]
        return [None if id(array) in names else array for array in saved]

    def _resumed(self, weights: Any, saved: list[Any]) -> Any:
        parts = (weights[name] if name else array for name, array in zip(self._saved_weights, saved, strict=True))
        return self._backward(jax.tree.unflatten(self._saved_layout, parts))

    def _in_phases(self) -> Callable[[Any], Iterator[None]]:
        forward, backward = jax.jit(self._saved), jax.jit(self._resumed)
        update = jax.jit(self._update, donate_argnums=(0, 1))

        def step(batch: Any) -> Iterator[None]:
            yield
            saved = jax.block_until_ready(forward(self._weights, batch))
            yield
            gradients = jax.block_until_ready(backward(self._weights, saved))
            yield
            moved = update(self._weights, self._velocities, self._rate, gradients)
            self._weights, self._velocities = jax.block_until_ready(moved)
            yield

        return step

    def _activations(self, batch: Any) -> Iterable[Any]:
        return list(jax.tree.leaves(jax.eval_shape(self._saved, self._weights, batch)))

    def _bytes(self, array: Any) -> int:
        return int(array.size * array.dtype.itemsize)

    def profile(self, batch: Any, steps: int) -> Profile:
        folder, options = tempfile.mkdtemp(), jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        with jax.profiler.trace(folder, profiler_options=options):
            for _ in range(steps):
                self.step(batch)
            self.wait()
        arguments = (self._velocities, self._rate, batch) if self._job.trains else batch
        return _read_profile(
            Path(folder), self._step.lower(self._weights, *arguments).compile().as_text(), self._job, steps
        )

    def forget_device_peak(self) -> None:
        """JAX has no way to."""

    def peak_device_bytes(self) -> int:
        return int(self._device.memory_stats()["peak_bytes_in_use"])
