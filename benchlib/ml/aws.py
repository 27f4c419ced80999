"""S3 through boto3: a configuration's endpoint and credentials, and existing shards in a bucket."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import boto3
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.credentials import RefreshableCredentials
from botocore.exceptions import BotoCoreError, ClientError

from benchlib.core.contracts import Failure
from benchlib.core.settings import Settings, digest, environment
from benchlib.ml import s3
from benchlib.ml.existing import Place, is_pattern, split_at_pattern
from benchlib.store.secrets import Secrets

# Each is some library's name for the endpoint. Only the first applies to AWS's other services too.
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT", "S3_ENDPOINT_URL")
_CONFIG = Config(retries={"mode": "standard"}, connect_timeout=10, max_pool_connections=16)
_CHECKSUM_OPTIONS = ("request_checksum_calculation", "response_checksum_validation")


@contextmanager
def connected(settings: Settings) -> Iterator[tuple[Any, Any]]:
    """A client, and the credentials that it signs with."""
    secrets: list[str | None] = []
    with _session(settings, secrets) as session:
        if (credentials := session.get_credentials()) is None:
            raise Failure("no AWS credentials; export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
        keys = credentials.get_frozen_credentials()
        secrets += [keys.access_key, keys.secret_key, keys.token]
        yield session.client("s3", endpoint_url=settings["endpoint"], config=_CONFIG), credentials


def address(settings: Settings) -> str:
    """The endpoint's host and port. It needs neither credentials nor the network."""
    return _host(_endpoint(settings, settings["endpoint"]))


def variables(settings: Settings, can_renew: bool) -> dict[str, str | None]:
    """The same endpoint and identity for every library, in the forms that they read. None means: unset it."""
    with connected(settings) as (client, credentials):
        endpoint, region = client.meta.endpoint_url, client.meta.region_name.replace("aws-global", "us-east-1")
        found = {f"AWS_{name.upper()}": getattr(client.meta.config, name) for name in _CHECKSUM_OPTIONS}
        # Keys in variables stay as they are, so a library gets the keys of a role from where they came from.
        if not (renews := can_renew and isinstance(credentials, RefreshableCredentials)):
            keys = credentials.get_frozen_credentials()
            found |= {"AWS_ACCESS_KEY_ID": keys.access_key, "AWS_SECRET_ACCESS_KEY": keys.secret_key}
            found |= {"AWS_SESSION_TOKEN": keys.token, "AWS_EC2_METADATA_DISABLED": "true"}
    found |= {"AWS_REGION": region, "AWS_DEFAULT_REGION": region}
    usual = _endpoint(settings, None, ignore_configured_endpoint_urls=True)
    if endpoint == usual and _host(endpoint).endswith(".amazonaws.com"):
        # Libraries find AWS's usual one themselves, and only then put the bucket's name in the host's, as AWS prefers.
        return found | dict.fromkeys(_ENDPOINT_VARIABLES)
    # Requests for new keys must not go to the S3 server.
    found |= dict.fromkeys(_ENDPOINT_VARIABLES[1:] if renews else _ENDPOINT_VARIABLES, endpoint)
    plain = str(endpoint.startswith("http:")).lower()
    return found | {"AWS_ALLOW_HTTP": plain, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false"}


def _endpoint(settings: Settings, url: str | None, **options: bool) -> str:
    with _session(settings, []) as session:
        client = session.client("s3", endpoint_url=url, config=Config(signature_version=UNSIGNED, **options))
    return str(client.meta.endpoint_url)


@contextmanager
def _session(settings: Settings, secrets: list[str | None]) -> Iterator[Any]:
    """Within it, boto3's errors become a Failure that names the fix, and none of `secrets`."""
    own = environment(settings)
    # AWS's other tools read AWS_REGION first, and boto3 not at all.
    regions = (source.get(name) for source in (own, os.environ) for name in ("AWS_REGION", "AWS_DEFAULT_REGION"))
    try:
        with patch.dict(os.environ, own):
            core = botocore.session.get_session()
            # Some compatible stores refuse boto3's default checksums, and others store them as part of the object.
            for name in _CHECKSUM_OPTIONS:
                os.environ.setdefault(f"AWS_{name.upper()}", core.get_scoped_config().get(name, "when_required"))
            yield boto3.Session(botocore_session=core, region_name=next(filter(None, regions), None))
    except (BotoCoreError, ClientError, boto3.exceptions.Boto3Error, RuntimeError, ValueError) as error:
        cause = Secrets.known(*(secret.strip() for secret in secrets if secret), settings=settings).masked(str(error))
        raise Failure(f"{settings['data_dir']}: {cause}; check the bucket, the endpoint and the credentials") from None


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


class Bucket(Place):
    """Existing shards in S3."""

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
            with connected(self._settings) as (self._client, _):
                pass
        try:
            yield self._client
        except Exception:
            with connected(self._settings):  # which words it for the user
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
        return digest([self._bucket, address(self._settings), {name: self._objects[name] for name in names}])
