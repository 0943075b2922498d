"""`data.tests`: several test splits, scored from one training."""

import json
import re

import pytest
from sacrebleu import corpus_bleu

import plait
from toy import files, translation

LONG = ["eins zwei drei vier fünf acht", "acht fünf vier drei zwei eins", "eins eins eins zwei"]


def parallel(folder, name, sources):
    for language, lines in [("de", sources), ("en", map(translation, sources))]:
        (folder / f"{name}.{language}").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return files(folder, name)


def weights_written(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("weights.safetensors")}


def test_named_tests_are_scored_printed_and_reported(cli, recipe, tmp_path):
    parallel(tmp_path, "long", LONG)
    file, run = tmp_path / "recipe.yaml", tmp_path / "run"
    (tmp_path / "base.yaml").write_text(recipe.to_yaml())
    file.write_text(
        "extends: base.yaml\ndata:\n"
        f"  train: {json.dumps(recipe.to_dict()['data']['train'])}\n  tests:\n"
        "    long: {type: parallel, source: long.de, target: long.en}\n"
        "    128: {type: parallel, source: long.de, target: long.en}\n"
    )
    printed = cli("train", file, "data.tests.128.limit=2", "--out", run)
    assert re.findall(r"^(\w+): (\d+) examples", printed.stdout, re.M) == [
        ("long", "3"),
        ("128", "2"),
    ]
    assert "no test split" not in printed.stderr
    stored = json.loads((run / "scores.json").read_text())
    assert json.loads(cli("evaluate", run, "--split", "long", "--json").stdout) == stored["long"]
    expected = corpus_bleu(plait.load(run).predict(LONG), [[*map(translation, LONG)]])
    assert stored["long"]["bleu"] == pytest.approx(expected.score)
    assert "<td>long</td>" in (run / "report.html").read_text()
    assert "Score another (long, 128)" in cli("evaluate", run).stderr
    assert "Did you mean" in cli("evaluate", run, "--split", "lang").stderr
    described = json.loads(cli("data", file, "--json").stdout)["splits"]
    assert (described["long"]["records"], described["long"]["in_train"]) == (3, 0)


def test_named_tests_are_added_changed_and_removed_without_training(recipe, tmp_path):
    run = plait.train(recipe, tmp_path / "run")
    trained = weights_written(tmp_path)
    for count in (3, 2):
        added = recipe.override({"data.tests.long": parallel(tmp_path, "long", LONG[:count])})
        assert plait.train(added, run.folder).scores["long"]["examples"] == count
    assert plait.load(run.folder).scores["long"]["examples"] == 2
    assert plait.train(recipe, run.folder).scores == run.scores
    assert not (run.folder / "outputs" / "long.json").exists()
    assert weights_written(tmp_path) == trained


def test_named_tests_come_from_python_and_count_their_overlap(trained):
    seen = next(trained.rows())
    records = [seen, *({"source": each, "target": translation(each)} for each in LONG)]
    scores = plait.load(trained.folder, {"data.tests.mine": records}).evaluate("mine")
    assert (scores["examples"], scores["overlap"]) == (4, 1)


def test_a_study_scores_named_tests_with_the_runs_that_it_has(recipe, tmp_path):
    def study(subject, split, axis="model.dim=16,32"):
        out = tmp_path / "study"
        return plait.ablate(subject, [axis], seeds=1, split=split, out=out, jobs=1, tune=False)

    study(recipe, "valid")
    trained = weights_written(tmp_path)
    for count in (3, 2):
        added = recipe.override({"data.tests.long": parallel(tmp_path, "long", LONG[:count])})
        assert [arm.examples for arm in study(added, "long").arms] == [count, count]
    assert weights_written(tmp_path) == trained
    added = recipe.override({"data.tests.long": parallel(tmp_path, "long", LONG)})
    assert [arm.examples for arm in study(added, "long", "data.tests.long.limit=3,2").arms] == [
        3,
        2,
    ]


def test_a_named_test_that_copies_train_is_refused(recipe, corpus, tmp_path):
    with pytest.raises(plait.PlaitError, match=r"data\.tests\.same: 400 of its 400 records"):
        plait.train(recipe.override({"data.tests.same": files(corpus, "train")}), tmp_path / "run")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["../up"], "cannot name a split"),
        (["a b"], "cannot name a split"),
        (["Valid"], "is reserved"),
        (["test-losses"], "is reserved"),
        (["news", "News"], "would name the same file"),
        (["type"], "give each split a name"),
    ],
)
def test_a_named_test_needs_a_name_fit_for_a_file(recipe, corpus, names, message):
    with pytest.raises(plait.PlaitError, match=f"data.tests: .*{message}"):
        recipe.override({"data.tests": dict.fromkeys(names, files(corpus, "test"))})


def test_a_mistake_in_a_named_test_is_located(recipe, corpus):
    added = recipe.override({"data.tests.keys": files(corpus, "test")})
    with pytest.raises(plait.PlaitError, match=r"data\.tests\.keys\.limt: .*Did you mean 'limit'"):
        added.override(["data.tests.keys.limt=3"])
    assert added.override(["data.tests.keys=null"]).to_dict() == recipe.to_dict()


def test_a_shipped_corpus_has_named_tests_until_its_train_is_replaced(
    recipe, registry, monkeypatch, tmp_path
):
    (file := tmp_path / "toy.yaml").write_text(
        "data:\n  train: {type: tsv, path: train.tsv}\n  tests: {long: {type: tsv, path: long.tsv}}"
    )
    monkeypatch.setattr(registry, "corpora", lambda: {"toy": file})
    shipped = recipe.override(["data=toy"])
    assert shipped.to_dict()["data"]["tests"]["long"]["path"] == "corpus:toy/long.tsv"
    assert shipped.override(["data.train.path=mine.tsv"]).to_dict()["data"]["tests"] == {}
