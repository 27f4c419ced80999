"""Learning without labels, as in Fathom."""

from benchlib.ml.models._bases import Workload

COMPONENT = Workload("A variational autoencoder for 28×28 images.", "Autoencoder")
