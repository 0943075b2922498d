"""Lines wrapped in `<s> ... </s>` are the plain lines."""

import json

import pytest

import plait

PLAIN = [f"the {a} {b} is here" for a in ("red", "old", "new") for b in ("boat", "tree")]
MARKINGS = ["<s> {} </s>", "<s>{}</s>", "<s> {}", " {}\t</s> "]


def scores(run, texts):
    return [(each["tokens"], each["token_scores"]) for each in run.score(texts)]


@pytest.fixture(scope="module")
def plain(counted):
    return counted(PLAIN)


@pytest.mark.parametrize("marking", MARKINGS)
def test_sentence_markers_change_no_count_or_score(counted, plain, marking):
    marked = counted(lines := [marking.format(line) for line in PLAIN])
    assert marked.scores["valid"] == plain.scores["valid"]
    assert marked.scores["valid"]["tokens"] == 4 * (5 + 1)
    assert scores(plait.load(marked.folder), lines) == scores(plain, PLAIN)
    assert marked.predict(["<s> the red"]) == plain.predict(["the red"])


def test_an_arpa_file_drops_sentence_markers(plain, cli, tmp_path):
    plain.export("arpa", file := tmp_path / "model.arpa")
    result = cli("score", file, "--json", PLAIN[0], f"<s> {PLAIN[0]} </s>")
    first, second = map(json.loads, result.stdout.splitlines())
    assert first["token_scores"] == second["token_scores"]


def test_a_network_learns_the_same_with_sentence_markers(tmp_path):
    found = []
    for name, marking in [("plain", "{}"), ("marked", MARKINGS[0])]:
        data = {}
        for split, lines in [("train", PLAIN), ("valid", ["the tree is red"])]:
            (file := tmp_path / f"{name}.{split}").write_text("\n".join(map(marking.format, lines)))
            data[split] = {"type": "text", "path": file}
        sections = {
            "task": "language_model",
            "data": data,
            "model": {"dim": 8, "decoder": "gru"},
            "train": {"steps": 2},
        }
        found.append(plait.train(plait.Recipe.from_dict(sections), tmp_path / name).scores)
    assert found[0] == found[1]


def test_a_sentence_marker_inside_a_line_is_text(plain):
    assert [len(each["tokens"]) for each in plain.score(["a <s> b </s> c", "<s>a b"])] == [6, 3]
