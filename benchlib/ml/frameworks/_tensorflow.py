"""A training step in TensorFlow."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from benchlib.core.contracts import Unsupported
from benchlib.core.devices import first_gpu
from benchlib.ml.contracts import layers
from benchlib.ml.contracts.compute import Job, Profile
from benchlib.ml.frameworks._functional import Port, PortTrainer, channels_last, layer_in

_NO_ACTIVATIONS = ("Const", "Placeholder", "ReadVariableOp")


class _TensorFlowPort(Port):
    nn, arrays = tf.nn, tf
    scope, cast = staticmethod(tf.name_scope), staticmethod(tf.cast)

    def dense(self, inputs: Any, weight: Any, bias: Any) -> Any:
        rows = tf.nn.bias_add(tf.reshape(inputs, (-1, weight.shape[0])) @ weight, bias)
        return tf.reshape(rows, (*inputs.shape[:-1], -1))

    def convolution(self, inputs: Any, layer: layers.Convolution, weight: Any, bias: Any = None) -> Any:
        outputs = tf.nn.conv2d(inputs, weight, layer.stride, _padding(layer))
        return outputs if bias is None else tf.nn.bias_add(outputs, bias)

    def pool(self, inputs: Any, layer: layers.Pool) -> Any:
        pool = tf.nn.max_pool2d if layer.kind == "max" else tf.nn.avg_pool2d
        return pool(inputs, layer.size, layer.stride, _padding(layer))

    def global_pool(self, inputs: Any) -> Any:
        return tf.reduce_mean(inputs, (1, 2))

    def batch_norm(self, inputs: Any, scale: Any, bias: Any) -> Any:
        running = (None, None) if self.trains else (tf.zeros(bias.shape), tf.ones(bias.shape))
        fused = tf.compat.v1.nn.fused_batch_norm
        return fused(inputs, scale, bias, *running, layers.NORM_EPSILON, is_training=self.trains)[0]

    def embedding(self, words: Any, table: Any) -> Any:
        return tf.gather(table, words)

    def scan(self, advance: Any, state: Any, inputs: Any) -> Any:
        outputs = []
        for given in tf.unstack(inputs, axis=1):
            state, shown = advance(state, given)
            outputs.append(shown)
        return tf.stack(outputs, 1)

    def cross_entropy(self, scores: Any, targets: Any) -> Any:
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, scores))


def _padding(layer: layers.Convolution | layers.Pool) -> Any:
    """By name where a name means the same, since only those reach the fastest kernels."""
    if not layer.pad:
        return "VALID"
    if layer.stride == 1 and 2 * layer.pad + 1 == layer.size:
        return "SAME"
    return [[0, 0], [layer.pad] * 2, [layer.pad] * 2, [0, 0]]


class TensorFlowTrainer(PortTrainer):
    def __init__(self, job: Job, device: str, threads: int) -> None:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(threads)
        tf.config.experimental.enable_tensor_float_32_execution(job.settings["tf32"])
        self._on_gpu = device != "cpu"
        cards = tf.config.list_physical_devices("GPU")[first_gpu(device) :][:1] if self._on_gpu else []
        if self._on_gpu and not cards:
            raise Unsupported(
                f"this TensorFlow sees no {device}; run `benchlib install tensorflow` on a machine with a card"
            )
        tf.config.set_visible_devices(cards, "GPU")
        for card in cards:  # or it takes the whole card, and that would be the memory that it is seen to use
            tf.config.experimental.set_memory_growth(card, True)
        self._job, self._port = job, _TensorFlowPort(job)
        self._weights = {name: tf.Variable(array) for name, array in self._port.own_layout(job.weights())}
        trained = self._weights.items() if job.trains else ()
        self._velocities = {name: tf.Variable(tf.zeros(weight.shape)) for name, weight in trained}
        self._rate = tf.Variable(float(job.settings["learning_rate"]))
        self._step = tf.function(self._train if job.trains else self._forward, autograph=False)

    def _forward(self, inputs: Any, targets: Any) -> tuple[Any, Any]:
        return self._port.loss(self._weights, inputs, targets)

    def _gradients(self, tape: Any, loss: Any) -> Any:
        return tape.gradient(loss, self._weights, tf.constant(self._job.loss_scale, tf.float32))

    def _update(self, gradients: Any) -> None:
        settings, scale = self._job.settings, self._job.loss_scale
        with tf.name_scope("update"):
            rate = self._rate.read_value()
            for name, gradient in gradients.items():
                dense = tf.convert_to_tensor(gradient)  # an embedding's is sparse, and momentum moves every row
                tf.raw_ops.ResourceApplyMomentum(
                    var=self._weights[name].handle,
                    accum=self._velocities[name].handle,
                    lr=rate,
                    grad=dense if scale == 1 else dense / scale,
                    momentum=float(settings["optimizer.momentum"]),
                    use_nesterov=settings["optimizer.nesterov"],
                )

    def _train(self, inputs: Any, targets: Any) -> tuple[Any, Any]:
        with tf.GradientTape() as tape:
            loss, outputs = self._forward(inputs, targets)
        self._update(self._gradients(tape, loss))
        return loss, outputs

    def place(self, batch: Sequence[Any]) -> Any:
        return [tf.identity(channels_last(part)) for part in batch]

    def step(self, batch: Any) -> None:
        self._last = self._step(*batch)

    def wait(self) -> None:
        if self._on_gpu:
            tf.test.experimental.sync_devices()

    def set_weights(self, arrays: Iterator[Any]) -> None:
        for name, array in self._port.own_layout(arrays):
            self._weights[name].assign(array)

    def set_learning_rate(self, rate: float) -> None:
        self._rate.assign(rate)

    def _in_phases(self) -> Callable[[Any], Iterator[None]]:
        forward, update = (tf.function(phase, autograph=False) for phase in (self._forward, self._update))

        def step(batch: Any) -> Iterator[None]:
            yield
            with tf.GradientTape() as tape:
                loss, _ = forward(*batch)
            yield
            gradients = self._gradients(tape, loss)
            yield
            update(gradients)
            yield

        return step

    def _activations(self, batch: Any) -> Iterable[Any]:
        operations = self._step.get_concrete_function(*batch).graph.get_operations()
        backward = {op for op in operations if op.name.startswith("gradient_tape/")}
        read = {_behind_views(tensor).ref() for op in backward for tensor in op.inputs}
        kept = (tensor for ref in read if (tensor := ref.deref()).op not in backward)
        return (
            array for array in kept if not array.op.name.startswith("AddN") and array.op.type not in _NO_ACTIVATIONS
        )

    def _bytes(self, array: Any) -> int:
        return int((array.shape.num_elements() or 0) * array.dtype.size)

    def profile(self, batch: Any, steps: int) -> Profile:
        from tensorflow.tsl.profiler.protobuf import xplane_pb2

        folder, profile = tempfile.mkdtemp(), Profile()
        with tf.profiler.experimental.Profile(folder, tf.profiler.experimental.ProfilerOptions(python_tracer_level=0)):
            for _ in range(steps):
                self.step(batch)
            self.wait()
        space = xplane_pb2.XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
        for plane in (plane for plane in space.planes if plane.name == "/host:CPU"):
            for line in plane.lines:
                for event in line.events:
                    scopes, _, kind = plane.event_metadata[event.metadata_id].name.rpartition(":")
                    if scopes and kind.isidentifier() and not scopes.endswith(":"):  # or it is the runtime's own
                        start = line.timestamp_ns / 1e3 + event.offset_ps / 1e6
                        layer = layer_in(scopes, self._job, is_fused=kind.startswith("_Fused"))
                        profile.operators.append((kind, layer, event.duration_ps / 1e12 / steps))
                        span = {"ts": start, "dur": event.duration_ps / 1e6, "pid": os.getpid(), "tid": line.id}
                        profile.events.append({"name": kind, "ph": "X", "args": {"layer": layer}} | span)
        return profile

    def forget_device_peak(self) -> None:
        tf.config.experimental.reset_memory_stats("GPU:0")

    def peak_device_bytes(self) -> int:
        return int(tf.config.experimental.get_memory_info("GPU:0")["peak"])


def _behind_views(tensor: Any) -> Any:
    while tensor.op.type in ("Reshape", "Identity"):
        tensor = tensor.op.inputs[0]
    return tensor
