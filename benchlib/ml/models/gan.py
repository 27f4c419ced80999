"""Image generation, as in TBD and AIBench."""

from benchlib.ml.models._bases import Workload


class GanWorkload(Workload):
    summary = "A convolutional GAN for 32×32 images; one step updates both of its networks."
    network = "Gan"


COMPONENT = GanWorkload()
