"""Samples of several named files: images with their masks, audio, video, or whatever the user's function decodes."""

from collections.abc import Callable, Iterator
from typing import Any

from benchlib.core.contracts import Unsupported
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.modalities import Modality, Probes


class Files(Modality):
    takes_transform = repeats_draws = has_named_inputs = True
    preload = (f"{__name__}.preparation",)
    libraries = ("av",)
    output = "files"
    unfit_model = "{model} is made for folders of images; use `model: emulated`, or your own if a sample is one array"

    def own_decoder(self, settings: Settings) -> str | None:
        return settings.get("dataset.decode")

    def examine(self, encoded: bytes) -> Any:
        from benchlib.ml.modalities.files.findings import examine

        return examine(encoded)

    def summarise(self, found: Iterator[tuple[int, Any]], name: Callable[[int], str], data: Converted) -> list[str]:
        from benchlib.ml.modalities.files.findings import summarise

        return summarise((finding for _, finding in found), data)

    def prepare(self, data: Converted, settings: Settings, make_own: Callable[..., Any] | None) -> Any:
        from benchlib.ml.modalities.files.preparation import make_preparer

        if "holdout" in settings:
            raise Unsupported("no model is evaluated on encoded audio or video; let your Dataset return arrays")
        return make_preparer(data, settings, make_own)

    def verify(self, probes: Probes, outcome: Outcome) -> None:
        from benchlib.ml.modalities.files.checks import check_content

        check_content(probes, outcome)


MODALITY = Files()
