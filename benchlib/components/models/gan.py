"""Image generation, as in TBD and AIBench."""

from typing import Any

from benchlib.components.models._workload import Workload
from benchlib.core.loading import Purpose
from benchlib.core.settings import Settings


class GanWorkload(Workload):
    summary = "A convolutional GAN for 32×32 images; one step updates both of its networks."

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.components.models._perception import Gan

        return Gan()


COMPONENT = GanWorkload()
