"""The generated reference is up to date."""

import runpy
from pathlib import Path

FOLDER = Path(__file__).parents[3] / "docs/reference"


def test_the_reference_is_what_the_code_says(monkeypatch):
    monkeypatch.setenv("COLUMNS", "31")
    pages = runpy.run_path(str(FOLDER / "generate.py"))["pages"]()
    stored = {page.name: page.read_text("utf-8") for page in FOLDER.glob("*.md")}
    stale = [name for name in pages | stored if pages.get(name) != stored.get(name)]
    assert stale == [], "run `make docs`"
