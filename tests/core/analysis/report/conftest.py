import shutil

import pytest

import plait
from plait.analysis.study.results import ArmResult, StudyResult
from toy import files


@pytest.fixture(scope="session")
def markup():
    return "<script>alert(1)</script> <img/src=absent.png> 我爱你 {{7*7}}"


@pytest.fixture(scope="session")
def marked_run(recipe, corpus, markup, tmp_path_factory):
    """A run whose name, tokens, inputs and references all look like HTML."""
    folder = tmp_path_factory.mktemp("marked")
    for name in ("train.de", "train.en"):
        (folder / name).write_text(f"{markup}\neins zwei\n", encoding="utf-8")
        (folder / name.replace("train", "test")).write_text(f"{markup} !\nzwei eins\n", "utf-8")
    data = {f"data.{split}": files(folder, "train") for split in ("train", "valid")}
    data["data.test"] = files(folder, "test")
    changes = {"tokenizer.split": "whitespace", "train.steps": 4, "train.log_every": 1}
    return plait.train(recipe.override(data | changes), folder / "<b>run").folder


@pytest.fixture
def study(marked_run, markup, tmp_path):
    """Arms of every status, with figures made up to test the wording."""
    for name in "abc":
        shutil.copytree(marked_run, tmp_path / "study" / name)
    done = {"status": "done", "spread": 0.5, "parameters": 1000}
    done |= {"train_seconds": 3, "examples_per_second": 50}

    def arm(name, delta, p_value, runs):
        figures = {"mean": 20 + delta, "delta": delta, "interval": (delta - 1, delta + 1)}
        return ArmResult(
            name=name, p_value=p_value, runs=runs, differences=[f"key: {markup}"], **figures, **done
        )

    result = StudyResult(
        name=markup,
        metric="bleu",
        higher_is_better=True,
        split="valid",
        seeds=[1, 2],
        notes=[markup],
        folder=tmp_path / "study",
        arms=[
            ArmResult(name="base", mean=20, runs=["a", "b"], **done),
            arm(markup, 3, 0.01, ["b", "c"]),
            arm("down", -2, 0.04, ["c", "a"]),
            arm("same", 1.1, 0.06, ["a", "c"]),
            ArmResult(name="broken", status="failed", reason=markup),
            ArmResult(name="odd", status="skipped", reason="no sense", overrides={"a": markup}),
        ],
    )
    result.write()
    return result
