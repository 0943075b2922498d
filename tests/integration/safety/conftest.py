import shutil
import socket

import pytest

from compatibility.observing import releases


@pytest.fixture(autouse=True)
def offline(request, monkeypatch):
    """Any attempt to reach the network fails the test, even if the error is caught."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("this test has no network")

    if "server" not in request.fixturenames:
        for name in ("connect", "connect_ex", "sendto"):
            monkeypatch.setattr(socket.socket, name, refuse)
        monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not attempts


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    """Gives a copy of a saved run, in a working folder that has its data and recipe too."""

    def copy(name):
        for each in ("data", "recipes", name):
            shutil.copytree(max(releases()) / each, tmp_path / "theirs" / each, dirs_exist_ok=True)
        monkeypatch.chdir(tmp_path / "theirs")
        return tmp_path / "theirs" / name

    return copy


@pytest.fixture
def mine(tmp_path):
    """A folder of the user's, which no test may find changed."""
    (folder := tmp_path / "mine").mkdir()
    files = {folder / "thesis.txt": "years of work", folder / ".draft.partial": "mine too"}
    for file, text in files.items():
        file.write_text(text)
    yield folder
    assert {file: file.read_text() for file in folder.iterdir()} == files
