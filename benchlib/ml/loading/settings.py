"""The settings of any kind that runs a loader, and what its result then depends on."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from benchlib.components import registry
from benchlib.components.plugins import add_component
from benchlib.core.contracts import Failure, Needs
from benchlib.core.devices import NODES, node_count
from benchlib.core.options import FLAG, TEXT, Option, choice, list_of, whole
from benchlib.core.settings import Settings, options_of, texts_in, within
from benchlib.ml import catalog, origin, s3
from benchlib.ml.contracts.loading import Loader
from benchlib.ml.loading.feeds import chosen_labels
from benchlib.ml.modalities.tokens import Tokens

# A user's loader has its own values for these, and keeps them unless the spec says otherwise.
_OWN_DEFAULTS = ("batch_size", "workers", "shuffle", "ranks")


OPTIONS = {
    "loader": Option(TEXT, "A library, or your own as file.py:name.", "pytorch", family="loaders"),
    "dataset": Option(TEXT, "A built-in dataset, or your own as file.py:name.", family="datasets"),
    "transform": Option(TEXT, "The work on each image, or your own.", "standard", family="transforms"),
    "model": Option(TEXT, "What trains on the batches.", "none", family="models"),
    "batch_size": Option(whole(1), "Samples per batch, on each rank.", 64),
    "workers": Option(whole(0, 1024), "Worker processes or threads, on each rank; 0 loads in the main one.", 0),
    "ranks": Option(whole(1, 256), "Processes that share each epoch, as under DistributedDataParallel.", 1),
    "nodes": NODES,
    "epochs": Option(whole(1), "Timed passes over the data.", 1),
    "batches": Option(whole(1), "End each epoch after this many batches."),
    "shuffle": Option(FLAG, "Whether the order is random.", True),
    "filter": Option(list_of(TEXT), "Deliver only these classes, by name or number."),
    "image_size": Option(whole(1, 8192), "Side of the delivered images. Default: 224, never enlarged."),
    "cache": Option(choice("warm", "cold"), "Whether each epoch starts with the data cached.", "warm"),
    "data_dir": Option(TEXT, "A folder or s3:// URL for converted data. Default: results/data.", is_path=True),
    "endpoint": Option(TEXT, "The S3 server's URL. Default: the usual AWS sources.", is_path=True),
    "diagnose": Option(FLAG, "Split an epoch into stalls and compute. Default: when there is a model."),
    "resume": Option(FLAG, "Also stop in the middle of an epoch, and time and check going on from a saved state."),
}


def applicable(settings: Settings, written: set[str]) -> Settings:
    """Without the defaults that do not reach this loader."""
    written = written | ({"ranks"} if node_count(settings) > 1 else set())
    if own_loader(settings):
        unused = [*_OWN_DEFAULTS, *([] if settings["dataset"] else ["cache", "transform"])]
    else:
        unused = ["workers"] if catalog.loader(settings["loader"]).threaded else []
    unwritten = [name for name in unused if not any(within(key, name) for key in written)]
    return settings | {key: None for key in settings if any(within(key, name) for name in unwritten)}


def loading_needs(settings: Settings) -> Needs:
    """For any kind whose model is fed by a loader."""
    needs = Needs(libraries=["torch", "numpy", "pillow"])
    if reference := own_loader(settings):
        needs.plugins.append(reference)
        needs.watched = dict.fromkeys(texts_in(options_of(settings, "loader")), True)
        needs.format = "files" if settings["dataset"] else None
    else:
        _add_loader(needs, catalog.loader(settings["loader"]), settings)
    if settings["dataset"] or settings["model"] != "none" or settings["ranks"]:
        needs.preload += ["torch", *origin.modality(settings).preload]
    for setting, family in (("transform", "transforms"), ("model", "models")):
        add_component(needs, family, settings[setting], options_of(settings, setting))
    needs.libraries += origin.modality(settings).libraries
    needs.plugins += filter(None, [origin.modality(settings).own_decoder(settings)])
    if s3.is_url(settings["data_dir"]):
        needs.libraries.append("boto3")
    return needs


def own_loader(settings: Settings) -> str | None:
    return registry.plugin_reference("loaders", settings["loader"])


def _add_loader(needs: Needs, loader: Loader, settings: Settings) -> None:
    needs.format, options = loader.stored_as(settings)
    needs.format_options = {name: options[name] for name in catalog.data_format(needs.format).options}
    needs.modules.append(type(loader).__module__)
    needs.libraries += loader.libraries
    needs.libraries += ["torchvision"] if settings.get("loader.decoder") == "torchvision" else []
    needs.extra, needs.variables = settings["loader"], dict(loader.variables)
    if loader.threaded and settings["workers"] == 0:
        needs.unsupported = f"{settings['loader']} always loads in threads of its own; give it 1 or more workers"
    if loader.local_only and s3.is_url(settings["data_dir"]):
        needs.unsupported = loader.local_only


def problems(settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
    """Mistakes in a loader spec that a schema cannot see."""
    if settings["dataset"] is None and not registry.plugin_reference("loaders", settings["loader"]):
        yield "loader", "there is no dataset to load; add one, such as `dataset: digits`"
    if not (modality := origin.modality(settings)).uses_loaders:
        yield "dataset", f"a loader spec needs images; for {modality.name} use `kind: train` or `kind: inference`"
    elif not modality.takes_transform and (settings["transform"] not in (None, "standard") or settings["image_size"]):
        yield "dataset", f"no transform applies to {modality.name}; remove `transform` and `image_size`"
    yield from _token_problems(settings)
    if settings["filter"] and (names := _class_names(settings, folder)):
        try:
            chosen_labels(settings["filter"], names)
        except Failure as failure:
            yield "filter", str(failure)
    yield from storage_problems(settings)


def has_tokens(settings: Settings) -> bool:
    """Whether the dataset is one of benchlib's own blocks of tokens."""
    return isinstance(origin.modality(settings), Tokens)


