"""A real S3 server on loopback: SeaweedFS, from `weed` on PATH."""

import contextlib
import json
import os
import socket
import subprocess
import time

import boto3
import botocore.config
import botocore.exceptions

KEY, SECRET, BUCKET = "BENCHKEY7Q2X", "bench/secret+Zq81xTn4", "bench"
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


class Seaweed:
    def __init__(self, folder):
        self.folder, self.process = folder, None
        with contextlib.ExitStack() as held:
            probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
            self.ports = {name: probe.getsockname()[1] for name, probe in zip(_PORTS, probes, strict=True)}
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
        actions = ["Admin", "Read", "List", "Tagging", "Write"]
        (folder / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": actions}]}))
        once = botocore.config.Config(retries={"total_max_attempts": 1})
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=once,
        )

    def environment(self, **changes):
        """With no AWS setting of the machine's own."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        variables = inherited | {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        return {name: str(value) for name, value in (variables | changes).items() if value is not None}

    def start(self):
        options = self.ports | {"dir": self.folder, "ip": "127.0.0.1", "s3.config": self.folder / "s3.json"}
        options |= {"s3.port.iceberg": 0, "master.telemetry": "false", "master.volumeSizeLimitMB": 1000}
        options |= {"volume.max": 40, "volume.minFreeSpace": "100MiB", "master.electionTimeout": "1s"}
        options |= {f"{part}.localSocket": f"{part}.sock" for part in ("filer", "s3")}
        command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while not self._stores():
            assert self.process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.2)

    def _stores(self):
        try:
            if BUCKET not in [each["Name"] for each in self.client.list_buckets()["Buckets"]]:
                self.client.create_bucket(Bucket=BUCKET)
            self.client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(1 << 16))
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return False
        return True

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def objects(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return {each["Key"]: each["LastModified"] for page in pages for each in page.get("Contents", [])}


@contextlib.contextmanager
def running(folder):
    server = Seaweed(folder)
    try:
        server.start()
        yield server
    finally:
        server.stop()
