"""The mistakes that `Run.errors` lists for tags, trees and answers."""

import pytest

import plait

BRIEF = {"train.steps": 3, "train.validate_every": 3}


def test_errors_of_a_tagger_name_the_wrong_words_and_the_line(toy, toys, tmp_path):
    run = plait.train(toy("tag", "conll", BRIEF), tmp_path / "run")
    errors, lines = run.errors("valid"), (toys / "valid.conll").read_text().splitlines()
    assert errors
    for error in errors:
        [record] = run.predict([error["input"]], details=True)
        gold = [line.split("\t") for line in lines[error["line"] - 1 :][: len(record["words"])]]
        pairs = zip(record["words"], gold, strict=True)
        wrong = [(word, tag) for word, (_, tag) in pairs if word["tag"] != tag]
        assert error["wrong"] == "; ".join(f"{w['text']}: {tag} → {w['tag']}" for w, tag in wrong)
        assert error["probability"] == pytest.approx(max(w["score"] for w, _ in wrong), abs=1e-5)
    assert errors == sorted(errors, key=lambda error: -error["probability"])


def test_errors_of_a_parser_add_up_to_its_las(toy, tmp_path):
    run = plait.train(toy("parse", "conllu", BRIEF), tmp_path / "run")
    wrong = [len(error["wrong"].split("; ")) for error in run.errors("valid")]
    words = sum(len(row["words"].split()) for row in run.rows("valid"))
    assert 100 * (1 - sum(wrong) / words) == pytest.approx(run.scores["valid"]["las"])
    assert wrong == sorted(wrong, reverse=True)


def test_errors_of_a_reader_are_its_inexact_answers(toy, tmp_path):
    run = plait.train(toy("answer", "squad", BRIEF), tmp_path / "run")
    errors, scores = run.errors("valid"), run.scores["valid"]
    assert len(errors) == round(scores["examples"] * (1 - scores["exact_match"] / 100)) > 0
    assert list(errors[0])[:6] == [
        "question",
        "context",
        "reference",
        "prediction",
        "probability",
        "f1",
    ]
    assert 'id="confidence"' in (run.folder / "report.html").read_text()
