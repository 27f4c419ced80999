"""S3 as a loader sees it. The runner has put the endpoint, and the credentials or their source, in the environment."""

import os
from functools import cache
from typing import IO, Any

_SCHEME = "s3://"
SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def is_url(location: str | None) -> bool:
    return (location or "").lower().startswith(_SCHEME)


def split(url: str) -> tuple[str, str]:
    bucket, _, key = url[len(_SCHEME) :].partition("/")
    return bucket, key.strip("/")


def open_stream(location: str, buffering: int = -1) -> IO[bytes]:
    """A local file or an object."""
    if not is_url(location):
        return open(location, "rb", buffering)
    bucket, key = split(location)
    body: IO[bytes] = _client(os.getpid()).get_object(Bucket=bucket, Key=key)["Body"]
    return body


@cache
def _client(pid: int) -> Any:
    """One for each process: a fork must not share its parent's connections."""
    import boto3
    from botocore.config import Config

    return boto3.Session().client("s3", config=Config(max_pool_connections=64))


def credentials() -> dict[str, str]:
    """For libraries that do not read the environment."""
    names = {
        "aws_access_key_id": "AWS_ACCESS_KEY_ID",
        "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
        "aws_session_token": "AWS_SESSION_TOKEN",
        "aws_region": "AWS_REGION",
        "endpoint_url": "AWS_ENDPOINT_URL_S3",
    }
    return {name: os.environ[variable] for name, variable in names.items() if variable in os.environ}
