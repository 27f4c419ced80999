"""Mistakes in a loader spec that a schema cannot see."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from benchlib.components import registry
from benchlib.core.contracts import Failure
from benchlib.core.settings import Settings, options_of, within
from benchlib.ml import origin, s3
from benchlib.ml.loading.filtering import chosen_labels
from benchlib.ml.modalities.tokens import Tokens


def problems(settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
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
