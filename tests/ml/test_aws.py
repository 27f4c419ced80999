"""What a trial learns of S3, and what is sent there. The only server is a mock on loopback."""

import http.server
import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest

from benchlib.core.contracts import Failure
from benchlib.core.tasks import Task
from benchlib.ml import aws
from benchlib.ml.formats.deeplake import OFFLINE
from benchlib.run.processes.environment import environment

PRIVATE_LINK = "https://bucket.vpce-1a2b.s3.eu-west-1.vpce.amazonaws.com"
ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT", "S3_ENDPOINT_URL")


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self.headers)
        body = b"<Result><UploadId>1</UploadId></Result>"
        self.send_response(200 if f"Credential={self.server.key}/" in self.headers["Authorization"] else 403)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def store():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.key, server.url = [], "FIRST", f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "S3_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(file := tmp_path / "config"))
    file.write_text("[default]\naws_access_key_id = FIRST\naws_secret_access_key = hidden\n")
    return file


@pytest.fixture
def issue(config, tmp_path, monkeypatch):
    """Sets the keys that a role hands out."""
    monkeypatch.setenv("AWS_PROFILE", "role")
    config.write_text(f"[profile role]\ncredential_process = cat {tmp_path}/keys.json")

    def issue(key, minutes=5):
        keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "hidden", "SessionToken": f"{key}-token"}
        expiry = datetime.now(UTC) + timedelta(minutes=minutes)
        (tmp_path / "keys.json").write_text(json.dumps(keys | {"Expiration": expiry.isoformat()}))

    issue("FIRST")
    return issue


def settings(**given):
    return defaultdict(lambda: None, data_dir="s3://bench", **given)


@pytest.fixture
def trial(tmp_path):
    def variables(needs=(), **given):
        task = Task("loader", settings(**given), str(tmp_path), remote="s3://bench", variables=dict(needs))
        return environment(task, tmp_path)

    return variables


@pytest.mark.parametrize(
    ("shell", "spec", "region"),
    [
        ({}, {}, "us-east-1"),
        ({"AWS_REGION": "eu-west-1"}, {}, "eu-west-1"),
        ({"AWS_DEFAULT_REGION": "eu-west-2"}, {}, "eu-west-2"),
        ({"AWS_REGION": "eu-west-1", "AWS_DEFAULT_REGION": "eu-west-2"}, {}, "eu-west-1"),
        ({"AWS_REGION": "eu-west-1"}, {"env.AWS_DEFAULT_REGION": "eu-west-3"}, "eu-west-3"),
    ],
)
def test_the_region(trial, monkeypatch, shell, spec, region):
    for name, value in shell.items():
        monkeypatch.setenv(name, value)
    variables = trial(**spec)
    assert variables["AWS_REGION"] == variables["AWS_DEFAULT_REGION"] == region
    assert not set(ENDPOINTS) & set(variables)


def test_the_region_of_a_profile(trial, config):
    config.write_text(config.read_text() + "region = eu-north-1")
    assert trial()["AWS_REGION"] == "eu-north-1"


def test_an_endpoint_at_aws_reaches_the_loaders(trial, config):
    assert {trial(endpoint=PRIVATE_LINK)[name] for name in ENDPOINTS} == {PRIVATE_LINK}
    config.write_text(config.read_text() + f"endpoint_url = {PRIVATE_LINK}")
    assert {trial()[name] for name in ENDPOINTS} == {PRIVATE_LINK}


def test_no_setting_of_the_shell_sends_a_loader_elsewhere(trial, monkeypatch):
    for name in (*ENDPOINTS, "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "https://elsewhere.invalid")
    for endpoint in (PRIVATE_LINK, "https://s3.amazonaws.com"):
        assert "https://elsewhere.invalid" not in trial(endpoint=endpoint).values()


def test_keys_that_expire_within_a_trial_are_renewed(trial, store, issue):
    code = "from benchlib.ml.s3 import open_stream\nfor _ in 1, 2: input(open_stream('s3://bench/a').read())"
    variables, pipe = trial(endpoint=store.url), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", code], env=variables, stdin=pipe, stdout=pipe) as loader:
        assert loader.stdout.read(1)
        issue("SECOND")
        store.key = "SECOND"
        loader.communicate(b"\n\n")
    assert loader.returncode == 0
    assert [each["X-Amz-Security-Token"] for each in store.requests] == ["FIRST-token", "SECOND-token"]
    assert "AWS_ENDPOINT_URL" not in variables  # or it would ask the S3 server for a role's keys
    assert trial(endpoint=store.url) == variables  # so that trials still share a fork server


def test_a_library_without_the_network_gets_the_newest_keys(trial, issue):
    assert trial(OFFLINE)["AWS_SESSION_TOKEN"] == "FIRST-token"
    issue("SECOND")
    variables = trial(OFFLINE, endpoint=PRIVATE_LINK)
    assert (variables["AWS_ACCESS_KEY_ID"], variables.get("AWS_PROFILE")) == ("SECOND", None)
    assert f"https://{variables['no_proxy']}" == PRIVATE_LINK


def test_keys_that_have_expired_are_named(trial, issue):
    issue("OLD", minutes=-1)
    with pytest.raises(Failure, match=r"expired.*check .* the credentials"):
        trial()


@pytest.mark.parametrize("megabytes", [1, 9], ids=["whole", "in parts"])
@pytest.mark.parametrize("wanted", [False, True])
def test_uploads_carry_checksums_only_on_request(store, config, tmp_path, megabytes, wanted):
    config.write_text(config.read_text() + wanted * "request_checksum_calculation = when_supported")
    (file := tmp_path / "shard").write_bytes(bytes(megabytes << 20))
    with aws.connected(settings(endpoint=store.url)) as (client, _):
        client.upload_file(str(file), "bench", "shard")
    assert store.requests and any("checksum" in name.lower() for each in store.requests for name in each) == wanted
