"""Learning without labels, as in Fathom."""

from typing import Any

from benchlib.components.models._workload import Workload
from benchlib.core.loading import Purpose
from benchlib.core.settings import Settings


class AutoencoderWorkload(Workload):
    summary = "A variational autoencoder for 28×28 images."

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.components.models._perception import Autoencoder

        return Autoencoder()


COMPONENT = AutoencoderWorkload()
