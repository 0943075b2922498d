import bz2
import gzip
import hashlib
import lzma
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from plait import PlaitError
from plait.data import read_lines
from plait.registry.catalog import registry

TEXT = b"eins\nzwei\n"
ZIPPED = gzip.compress(TEXT)
FILE = "corpus:toy/train.de"


@pytest.fixture
def server(monkeypatch, write):
    """A loopback server, and a shipped corpus `toy` whose one file it holds."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(server.status)
            part = server.parts.get(self.path)
            self.send_header("Content-Length", str(len(part or ZIPPED)))
            self.end_headers()
            self.wfile.write(part or server.body)

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.status, server.body, server.parts = 0, 200, ZIPPED, {}
    url = f"http://127.0.0.1:{server.server_port}/train.de.gz"
    listing = f"files:\n  train.de: {{url: '{url}', sha256: {hashlib.sha256(TEXT).hexdigest()}}}"
    corpora = {"toy": Path(write(listing, "toy.yaml"))}
    monkeypatch.setattr(registry(), "corpora", lambda: corpora)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_one_download_serves_all_until_it_is_damaged(server, cache):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(list, map(read_lines, [FILE] * 3))) == [["eins", "zwei"]] * 3
    assert server.requests == 1
    (cache / "downloads/toy/train.de").write_bytes(b"eins\n")
    assert list(read_lines(FILE)) == ["eins", "zwei"]
    assert server.requests == 2


@pytest.mark.parametrize(
    ("status", "body"), [(404, b""), (200, ZIPPED[:15]), (200, b"x" * len(ZIPPED))], ids=range(3)
)
def test_a_bad_download_is_never_kept(server, cache, status, body):
    server.status, server.body = status, body
    with pytest.raises(PlaitError, match=r"save http.* as FOLDER.toy.train\.de and set PLAIT_DATA"):
        list(read_lines(FILE))
    assert {path.suffix for path in (cache / "downloads/toy").iterdir()} <= {".lock"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train.de", TEXT),
        ("train.de.gz", ZIPPED),
        ("train.de.bz2", bz2.compress(TEXT)),
        ("train.de.xz", lzma.compress(TEXT)),
    ],
)
def test_plait_data_comes_first_and_is_checked(server, write, tmp_path, monkeypatch, name, content):
    monkeypatch.setenv("PLAIT_DATA", str(tmp_path))
    write(content, f"toy/{name}")
    assert list(read_lines(FILE)) == ["eins", "zwei"]
    write("drei\n", f"toy/{name}")
    with pytest.raises(PlaitError, match=r"is not the train\.de of toy"):
        list(read_lines(FILE))
    assert server.requests == 0


def test_a_download_in_parts_is_joined_in_order(server, write):
    server.parts = {"/0": TEXT[:3], "/1": TEXT[3:]}
    urls = [f"http://127.0.0.1:{server.server_port}{path}" for path in server.parts]
    entry = f"url: {urls}, sha256: {hashlib.sha256(TEXT).hexdigest()}"
    write(f"files:\n  train.de: {{{entry}}}", "toy.yaml")
    assert list(read_lines(FILE)) == ["eins", "zwei"]


def test_every_shipped_file_has_a_download_at_a_fixed_commit():
    listings = {name: YAML(typ="safe").load(file) for name, file in registry().corpora().items()}
    for name, listing in listings.items():
        for file in listing.get("files", {}).values():
            for url in [file["url"]] if isinstance(file["url"], str) else file["url"]:
                assert re.match("https://.*/[0-9a-f]{40}/", url), name
    parts = [url for file in listings["enwiki-2018"]["files"].values() for url in file["url"]]
    assert [url.rpartition("/AA/")[2] for url in parts] == [f"wiki_{n:02}" for n in range(50)]


@pytest.mark.parametrize(("file", "near"), [("tyo/train.de", "toy"), ("toy/trian.de", "train.de")])
def test_unknown_names(server, file, near):
    with pytest.raises(PlaitError, match=f"Did you mean '{near}'"):
        list(read_lines(f"corpus:{file}"))


@pytest.mark.parametrize("name", ["multi30k", "tatoeba-cmn-eng"])
def test_shipped_corpora_are_complete(corpus, name):
    listing = YAML(typ="safe").load(registry().corpora()[name])
    assert set(listing) == {"description", "credit", "licence", "data", "files"}
    parts = [part.dump() for _, part in corpus(listing["data"]).options.walk() if part.part]
    used = {part.get(key) for part in parts for key in ("path", "source", "target")}
    assert {each for each in used if isinstance(each, str)} == set(listing["files"])
    for file in listing["files"].values():
        assert re.fullmatch("[0-9a-f]{64}", file["sha256"])
        assert re.match("https://.*/[0-9a-f]{40}/", file["url"])  # a commit, which cannot change
