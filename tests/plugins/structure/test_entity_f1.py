"""`f1` is entity F1 however the tags are written, and is absent where they mark no entities."""

import json
import random

import pytest

import plait
from plait import PlaitError


def two_part(join):
    return lambda tag: tag if tag == "O" else join(*tag.split("-"))


NOTATIONS = {
    "standard": str,
    "lower": str.lower,
    "underscore": two_part("{}_{}".format),
    "suffix": two_part("{1}-{0}".format),
    "lower suffix": lambda tag: two_part("{1}_{0}".format)(tag).lower(),
    "bare": lambda tag: tag[0],
    "plain": lambda tag: tag.split("-")[-1],
    "initials": lambda tag: tag.split("-")[-1][0],
    "attribute": "name={}".format,
    "among attributes": lambda tag: f"SpaceAfter=No|NE={tag}" if tag != "O" else "_",
    "before attributes": lambda tag: f"{tag}|SpaceAfter=No" if tag[0] == "I" else tag,
}


def sentences(seed, letters="BI"):
    """Words and tags, where `letters` are the roles: begin, inside, and any end and single."""
    chance, (begin, inside, end, single) = random.Random(seed), (letters + "IB")[:4]
    for _ in range(30):
        tags = []
        for _ in range(chance.randint(1, 4)):
            kind, length = chance.choice(["PER", "LOC"]), chance.randint(1, 3)
            roles = single if length == 1 else begin + inside * (length - 2) + end
            tags += ["O"] * chance.choice([0, 2, 3]) + [f"{role}-{kind}" for role in roles]
        yield [chance.choice([tag[-3:], "so"]) + str(chance.randint(0, 5)) for tag in tags], tags


@pytest.fixture
def corpus(write):
    def to_file(spell=str, letters="BI", seed=0, **options):
        records = [{"words": w, "tags": [*map(spell, t)]} for w, t in sentences(seed, letters)]
        path = write("\n".join(map(json.dumps, records)), f"{seed}.jsonl")
        return {"type": "jsonl", "path": path, **options}

    return to_file


def standard(tag):
    """The tag as seqeval reads it."""
    tag = tag.upper().replace("_", "-")
    if "-" not in tag:
        return tag if tag == "O" else f"{tag}-X" if tag in "BIES" else f"I-{tag}"
    role, kind = sorted(tag.split("-"), key=len)
    return f"{role.translate(str.maketrans('MLU', 'IES'))}-{kind}"


def seqeval_f1(run, gold):
    from seqeval.metrics import f1_score

    records = run.predict([" ".join(words) for words, _ in sentences(1)], details=True)
    found = [[standard(word["tag"]) for word in record["words"]] for record in records]
    return 100 * f1_score([[*map(standard, tags)] for tags in gold], found)


@pytest.mark.parametrize(
    ("notation", "letters"),
    [(name, "BI") for name in NOTATIONS]
    + [("lower", "BIES"), ("suffix", "BILU"), ("underscore", "BMES"), ("lower", "IIII")],
)
def test_entity_f1_in_any_notation_is_seqevals(toy, corpus, tmp_path, notation, letters):
    spell = NOTATIONS[notation]
    data = {"data.train": corpus(spell, letters), "data.valid": corpus(spell, letters, seed=1)}
    run = plait.train(toy("tag", "conll", data | {"train.steps": 12}), tmp_path / "run")
    plain = str if "attribute" in notation else spell
    expected = seqeval_f1(run, [[*map(plain, tags)] for _, tags in sentences(1, letters)])
    assert 0 < expected < 100
    assert next(iter(run.task.metrics)) == "f1"
    assert plait.load(run.folder).evaluate("valid")["f1"] == pytest.approx(expected)


def test_entity_f1_is_the_same_for_a_test_file_in_any_notation(toy, corpus, tmp_path):
    data = {"data.train": corpus(), "data.valid": corpus(seed=1), "train.steps": 12}
    run = plait.train(toy("tag", "conll", data), tmp_path / "run")
    for name in NOTATIONS.keys() - {"bare", "plain", "initials"}:
        scores = plait.load(run.folder, {"data.test": corpus(NOTATIONS[name], seed=1)}).evaluate()
        for metric in ("f1", "accuracy"):
            assert scores[metric] == pytest.approx(run.scores["valid"][metric], abs=1e-3), name


def test_lower_case_iob1_learns_every_word(toy, write):
    train = {"type": "conll", "path": write("a i-per\nb o\n\nc i-loc\nd b-loc\ne i-loc\n")}
    run = plait.build(toy("tag", "conll", {"data.train": train}))
    assert run.task.labels == ["b-loc", "b-per", "i-loc", "o"]


def test_numbered_tags_have_f1_only_once_classes_names_them(toy, corpus, caplog):
    classes = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    numbered = corpus(classes.index)
    run = plait.build(toy("tag", "conll", {"data.train": numbered, "data.test": numbered}))
    assert "f1" not in run.evaluate() and "`classes: " in caplog.text
    named = {"data.train": numbered | {"classes": classes}, "data.test": numbered}
    run = plait.build(toy("tag", "conll", named))
    assert [row["tags"].split() for row in run.rows()] == [tags for _, tags in sentences(0)]
    assert "f1" in run.evaluate("valid")
    with pytest.raises(PlaitError, match=r"tags are numbers.*`classes`"):
        run.evaluate()


def test_parts_of_speech_have_no_f1_in_runs_and_studies(toy, tmp_path):
    recipe = toy("tag", "conllu", {"train.steps": 2})
    study = plait.ablate(recipe, ["model.dim=8,16"], tune=False, seeds=1, out=tmp_path / "study")
    assert study.metric == "accuracy"
    assert "f1" not in plait.load(tmp_path / "study" / study.arms[0].runs[0]).evaluate("valid")
    with pytest.raises(PlaitError, match=r"'f1' is not measured"):
        plait.train(recipe.override({"train.metric": "f1"}), tmp_path / "run")


def test_the_entities_option_overrules_the_labels(toy, corpus):
    plain = {"data.train": corpus(NOTATIONS["plain"]), "task.entities": False}
    assert list(plait.build(toy("tag", "conll", plain)).task.metrics) == ["accuracy"]
    assert "precision" in plait.build(toy("tag", "conllu", {"task.entities": True})).evaluate(
        "valid"
    )


def test_a_run_stored_before_its_notation_was_known_keeps_selecting_by_accuracy(
    toy, corpus, tmp_path
):
    data = {"data.train": corpus(str.lower), "data.valid": corpus(str.lower, seed=1)}
    run = plait.train(toy("tag", "conll", data | {"train.steps": 12}), tmp_path / "run")
    run.task.learned = {"labels": run.task.labels}
    assert list(run.task.metrics) == ["accuracy", "f1"]
    assert run.evaluate("valid")["f1"] == pytest.approx(
        seqeval_f1(run, [t for _, t in sentences(1)])
    )


@pytest.mark.parametrize("hidden", ["-1", "_", "?"])
def test_hidden_test_tags_are_not_scored(toy, corpus, tmp_path, caplog, hidden):
    data = {"data.train": corpus(), "data.test": corpus(lambda tag: hidden, seed=1)}
    run = plait.train(toy("tag", "conll", data | {"train.steps": 2}), tmp_path / "run")
    assert "test" not in run.scores and "data.test has no labels" in caplog.text
    with pytest.raises(PlaitError, match="all hidden"):
        run.evaluate()
