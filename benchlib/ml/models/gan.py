"""Image generation, as in TBD and AIBench."""

from benchlib.ml.models._bases import Workload

COMPONENT = Workload("A convolutional GAN for 32×32 images; one step updates both of its networks.", "Gan")
