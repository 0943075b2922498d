import pytest

import stand_ins
from plait.analysis import report


@pytest.fixture(scope="session")
def shelf(tmp_path_factory):
    return tmp_path_factory.mktemp("stand-ins")


@pytest.fixture
def small(shelf, tmp_path, monkeypatch):
    """An empty working folder, in which any recipe trains in a moment and writes no report."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "attempt", lambda subject: None)
    stand_ins.install(monkeypatch, shelf)
