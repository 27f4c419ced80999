"""Learning without labels, as in Fathom."""

from benchlib.ml.models._bases import Workload


class AutoencoderWorkload(Workload):
    summary = "A variational autoencoder for 28×28 images."
    network = "Autoencoder"


COMPONENT = AutoencoderWorkload()
