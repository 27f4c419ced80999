"""ParaDNN's generator of recurrent networks (Wang, Wei and Brooks, 2019)."""

from typing import ClassVar

from benchlib.core.options import Option, choice, whole
from benchlib.core.settings import Settings
from benchlib.ml.contracts.layers import GATES, Embedding, Network, Recurrent
from benchlib.ml.models._bases import Described


class ParaDnnRnn(Described):
    summary = "ParaDNN's recurrent networks: an embedding, equal layers, and a word's scores at each step."
    only_for = "step"
    options: ClassVar = {
        "cell": Option(choice(*GATES, vanilla="basic", rnn="basic"), "Its kind.", "lstm"),
        "layers": Option(whole(1, 256), "Recurrent layers.", 1),
        "size": Option(whole(1, 2**16), "Of the embedding and of each state.", 100),
        "length": Option(whole(1, 4096), "Words in a sample.", 10),
        "vocabulary": Option(whole(2, 2**24), "Different words.", 1024),
    }
    smoke_limits: ClassVar = {"layers": 2, "size": 100, "length": 10}

    def describe(self, options: Settings) -> Network:
        layers = [Recurrent(options["cell"], options["size"])] * options["layers"]
        words = options["vocabulary"]
        return Network((options["length"],), [Embedding(words, options["size"]), *layers], words)


COMPONENT = ParaDnnRnn()
