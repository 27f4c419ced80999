"""kind: loader. How many samples a second a data loader delivers."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from benchlib.core.contracts import Kind, Launcher, Metric, Needs, Outcome, Task
from benchlib.core.options import COMMON_OPTIONS, FLAG, TEXT, Option, choice, whole
from benchlib.core.settings import Settings, options_of, texts_in
from benchlib.support import registry

_TRIAL = "benchlib.kinds.loader.trial"
# A user's loader has its own values for these, and keeps them unless the spec says otherwise.
_OWN_DEFAULTS = ("batch_size", "workers", "shuffle")


class LoaderKind(Kind):
    summary = "Samples per second of a data loader, over whole epochs."
    headline = Metric("samples_per_s", "higher")
    aliases: ClassVar = {"loader.batches": "batches", "dataset.data_dir": "data_dir"}
    options: ClassVar = {
        "loader": Option(TEXT, "A library, or your own as file.py:name.", "pytorch", family="loaders"),
        "dataset": Option(TEXT, "A built-in dataset, or your own as file.py:name.", family="datasets"),
        "batch_size": Option(whole(1), "Samples per batch.", 64),
        "workers": Option(whole(0, 1024), "Worker processes; 0 loads in the main one.", 0),
        "epochs": Option(whole(1), "Timed passes over the data.", 1),
        "batches": Option(whole(1), "End each epoch after this many batches."),
        "shuffle": Option(FLAG, "Whether the order is random.", True),
        "image_size": Option(whole(1, 8192), "Side of the delivered images. Default: 224, never enlarged."),
        "cache": Option(choice("warm", "cold"), "Whether the data starts in the page cache.", "warm"),
        "data_dir": Option(TEXT, "Where converted data lives. Default: results/data.", is_path=True),
        **COMMON_OPTIONS,
    }

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        if settings["dataset"] is None and not _own_loader(settings):
            yield "loader", "there is no dataset to load; add one, such as `dataset: digits`"

    def settle(self, settings: Settings, written: set[str]) -> Settings:
        if not _own_loader(settings):
            return settings
        unused = [*_OWN_DEFAULTS, *([] if settings["dataset"] else ["cache"])]
        return settings | {name: None for name in unused if name not in written}

    def needs(self, settings: Settings, folder: Path) -> Needs:
        needs = Needs(modules=[__name__, _TRIAL], libraries=["torch", "numpy", "pillow"])
        if reference := _own_loader(settings):
            needs.plugins.append(reference)
            needs.watched = dict.fromkeys(texts_in(options_of(settings, "loader")), True)
            needs.format = "files" if settings["dataset"] else None
        else:
            loader = registry.loader(settings["loader"])
            needs.modules.append(type(loader).__module__)
            needs.libraries += loader.libraries
            needs.format = loader.format
        if settings["target"] != "cpu":
            needs.unsupported = f"loaders are measured on the CPU only, not on {settings['target']}"
        return needs

    def run(self, task: Task, launch: Launcher) -> Outcome:
        return launch.function(f"{_TRIAL}:measure", task.settings["timeout"])


def _own_loader(settings: Settings) -> str | None:
    return registry.plugin_reference("loaders", settings["loader"])


COMPONENT = LoaderKind()
