"""Reading from S3, against a real server."""

import json
import shutil

import pytest
import seaweed
from libraries import CHOSEN, LOCAL_ONLY
from project import reasons, require, wait_until
from seaweed import BUCKET, KEY, SECRET

from benchlib.store.files import user_cache
from benchlib.testing import samples


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    require(shutil.which("weed"), "SeaweedFS's `weed` on PATH")
    with seaweed.running(tmp_path_factory.mktemp("s3")) as server:
        yield server


def leaks(project, output):
    files = [path for part in ("results", "reports", ".snakemake") for path in (project.folder / part).rglob("*")]
    texts = {"the terminal": output.encode()} | {path: path.read_bytes() for path in files if path.is_file()}
    return [place for place, text in texts.items() if KEY.encode() in text or SECRET.encode() in text]


@pytest.mark.parametrize("loader", CHOSEN)
def test_each_cold_epoch_comes_from_the_server(project, server, loader):
    samples.write_folder(project.folder / "photos", 131)
    project.write(
        "spec.yaml",
        f"""
        kind: loader
        loader: {loader}
        dataset: {{name: imagefolder, path: photos}}
        data_dir: s3://{BUCKET}/cold
        image_size: 32
        batch_size: 8
        workers: 2
        cache: cold
        epochs: 2
        repeats: 1
        """,
    )
    (home := project.folder / "home").mkdir()
    run = project.run if loader == "webdataset" else project.run_warm  # one shows that Snakemake's files leak nothing
    output = run(env=server.environment(HOME=home, XDG_CACHE_HOME=user_cache()))
    (record,) = project.records().values()
    if loader in LOCAL_ONLY:
        assert record["status"] == "unsupported" and "cannot read from S3" in record["reason"]
        return
    assert (record["status"], record["metrics"]["samples"], record["warnings"]) == ("ok", 262, [])
    stored = sum(path.stat().st_size for path in project.folder.glob("photos/*/*"))
    assert record["metrics"]["network_read_bytes"] > 2 * stored
    # No library's cache outlives the trial, to serve the next.
    assert not [path for path in home.rglob("*") if path.is_file()]
    assert not leaks(project, output)


SMALL = f"kind: loader\ndataset: {{name: random, size: 8, samples: 200}}\nloader: webdataset\nrepeats: 1\ndata_dir: s3://{BUCKET}/"


@pytest.mark.slow
def test_a_profile_gives_the_credentials_and_they_reach_no_file(project, server):
    config = project.write("config", f"[profile lab]\nendpoint_url = {server.endpoint}")
    keys = project.write("credentials", f"[lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}")
    unset = dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    env = server.environment(**unset, AWS_PROFILE="lab", AWS_CONFIG_FILE=config, AWS_SHARED_CREDENTIALS_FILE=keys)
    project.write(
        "blab.py",
        """
        import os

        def blab(image):
            print(os.environ, flush=True)
            raise OSError(os.environ["AWS_SECRET_ACCESS_KEY"])
        """,
    )
    project.write("spec.yaml", SMALL + "profile\nmatrix: {transform: [standard, blab.py:blab]}")
    output = project.run(env=env, status=1)
    assert [(row["status"], row["reason"]) for row in project.table("trials")] == [
        ("ok", ""),
        ("error", "OSError: ***"),
    ]
    assert not leaks(project, output)

    project.edit("config", "127.0.0.1", "localhost")
    assert "data_dir is on another disk or server" in reasons(project.plan(env=env))


@pytest.mark.slow
@pytest.mark.parametrize("loader", [name for name in CHOSEN if name not in LOCAL_ONLY])
def test_a_role_and_the_endpoint_of_the_spec_reach_each_loader(project, server, loader):
    keys = {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET, "Expiration": "2100-01-01T00:00:00Z"}
    config = f"[profile role]\ncredential_process = cat {project.write('keys.json', json.dumps(keys))}"
    unset = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    env = server.environment(**unset, AWS_PROFILE="role", AWS_CONFIG_FILE=project.write("config", config))
    project.write("spec.yaml", SMALL.replace("webdataset", loader) + f"role\nendpoint: {server.endpoint}")
    elsewhere = f"{server.endpoint}/elsewhere"
    output = project.run_warm(env=env | {"AWS_ENDPOINT_URL": elsewhere, "AWS_ENDPOINT_URL_S3": elsewhere})
    assert [(row["status"], row["samples"]) for row in project.table("trials")] == [("ok", "200")]
    assert not leaks(project, output)


@pytest.mark.slow
def test_wrong_or_missing_credentials_are_named(project, server):
    project.write("spec.yaml", SMALL + "denied")
    # As from a file with Windows line ends: boto3 refuses it, and quotes it.
    output = project.run(env=server.environment(AWS_SESSION_TOKEN=f"{SECRET}\r"), status=1)
    assert "check the bucket, the endpoint and the credentials" in output and not leaks(project, output)
    output = project.run_warm(env=server.environment(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None), status=1)
    assert "no AWS credentials" in output and "Traceback" not in output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"env: {{AWS_SECRET_ACCESS_KEY: {SECRET}}}", "export it in your shell"),
        (f"endpoint: http://{KEY}:{SECRET}@localhost:1", "holds credentials"),
        ("endpoint: localhost:8333", "write it like http://"),
    ],
)
def test_credentials_in_a_spec_are_refused(project, line, message):
    project.write("spec.yaml", f"{SMALL}x\n{line}")
    output = project.quick("check", "spec.yaml", status=2)
    assert output.startswith("spec.yaml:6:") and message in output and not leaks(project, output)


@pytest.mark.slow
def test_a_partial_copy_is_completed_before_it_is_read(project, server):
    project.write("spec.yaml", SMALL + "partial")
    project.run_warm(env=server.environment())
    lost, cut, *_ = before = server.objects("partial/")
    server.client.delete_object(Bucket=BUCKET, Key=lost)
    server.client.put_object(Bucket=BUCKET, Key=cut, Body=b"half")
    project.run_warm("spec.yaml", "--set", "repeats=2", env=server.environment())
    assert [row["samples"] for row in project.table("trials")] == ["200", "200"]
    assert {key for key, time in server.objects("partial/").items() if before[key] != time} == {lost, cut}


@pytest.mark.slow
def test_a_server_that_stops_in_mid_epoch_is_an_error_and_is_retried(project, server):
    project.write(
        "lenient.py",
        """
        import os, time
        from torch.utils.data import default_collate

        def skips_failures(dataset):
            for index in range(len(dataset)):
                try:
                    yield default_collate([dataset[index]])
                except Exception:
                    return
                open("reading", "w").close()
                while not os.path.exists("stopped"):
                    time.sleep(0.05)
        """,
    )
    project.write("spec.yaml", SMALL.replace("webdataset", "lenient.py:skips_failures") + "stop\nshuffle: false")
    # Upload first, with retries: SeaweedFS now and then fails one of many writes at once.
    project.run_warm("spec.yaml", "--set", "loader=pytorch", env=server.environment())
    env = server.environment(AWS_MAX_ATTEMPTS=1)
    run = project.start("run", "spec.yaml", env=env)
    wait_until((project.folder / "reading").exists)
    server.stop()
    project.write("stopped", "")
    assert "the S3 server failed during the trial" in run.communicate()[0] and run.returncode == 1
    assert [(row["status"], row["samples_per_s"]) for row in project.table("trials")] == [("error", "")]

    server.start()
    project.run_warm(env=env)
    assert [(row["status"], row["samples"]) for row in project.table("trials")] == [("ok", "200")]
