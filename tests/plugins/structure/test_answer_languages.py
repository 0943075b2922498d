"""Answers are compared by MLQA's rules for their language. The scores are worked out by hand."""

import json

import pytest

import plait

CONTEXTS = {
    "de": "Der Rhein ist ein Fluss, und die Stadt liegt an ihm.",
    "es": "El río pasa por la ciudad y los campos del sur.",
    "vi": "Con sông này là một phần của thành phố và các làng.",
    "ar": "يمر النهر في المدينة القديمة",
    "hi": "यह नदी शहर से होकर बहती है।",
    "zh": "这条河流经城市。",
    "ru": "Река течёт через город.",
    "ro": "Râul trece prin oraș și este lung în fiecare an.",
    "fr": "Le fleuve passe dans la ville et les champs du sud.",
    "en": "The river runs by the town and the fields.",
}


@pytest.fixture
def score(toy, write, monkeypatch):
    """Evaluates a model that gives a fixed answer."""

    def evaluate(contexts, found, gold, overrides=None):
        records = [{"question": "?", "context": each, "answers": [gold]} for each in contexts]
        test = {"type": "jsonl", "path": write(json.dumps(records))}
        run = plait.build(toy("answer", "squad", {"data.test": test} | (overrides or {})))
        answers = [{"output": found, "score": 1.0}] * len(contexts)
        monkeypatch.setattr(run.task, "_answer", lambda *_: answers)
        scores = run.evaluate()
        return scores["exact_match"], round(scores["f1"]), scores["signatures"]["f1"]

    return evaluate


@pytest.mark.parametrize(
    ("language", "found", "gold", "expected"),
    [
        ("de", "„Der Rhein“", "Rhein", (100, 100, "mlqa:de")),
        ("de", "an einem Fluss", "Fluss", (0, 67, "mlqa:de")),
        ("de", "die", "der", (100, 0, "mlqa:de")),
        ("es", "¿la ciudad?", "una ciudad", (100, 100, "mlqa:es")),
        ("es", "a Madrid", "Madrid", (0, 67, "mlqa:es")),
        ("vi", "những làng", "làng", (100, 100, "mlqa:vi")),
        ("ar", "المدينة،", "مدينة", (100, 100, "mlqa:ar")),
        ("hi", "बहती है।", "बहती है", (100, 100, "mlqa:hi")),
        ("zh", "the 城市", "城市", (0, 80, "mlqa:zh")),
        ("ru", "«город»", "город", (100, 100, "mlqa:other")),
        ("ro", "fiecare an", "fiecare", (0, 67, "mlqa:ro")),
        ("fr", "la ville", "ville", (0, 67, "mlqa:fr")),
        ("en", "the “town”", "town", (0, 0, "squad")),
    ],
)
def test_mlqa_normalisation_follows_the_contexts_language(score, language, found, gold, expected):
    assert score([CONTEXTS[language]], found, gold) == expected


def test_the_majority_language_is_used_for_every_context(score):
    contexts = [f"{CONTEXTS['de']} {n}" for n in range(9)] + ["The Lord of the Rings", "1990"]
    assert score(contexts, "der Rhein", "Rhein") == (100, 100, "mlqa:de")
    assert score([CONTEXTS["de"], CONTEXTS["en"]], "der Rhein", "Rhein") == (
        50,
        83,
        "mlqa:de squad",
    )


def test_a_recipe_may_name_the_language_and_the_normalisation(score):
    german = {"data.languages": {"context": "de-AT"}}
    assert score(["Rhein"], "der Rhein", "Rhein", german) == (100, 100, "mlqa:de")
    assert score([CONTEXTS["de"]], "der Rhein", "Rhein", {"task.scoring": "squad"})[:2] == (0, 67)
    assert score([CONTEXTS["en"]], "the “town”", "town", {"task.scoring": "mlqa"})[:2] == (100, 100)
