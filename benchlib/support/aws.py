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
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from benchlib.core import placeholders
from benchlib.core.contracts import Failure
from benchlib.core.settings import Settings

_CONFIG = Config(retries={"mode": "standard"}, connect_timeout=10, max_pool_connections=16)


@contextmanager
def session(settings: Settings) -> Iterator[Any]:
    """Within it, boto3's errors become a Failure that names the fix."""
    try:
        with patch.dict(os.environ, placeholders.environment(settings)):
            yield boto3.Session()
    except NoCredentialsError:
        raise Failure(
            "no AWS credentials; export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        ) from None
    except (BotoCoreError, ClientError, boto3.exceptions.Boto3Error, ValueError) as error:
        raise Failure(f"{settings['data_dir']}: {error}; check the bucket, the endpoint and the credentials") from None


def client(opened: Any, settings: Settings, config: Config = _CONFIG) -> Any:
    return opened.client("s3", endpoint_url=settings["endpoint"], config=config)


def address(settings: Settings) -> str:
    """The endpoint's host and port. It needs neither credentials nor the network."""
    with session(settings) as opened:
        return _host(client(opened, settings, Config(signature_version=UNSIGNED)).meta.endpoint_url)


def variables(settings: Settings) -> dict[str, str]:
    """The same endpoint and identity for every library, in the one form that they all read."""
    with session(settings) as opened:
        if (credentials := opened.get_credentials()) is None:
            raise NoCredentialsError
        keys, meta = credentials.get_frozen_credentials(), client(opened, settings).meta
    region = opened.region_name or "us-east-1"
    found = {"AWS_ACCESS_KEY_ID": keys.access_key, "AWS_SECRET_ACCESS_KEY": keys.secret_key}
    found |= {"AWS_SESSION_TOKEN": keys.token} if keys.token else {}
    found |= {"AWS_REGION": region, "AWS_DEFAULT_REGION": region, "AWS_EC2_METADATA_DISABLED": "true"}
    if not _host(meta.endpoint_url).endswith(".amazonaws.com"):
        found |= dict.fromkeys(("AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"), meta.endpoint_url)
        found["AWS_ALLOW_HTTP"] = str(meta.endpoint_url.startswith("http:")).lower()
    return found


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]
