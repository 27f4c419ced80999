"""A configuration's S3 endpoint and credentials, from the usual AWS sources and the spec's `env`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from benchlib.core import placeholders
from benchlib.core.contracts import Failure
from benchlib.core.settings import Settings
from benchlib.support.s3 import redacted

_CONFIG = Config(retries={"mode": "standard"}, connect_timeout=10, max_pool_connections=16)


@contextmanager
def connected(settings: Settings) -> Iterator[tuple[Any, Any]]:
    """A client, and the keys that it signs with."""
    secrets: list[str | None] = []
    with _session(settings, secrets) as session:
        if (credentials := session.get_credentials()) is None:
            raise Failure("no AWS credentials; export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
        keys = credentials.get_frozen_credentials()
        secrets += [keys.access_key, keys.secret_key, keys.token]
        yield session.client("s3", endpoint_url=settings["endpoint"], config=_CONFIG), keys


def address(settings: Settings) -> str:
    """The endpoint's host and port. It needs neither credentials nor the network."""
    with _session(settings, []) as session:
        client = session.client("s3", endpoint_url=settings["endpoint"], config=Config(signature_version=UNSIGNED))
    return _host(client.meta.endpoint_url)


def variables(settings: Settings) -> dict[str, str]:
    """The same endpoint and identity for every library, in the one form that they all read."""
    with connected(settings) as (client, keys):
        endpoint, region = client.meta.endpoint_url, client.meta.region_name.replace("aws-global", "us-east-1")
    found = {"AWS_ACCESS_KEY_ID": keys.access_key, "AWS_SECRET_ACCESS_KEY": keys.secret_key}
    found |= {"AWS_SESSION_TOKEN": keys.token} if keys.token else {}
    found |= {"AWS_REGION": region, "AWS_DEFAULT_REGION": region, "AWS_EC2_METADATA_DISABLED": "true"}
    if not _host(endpoint).endswith(".amazonaws.com"):
        found |= dict.fromkeys(("AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"), endpoint)
        found["AWS_ALLOW_HTTP"] = str(endpoint.startswith("http:")).lower()
    return found


@contextmanager
def _session(settings: Settings, secrets: list[str | None]) -> Iterator[Any]:
    """Within it, boto3's errors become a Failure that names the fix, and none of `secrets`."""
    try:
        with patch.dict(os.environ, placeholders.environment(settings)):
            yield boto3.Session()
    except (BotoCoreError, ClientError, boto3.exceptions.Boto3Error, ValueError) as error:
        cause = redacted(str(error), secrets)
        raise Failure(f"{settings['data_dir']}: {cause}; check the bucket, the endpoint and the credentials") from None


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]
