"""The manual's examples run, and its lists are whole."""

import importlib
import re
from importlib import metadata
from pathlib import Path

import pytest

import plait

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny = (
        '{"train.steps": 2, "data.train.limit": 200, "data.valid.limit": 3, "data.test.limit": 3}'
    )
    code = "\n".join(blocks("docs/python.md", "python"))
    assert '{"train.steps": 100}' in code
    exec(code.replace('{"train.steps": 100}', tiny), {})
    assert {run.name for run in tmp_path.glob("runs/*")} == {
        "mix",
        "by-hand",
        "swapped",
        "own-loop",
    }
    assert len(plait.load("runs/own-loop").predict(["I love you."])) == 1


@pytest.mark.parametrize("page", ["README.md", "docs/recipes.md"])
def test_the_first_recipe_is_valid(page, tmp_path):
    (tmp_path / "mine.yaml").write_text(blocks(page, "yaml")[0], encoding="utf-8")
    recipe = plait.Recipe.load(tmp_path / "mine.yaml")
    recipe.check()
    assert recipe.options.data.train.source == str(tmp_path / "train.de")


def test_the_public_names_are_those_exported():
    rows = re.findall(
        r"^\| `(plait[\w.]*)` \| (.*) \|$", (ROOT / "docs/python.md").read_text("utf-8"), re.M
    )
    listed = {module: set(re.findall(r"`(\w+)`", names)) for module, names in rows}
    points = metadata.distribution("plait-nlp").entry_points.select(group="plait")
    core = ["plait", "plait.data", "plait.errors", "plait.interfaces", "plait.nn", "plait.testing"]
    core.append("plait.plots")
    modules = core + [point.value for point in points if point.value.startswith("plait_")]
    assert listed == {name: set(importlib.import_module(name).__all__) for name in modules}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
