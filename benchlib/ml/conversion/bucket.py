"""Existing shards in S3. Only a spec that names them there imports this, and with it boto3."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from benchlib.core.settings import Settings, digest
from benchlib.ml import aws, s3
from benchlib.ml.existing.places import Place, is_pattern, split_at_pattern


class Bucket(Place):
    def __init__(self, settings: Settings, suffixes: tuple[str, ...], copies: Path | None) -> None:
        """`local` downloads to the folder `copies`."""
        url = settings["dataset.path"]
        names_files = is_pattern(url) or (url.lower().endswith(suffixes) and s3.split(url)[1])
        self.root, self.pattern = split_at_pattern(url) if names_files else (url.rstrip("/"), "")
        self._bucket, prefix = s3.split(self.root)
        self._prefix, self._copies = prefix and f"{prefix}/", copies
        self._settings = {"endpoint": None, **settings, "data_dir": url}  # which a failure's message names
        self._client: Any = None

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        """One client serves all requests, since making one for each shard would add to the conversion's cost."""
        if not self._client:
            with aws.connected(self._settings) as (self._client, _):
                pass
        try:
            yield self._client
        except Exception:
            with aws.connected(self._settings):  # which words it for the user
                raise

    @cached_property
    def _objects(self) -> dict[str, Any]:
        with self._connected() as client:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=self._prefix)
            found = (entry for page in pages for entry in page.get("Contents", []))
            return {entry["Key"].removeprefix(self._prefix): (entry["Size"], entry["ETag"]) for entry in found}

    def listed(self, depth: int) -> Collection[str]:
        return [name for name in self._objects if name.count("/") == depth and name.rpartition("/")[2]]

    def has(self, name: str) -> bool:
        return name in self._objects

    def read(self, name: str) -> bytes:
        with self._connected() as client:
            return bytes(client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"].read())

    def local(self, name: str) -> Path:
        assert self._copies
        if not (copy := self._copies / name).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with self._connected() as client:
                client.download_file(self._bucket, self._prefix + name, str(copy))
        return copy

    def fingerprint(self, names: Sequence[str]) -> str:
        """By the server's own hashes, so that planning fetches no shard."""
        return digest([self._bucket, aws.address(self._settings), {name: self._objects[name] for name in names}])
