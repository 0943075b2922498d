import pytest

QUICK = {"train.steps": 2, "task.output_ratio": 0, "task.output_extra": 3, "task.metrics": ["chrf"]}


@pytest.fixture
def quick(recipe, tmp_path, monkeypatch):
    """A recipe that trains at once. It is also toy.yaml, in the working directory."""
    monkeypatch.chdir(tmp_path)
    quick = recipe.override(QUICK)
    (tmp_path / "toy.yaml").write_text(quick.to_yaml())
    return quick
