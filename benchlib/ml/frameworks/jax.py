"""JAX, compiled by XLA."""

import os

from benchlib.ml.contracts.compute import Framework, Job, Trainer


class Jax(Framework):
    summary = "JAX, with the whole step in one jax.jit."
    libraries = ("jax", "jaxlib")
    front_end = "jax.lax in one jax.jit, without Flax or Keras"

    def open(self, job: Job, device: str, threads: int) -> Trainer:
        # XLA sizes its pools by NPROC. Left to choose, JAX would also probe for a TPU over the network.
        os.environ |= {"NPROC": str(threads), "JAX_PLATFORMS": device.partition(":")[0]}
        # Or it takes three quarters of a card at once, and no more.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.95")
        if device != "cpu" and not job.settings["cudnn_benchmark"]:
            os.environ["XLA_FLAGS"] = f"--xla_gpu_autotune_level=0 {os.environ.get('XLA_FLAGS', '')}"
        from benchlib.ml.frameworks._jax import JaxTrainer

        return JaxTrainer(job, device)


COMPONENT = Jax()
