"""`data.folds` and `data.fold`: the data side of cross-validation."""

import json
import random
from collections import Counter

import pytest

import plait


def labelled(count, labels="aaabbc"):
    return [{"text": f"text w{n}", "label": labels[n % len(labels)]} for n in range(count)]


def classifier(records, **data):
    return plait.Recipe.from_dict(
        {
            "task": "classify",
            "data": {"train": records, **data},
            "tokenizer": "word",
            "model": {"dim": 16, "encoder": {"type": "transformer", "layers": 1}},
            "train": {"steps": 2},
            "device": "cpu",
        }
    )


def splits(recipe, **data):
    run = plait.build(recipe.override({f"data.{key}": value for key, value in data.items()}))
    return {name: list(run.rows(name)) for name in ("train", "valid", "test")}


def counted(rows):
    return Counter(json.dumps(row, sort_keys=True) for row in rows)


@pytest.mark.parametrize("held_out", [{"valid": 12}, {"valid": 12, "test": 9}])
def test_folds_partition_what_validation_leaves_and_are_stratified(held_out):
    records = labelled(132)
    recipe = classifier(records, split=held_out)
    valid = list(plait.build(recipe).rows("valid"))
    rest = counted(records) - counted(valid)
    folds = [splits(recipe, folds=5, fold=fold) for fold in range(5)]
    assert all(each["valid"] == valid for each in folds)
    assert all(counted(each["train"] + each["test"]) == rest for each in folds)
    assert counted(row for each in folds for row in each["test"]) == rest
    assert {len(each["test"]) for each in folds} == {24}
    for label in "abc":
        counts = [sum(row["label"] == label for row in each["test"]) for each in folds]
        assert max(counts) - min(counts) <= 1


def test_folds_replace_a_given_test_split_and_follow_only_the_split_seed():
    recipe = classifier(labelled(40), valid=labelled(6), test=labelled(3), folds=4)
    first = splits(recipe)
    assert (len(first["train"]), len(first["valid"]), len(first["test"])) == (30, 6, 10)
    assert splits(recipe.override({"train.seed": 7}), fold=0) == first
    assert splits(recipe, split={"seed": 1})["test"] != first["test"]


@pytest.mark.parametrize("seed", range(4))
def test_folds_keep_duplicates_together(corpus, write, seed):
    chance = random.Random(seed)
    rows = [f"{' ' * (n % 2)}t{chance.randrange(30)}\t{n}" for n in range(100)]
    source = {"type": "tsv", "path": write("source\ttarget\n" + "\n".join(rows), "rows.tsv")}
    count = chance.randint(2, 9)
    data = {"train": source, "valid": source, "folds": count}
    folds = [list(corpus(data | {"fold": fold}).split("test")) for fold in range(count)]
    assert sorted(int(row["target"]) for fold in folds for row in fold) == list(range(100))
    texts = [text for fold in folds for text in {row["source"].strip() for row in fold}]
    assert len(texts) == len(set(texts)) and all(folds)


def test_folds_keep_documents_whole(write):
    text = "\n\n".join("\n".join(f"d{d} line{n}" for n in range(2 + d % 3)) for d in range(12))
    source = {"type": "text", "path": write(text)}
    recipe = plait.Recipe.from_dict(
        {
            "task": "fill",
            "data": {"train": source, "valid": source, "folds": 3},
            "tokenizer": "word",
            "model": {"dim": 16, "encoder": {"type": "transformer", "layers": 1}},
        }
    )
    folds = [splits(recipe, fold=fold)["test"] for fold in range(3)]
    documents = [{row["text"].split()[0] for row in fold if row["text"]} for fold in folds]
    assert sum(map(len, documents)) == len(set().union(*documents)) == 12


@pytest.mark.parametrize("folds", [3, 7])
def test_a_fold_trains_without_its_words_or_its_rare_class(tmp_path, folds):
    records = [*labelled(6, "ab"), {"text": "odd", "label": "rare"}]
    recipe = classifier(records, valid=labelled(4, "ab"), folds=folds)
    fold = next(n for n in range(folds) if records[-1] in splits(recipe, fold=n)["test"])
    run = plait.train(recipe.override({"data.fold": fold}), tmp_path / "run")
    rare = run.scores["test"]["classes"]["rare"]
    assert (rare["support"], rare["recall"]) == (1, 0)
    tokenizer = run.tokenizers["source"]
    assert tokenizer.encode(["odd"]) == [[tokenizer.vocabulary.unk]]
    with pytest.raises(plait.PlaitError, match="not the one held out in training"):
        plait.load(run.folder, {"data.fold": (fold + 1) % 3}).evaluate()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"folds": 9}, "data.folds: 9 folds need as many distinct inputs, but data.train has 8"),
        ({"folds": 3, "fold": 3}, "numbered from 0 to 2"),
        ({"fold": 1}, "needs the number of `folds`"),
        ({"folds": 1}, "greater than or equal to 2"),
    ],
)
def test_impossible_folds_are_refused(data, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.build(classifier(labelled(8), valid=labelled(4), **data))
