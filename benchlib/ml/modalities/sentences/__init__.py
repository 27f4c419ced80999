"""Texts, or pairs of texts, that a model answers one by one. They have no labels."""

from benchlib.ml.modalities import AGREEMENT, Modality


class Sentences(Modality):
    is_encoded = uses_loaders = False
    output, unfit_model = "text", "{model} takes no text; write {{name: huggingface, repository: …}}"
    quality_metrics = (AGREEMENT,)


MODALITY = Sentences()
