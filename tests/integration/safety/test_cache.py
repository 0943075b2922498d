"""What a killed process leaves in the cache is never used, and is cleared."""

import hashlib
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from plait import PlaitError
from plait.data.cache import cached
from plait.data.shipped import ShippedFile

TEXT = b"one line of a corpus\n" * 200_000
HALF = TEXT[: len(TEXT) // 2]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path))
    return tmp_path


@pytest.fixture
def server(monkeypatch):
    """Gives no length, so only the checksum can tell a part from the whole."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(server.body)
            server.may_end.wait(120)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.body, server.may_end = HALF, threading.Event()
    url = f"http://127.0.0.1:{server.server_port}/train.txt"
    server.file = ShippedFile("toy", "train.txt", (url,), hashlib.sha256(TEXT).hexdigest())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.may_end.set()
    server.shutdown()
    server.server_close()


def test_a_download_that_ends_early_is_not_kept(server, cache):
    server.may_end.set()
    with pytest.raises(PlaitError, match="incomplete"):
        server.file.fetched()
    assert not list(cache.glob("downloads/toy/*train.txt")) + list(cache.rglob("*.partial"))
    server.body = TEXT
    assert server.file.fetched().read_bytes() == TEXT


def test_a_download_that_is_killed_begins_again(server, cache):
    program = f"from plait.data.shipped import ShippedFile; {server.file!r}.fetched()"
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        while not any(file.stat().st_size for file in cache.rglob("*.partial")):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    server.body = TEXT
    server.may_end.set()
    assert server.file.fetched().read_bytes() == TEXT
    assert not list(cache.rglob("*.partial"))


def test_what_was_abandoned_is_cleared_and_what_is_being_written_is_not(cache):
    (abandoned := cache / "things/.old.1234abcd.partial").mkdir(parents=True)

    def fill(folder):
        cached("things", "inner", lambda inner: None)
        (folder / "file").write_text("whole")

    assert (cached("things", "outer", fill) / "file").read_text() == "whole"
    assert not abandoned.exists()