def _token_problems(settings: Settings) -> Iterator[tuple[str, str]]:
    is_own, length = registry.plugin_reference("loaders", settings["loader"]), settings.get("sequence_length")
    if has_tokens(settings):
        if settings["filter"]:
            yield "filter", "tokens have no classes to choose from; remove `filter`"
        if length and length != settings["dataset.sequence_length"]:
            yield "sequence_length", "`sequence_length` is set for the dataset too; keep one"
        return
    if length and not is_own:
        yield "sequence_length", "`sequence_length` needs the dataset text, tokens or random-tokens, or your own loader"
    if settings.get("count") is not None and origin.builtin_dataset(settings):
        yield "count", f"{settings['dataset']} holds no tokens to count; remove `count`"


def storage_problems(settings: Settings) -> Iterator[tuple[str, str]]:
    if settings["endpoint"]:
        yield from _endpoint_problems(settings["endpoint"])
    if s3.is_url(settings["data_dir"]):
        yield from _s3_problems(settings)
    elif re.match(r"\w+://", settings["data_dir"] or ""):
        yield "data_dir", "data_dir is a URL that benchlib cannot use; write a folder, or s3://BUCKET/PREFIX"
    if s3.is_url(settings["data_dir"]) or (origin.existing(settings) and s3.is_url(settings["dataset.path"])):
        for name in set(options_of(settings, "env")) & set(s3.SECRET_VARIABLES):
            yield f"env.{name}", f"{name} under `env` would be stored in records and reports; export it in your shell"


def _class_names(settings: Settings, folder: Path) -> Mapping[int, str] | None:
    """Remembered, since it may take listing a large folder, and a matrix has many cells."""
    return _remembered_names(json.dumps({key: settings[key] for key in settings if within(key, "dataset")}), folder)


@cache
def _remembered_names(dataset: str, folder: Path) -> Mapping[int, str] | None:
    try:
        return origin.class_names(json.loads(dataset), folder)
    except OSError:  # the dataset's own review says so
        return None


def _endpoint_problems(endpoint: str) -> Iterator[tuple[str, str]]:
    if "@" in endpoint:
        yield "endpoint", "the endpoint holds credentials, which would be stored; export them as AWS variables"
    elif not re.match(r"https?://[^/\[\s]|https?://\[[\da-f:]+\]", endpoint) or urlsplit(endpoint).query:
        yield "endpoint", "the endpoint is not a server's URL; write it like http://localhost:8333"


def _s3_problems(settings: Settings) -> Iterator[tuple[str, str]]:
    bucket, prefix = s3.split(settings["data_dir"])
    # Each library has its own way with other characters in a URL.
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", bucket) or not re.fullmatch(r"[\w./=-]*", prefix, re.A):
        yield "data_dir", "data_dir is no plain S3 URL; write s3://BUCKET/PREFIX in letters, digits, dots and dashes"
    if settings["dataset"] is None:
        yield "data_dir", "there is no dataset to put in S3; add one"
