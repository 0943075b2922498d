"""With thousands of classes, scores and files grow with the examples alone."""

import json
from collections import Counter

import pytest
from sklearn import metrics

import plait

CLASSES, HELD_OUT = 2000, 300


def test_thousands_of_classes_in_a_study(cli, tmp_path):
    def split(name, numbers):
        rows = [{"text": f"w{n}" + f" {name}" * (1 + n % 3), "label": f"c{n}"} for n in numbers]
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return {"type": "jsonl", "path": tmp_path / name}

    data = {"train": split("a", [*range(CLASSES)] * 2), "valid": split("b", range(HELD_OUT))}
    recipe = {"task": "classify", "data": data, "tokenizer": "word", "precision": "float32"}
    recipe["model"] = {"dim": 16, "encoder": "bag"}
    recipe["train"] = {"steps": 12, "optimizer": {"type": "adamw", "lr": 0.1}}
    axes = {"train.schedule": "constant", "train.steps": [12, 1]}
    study = plait.ablate(
        plait.Recipe.from_dict(recipe), axes, tune=False, seeds=1, metric="f1", out=tmp_path / "s"
    )
    assert study.arms[1].delta < 0 and study.arms[1].p_value < 0.05

    folder = study.folder / study.arms[0].runs[0]
    run = plait.load(folder)
    texts, gold = zip(*((row["text"], row["label"]) for row in run.rows("valid")), strict=True)
    answers, scores = run.predict(texts), run.evaluate("valid")
    expected = 100 * metrics.f1_score(gold, answers, average="macro")
    assert scores["f1"] == pytest.approx(expected) == study.arms[0].mean and expected > 0
    cells = {(a, b): n for a, row in scores["confusion"].items() for b, n in row.items()}
    assert cells == Counter(zip(gold, answers, strict=True))

    assert cli("report", folder).exit_code == 0
    page = (folder / "report.html").read_text("utf-8")
    assert "100 most frequent of 2,000 classes" in page and 'id="lengths"' in page
    assert len(cli("evaluate", folder, "--split", "valid").stdout.splitlines()) < 140
    for name in ("scores.json", "outputs/valid.json", "report.html"):
        assert (folder / name).stat().st_size < 300_000
