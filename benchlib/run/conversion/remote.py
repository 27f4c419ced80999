"""Keeping a copy of converted data in S3. boto3 is imported only for specs that ask for that."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchlib.core.contracts import Failure
from benchlib.core.tasks import Outcome, Task
from benchlib.ml import s3
from benchlib.ml.contracts.converted import Converted
from benchlib.store.hashes import Hashes

_UPLOADS_AT_ONCE = 8


def upload(task: Task, hashes: Hashes) -> Outcome:
    """Send what the bucket lacks. Every run does, so that no trial trusts a copy that is not whole."""
    from benchlib.ml import aws

    data = Converted.of(task)
    assert data and task.remote
    if data.content == "in place":
        return Outcome("unsupported", "your Dataset is read in place, so there is nothing to put in S3")
    files = {str(file.relative_to(data.payload)): file for file in data.files()}
    # Some writers never give the same files twice, and the files of two conversions must not mix.
    url = f"{task.remote.rstrip('/')}/{data.folder.name.rpartition('-')[0]}-{hashes.of_files(files)}"
    hashes.save()
    bucket, prefix = s3.split(url)
    try:
        with aws.connected(task.settings) as (client, _):
            present = _sizes(client, url)
            absent = [name for name, file in files.items() if present.get(name) != file.stat().st_size]
            pool, started = ThreadPoolExecutor(_UPLOADS_AT_ONCE), time.perf_counter()
            try:
                list(pool.map(lambda name: client.upload_file(str(files[name]), bucket, f"{prefix}/{name}"), absent))
            finally:
                pool.shutdown(cancel_futures=True)
    except Failure as failure:
        return Outcome("error", str(failure))
    if data.source_seconds and len(absent) == len(files):
        data.uploads[url] = time.perf_counter() - started
        data.save()
    return Outcome(observed={"url": url})


def fault(task: Task, data: Converted) -> str | None:
    """What is wrong with the server or its copy now, if anything: then a failed trial is not the loader's fault."""
    from benchlib.ml import aws

    try:
        with aws.connected(task.settings | ({"data_dir": task.remote} if data.existing else {})) as (client, _):
            present = _sizes(client, task.remote or "")
    except Failure as failure:
        return f"the S3 server failed during the trial: {failure}"
    lost = sum(str(file.relative_to(data.payload)) not in present for file in data.files())
    fix = "restore them" if data.existing else "run again to upload them"
    return f"{lost} objects have gone from {task.remote}; {fix}" if lost else None


def _sizes(client: Any, url: str) -> dict[str, int]:
    bucket, prefix = s3.split(url)
    prefix = prefix and f"{prefix}/"
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return {entry["Key"][len(prefix) :]: entry["Size"] for page in pages for entry in page.get("Contents", [])}
