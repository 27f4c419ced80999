"""kind: loader. How many samples a second a data loader delivers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from benchlib.core.contracts import DYNAMO, Metric, Needs
from benchlib.core.devices import node_problems, with_ranks
from benchlib.core.options import GPU_OPTIONS, TEXT, TURNS, WORKER_OPTIONS, Option
from benchlib.core.settings import Settings
from benchlib.measure.options import offer_turns
from benchlib.ml import catalog, origin, s3
from benchlib.ml.datasets._corpus import SEQUENCE_LENGTH
from benchlib.ml.loading.settings import OPTIONS, applicable, has_tokens, loading_needs, problems
from benchlib.ml.origin import MlKind

_TOKEN_OPTIONS = {
    "sequence_length": Option(SEQUENCE_LENGTH["sequence_length"].schema, "Tokens in a block. Default: the dataset's."),
    "count": Option(TEXT, "The part of your own batches whose elements are tokens, such as input_ids."),
}


class LoaderKind(MlKind):
    summary = "Samples or tokens per second of a data loader, over whole epochs."
    headline = Metric("samples_per_s", "higher")
    spare_headline: ClassVar = headline
    aliases: ClassVar = {"loader.batches": "batches", "dataset.data_dir": "data_dir"}
    options: ClassVar = OPTIONS | _TOKEN_OPTIONS | {"turns": TURNS} | GPU_OPTIONS | WORKER_OPTIONS

    def headline_of(self, configurations: Sequence[Settings]) -> Metric:
        counts_tokens = all(settings["count"] or has_tokens(settings) for settings in configurations)
        return Metric("tokens_per_s", "higher") if counts_tokens else self.headline

    def complete(self, settings: Settings, written: set[str], folder: Path) -> Settings:
        settings = with_ranks(settings, written)
        if settings["sequence_length"] and has_tokens(settings) and "dataset.sequence_length" not in written:
            return settings | {"dataset.sequence_length": settings["sequence_length"]}
        return settings

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        yield from problems(settings, folder)
        yield from node_problems(settings)

    def settle(self, settings: Settings, written: set[str]) -> Settings:
        return applicable(settings, written)

    def needs(self, settings: Settings, folder: Path) -> Needs:
        needs = loading_needs(settings)
        needs.preload += [] if settings["model"] in ("none", "emulated") else [DYNAMO]
        # Ranks that shared their libraries would seem to need less memory than under torchrun.
        needs.may_fork = (settings["ranks"] or 1) == 1
        offer_turns(needs, settings, _obstacle_to_turns(settings, needs))
        return needs


def _obstacle_to_turns(settings: Settings, needs: Needs) -> str | None:
    """Whatever a frozen loader waits for goes on meanwhile, and would seem quicker than it is."""
    if needs.plugins or not origin.builtin_dataset(settings):
        return "your own code may sleep or wait, which would go on while it is frozen"
    obstacles = {
        f"{settings['loader']} may sleep or poll": not catalog.loader(settings["loader"]).takes_turns,
        "storage would work on while a loader is frozen": settings["cache"] == "cold"
        or any(s3.is_url(settings.get(name)) for name in ("data_dir", "dataset.path")),
        "a GPU would work on while a loader is frozen": settings["target"] != "cpu",
        "the diagnosis compares epochs with one another": settings["model"] != "none" or settings["diagnose"],
        "`resume` runs epochs of its own first": settings["resume"],
        "its ranks do not come to a batch together": settings["ranks"] > 1,
    }
    return next((why for why, applies in obstacles.items() if applies), None)


COMPONENT = LoaderKind()
