"""An accelerator that is a sleep, as in MLPerf Storage."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar

from benchlib.core.options import POSITIVE, Option
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Model, Purpose


class Emulated(Model):
    summary = "An accelerator of a given speed, which uses no CPU."
    options: ClassVar = {
        "samples_per_s": Option(POSITIVE, "How fast each rank's accelerator trains when it never waits."),
        "seconds_per_batch": Option(POSITIVE, "Or how long it takes over a batch of any size."),
    }

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        if (options["samples_per_s"] is None) == (options["seconds_per_batch"] is None):
            yield "samples_per_s", "an emulated accelerator needs one speed; set samples_per_s or seconds_per_batch"

    def build(self, options: Settings, purpose: Purpose) -> Callable[[int], float]:
        return lambda samples: float(options["seconds_per_batch"] or samples / options["samples_per_s"])


COMPONENT = Emulated()
