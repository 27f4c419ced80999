"""Images with a class each."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.modalities import Modality, Pairs, Probes

_DEFAULT_SIZE = 224


class Images(Modality):
    noun = "image"
    takes_transform: ClassVar[bool] = True
    preload = (f"{__name__}.preparation", f"{__name__}.image_formats")
    quality_metrics: ClassVar[Sequence[str]] = ("accuracy", "top5_accuracy")
    step_inputs: ClassVar[str | None] = "arrays"

    def examine(self, encoded: bytes) -> Any:
        from benchlib.ml.modalities.images import pipeline

        image = pipeline.decode(encoded)
        return pipeline.encoding(image), *image.size, pipeline.shades_of(image) if pipeline.is_deep(image) else None

    def summarise(self, found: Iterator[tuple[int, Any]], name: Callable[[int], str], data: Converted) -> list[str]:
        from benchlib.ml.modalities.images import decoders, pipeline

        sides, deep = set(), {}
        for number, (encoding, width, height, its_shades) in found:
            sides.add(width if width == height else None)
            data.encodings[encoding] = max(data.encodings.get(encoding, 0), width * height)
            if encoding not in decoders.PLAIN:
                data.unusual.setdefault(encoding, []).append(number)
            if its_shades:
                deep[name(number)] = its_shades
        data.side = sides.pop() if len(sides) == 1 else None
        return pipeline.review(deep)

    def prepare(self, data: Converted, settings: Settings, make_own: Callable[..., Any] | None) -> Any:
        from benchlib.ml.modalities.images import image_formats, preparation  # noqa: F401

        return preparation.make_transform(settings, image_size(settings, data), make_own, self.labels(data))

    def verify(self, probes: Probes, outcome: Outcome) -> None:
        from benchlib.ml.modalities.images.checks import check_pixels

        check_pixels(probes, outcome)

    def pairs(self, data: Converted, read: Callable[[int], Any], chosen: Sequence[int], shape: Any, most: int) -> Pairs:
        from benchlib.ml.modalities.images.preparation import fitted_pairs

        return fitted_pairs(data, read, shape or (3, data.side or _DEFAULT_SIZE, data.side or _DEFAULT_SIZE), most)


def image_size(settings: Settings, data: Converted) -> int:
    return settings["image_size"] or min(data.side or _DEFAULT_SIZE, _DEFAULT_SIZE)


MODALITY = Images()
