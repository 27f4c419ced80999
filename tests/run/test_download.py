"""Downloads, from a server on loopback that breaks them off."""

import contextlib
import hashlib
import http.server
import multiprocessing
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from project import wait_until

from benchlib.core.contracts import Failure
from benchlib.ml.contracts.loading import Download
from benchlib.run import conversion
from benchlib.store.paths import Store

MB = 1 << 20
CONTENT = random.Random(0).randbytes(4 * MB)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site, asked = self.server, re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        start = int(asked[1]) if asked and site.resumes else 0
        site.starts.append(start)
        if self.path != "/data.zip" or (asked and site.busy):
            return self.send_error(503 if site.busy else 404)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(CONTENT) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}")
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(CONTENT[start : start + site.cuts_after])
            site.hangs_up.wait(120)
        return None

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.starts, server.cuts_after, server.resumes, server.busy = [], len(CONTENT), True, False
        server.hangs_up = threading.Event()
        server.hangs_up.set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.hangs_up.set()
        server.shutdown()


@pytest.fixture
def fetch(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(random, "uniform", lambda *_: 0)  # no pause between retries
    store = Store()
    store.progress.parent.mkdir(parents=True)

    def fetch(url=f"http://127.0.0.1:{site.server_port}/data.zip", content=CONTENT):
        conversion.fetch_all([Download(url, hashlib.md5(content).hexdigest(), tmp_path / "data/data.zip")], store)
        assert [path.name for path in tmp_path.glob("data/*")] == ["data.zip"]
        assert (tmp_path / "data/data.zip").read_bytes() == content

    return fetch


def kept(folder):
    return sum(path.stat().st_size for path in folder.glob("data/*/*"))


def test_a_cut_connection_is_resumed(site, fetch, tmp_path, capsys):
    site.cuts_after = MB
    fetch()
    assert site.starts == [0, MB, 2 * MB, 3 * MB]
    assert "downloading data.zip: 100% of 4.2 MB" in capsys.readouterr().out
    (tmp_path / "plain").touch()
    assert (tmp_path / "data/data.zip").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_too_many_cuts_are_named_and_the_next_run_resumes(site, fetch, monkeypatch):
    site.cuts_after = MB
    monkeypatch.setattr(conversion, "_RETRIES", 2)
    with pytest.raises(Failure, match=f"incomplete: received {3 * MB} bytes.* {4 * MB} bytes; run again to resume"):
        fetch()
    fetch()
    assert [start for start in site.starts if start] == [MB, 2 * MB, 3 * MB]


def test_a_killed_download_is_resumed_and_leaves_nothing(site, fetch, tmp_path):
    site.cuts_after = 2 * MB
    site.hangs_up.clear()
    first = multiprocessing.get_context("fork").Process(target=fetch, daemon=True)
    first.start()
    wait_until(lambda: kept(tmp_path) == 2 * MB)
    first.kill()
    first.join()
    site.hangs_up.set()
    fetch()
    assert site.starts[-1] == 2 * MB


@pytest.mark.parametrize("fault", [{"resumes": False}, {"busy": True}])
def test_an_answer_that_is_not_the_rest_is_not_appended(site, fetch, tmp_path, fault):
    vars(site).update(fault, cuts_after=MB)
    with pytest.raises(Failure, match=r"remove .*\.data\.zip\.draft to start anew"):
        fetch()
    assert kept(tmp_path) == MB


def test_two_runs_at_once_download_once(site, fetch):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: fetch(), range(2)))
    assert site.starts == [0]


def test_wrong_content_or_a_missing_file_leaves_nothing(site, fetch, tmp_path):
    for arguments, message in [
        ({"content": b"other"}, f"came with the MD5 {hashlib.md5(CONTENT).hexdigest()}"),
        ({"url": f"http://127.0.0.1:{site.server_port}/absent.zip"}, "404 .*; set `mirror`"),
        ({"url": (tmp_path / "absent.zip").as_uri()}, "No such file.*; set `mirror`"),
    ]:
        with pytest.raises(Failure, match=message):
            fetch(**arguments)
        assert not list(tmp_path.glob("data/*"))


def test_a_mirror_on_disk(fetch, tmp_path):
    (source := tmp_path / "a copy.zip").write_bytes(CONTENT)
    fetch(source.as_uri())
