"""TensorFlow's graphs."""

import os
from typing import ClassVar

from benchlib.ml.contracts.compute import Framework, Job, Trainer


class TensorFlow(Framework):
    summary = "TensorFlow, with the whole step in one tf.function."
    libraries = ("tensorflow",)
    variables: ClassVar = {"KERAS_HOME": "{private}/keras", "TF_CPP_MIN_LOG_LEVEL": "2"}
    front_end = "tf.nn in one tf.function, without Keras or XLA"

    def open(self, job: Job, device: str, threads: int) -> Trainer:
        os.environ["TF_CUDNN_USE_AUTOTUNE"] = str(int(job.settings["cudnn_benchmark"]))
        from benchlib.ml.frameworks._tensorflow import TensorFlowTrainer

        return TensorFlowTrainer(job, device, threads)


COMPONENT = TensorFlow()
