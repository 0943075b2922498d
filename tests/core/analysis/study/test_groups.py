"""Examples that share a document or an input are resampled together."""

import dataclasses
import json

import numpy as np
import pytest
from scipy import stats

import plait
from plait.analysis.study import statistics
from plait.analysis.study.statistics import Sample, compare
from plait_lm.task import LanguageModel
from toy import WORDS

NGRAM = {"model": {"predictor": "ngram"}, "objectives": [], "train": "count"}
READER = {"model": {"dim": 8, "encoder": "bag"}, "train": {"steps": 2, "batch_tokens": 64}}
ORDERS = {"model.predictor.order": [1, 2]}


def false_positives(sizes, seeds, *, grouped=True, trials=200):
    """Arms of equal quality, whose errors have a correlation of 0.1 within a document."""
    chance, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)

    def noise():
        shared = chance.normal(0, 0.1**0.5, len(sizes))[groups]
        return shared + chance.normal(0, 0.9**0.5, len(groups))

    def arm(trial):
        own = noise()
        runs = [np.column_stack([own + noise() / 2, groups >= 0]) for _ in range(seeds)]
        return Sample.draw(runs, lambda t: t[0] / t[1], trial, groups if grouped else None)

    return np.mean([compare(arm(n), arm(n)).p_value < 0.05 for n in range(trials)])


@pytest.mark.parametrize(
    ("sizes", "seeds"),
    [([50] * 20, 1), ([50] * 20, 3), ([50] * 5, 3), ([50] * 2, 1), ([300] + [5] * 60, 1)],
)
def test_the_false_positive_rate_with_documents_is_five_percent(sizes, seeds, monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 60)
    assert false_positives(sizes, seeds) <= 0.08  # 5%, and two standard errors


def test_resampling_single_examples_of_documents_would_mislead(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 40)
    assert false_positives([50] * 20, 1, grouped=False, trials=100) > 0.3


def sentences(count, seed=0):
    chance, found = np.random.default_rng(seed), {}
    while len(found) < count:
        found[" ".join(chance.choice(list(WORDS.values()), 6))] = None
    return list(found)


@pytest.fixture
def recipe_on(tmp_path):
    def make(task, format, valid, train=None, /, **sections):
        data = {}
        for split, text in {"train": train or valid, "valid": valid}.items():
            (tmp_path / split).write_text(text, "utf-8")
            data[split] = {"type": format, "path": tmp_path / split}
        common = {"tokenizer": "word", "device": "cpu", "precision": "float32"}
        return plait.Recipe.from_dict({"task": task, "data": data, **common, **sections})

    return make


def documents(count, size):
    lines = iter(sentences(count * size))
    return "\n\n".join("\n".join(next(lines) for _ in range(size)) for _ in range(count))


def test_the_interval_is_that_of_a_t_test_on_documents(recipe_on, tmp_path):
    text, train = documents(6, 10), "\n".join(sentences(50, seed=1))
    recipe = recipe_on("language_model", "text", text, train, **NGRAM)
    study = plait.ablate(recipe, ORDERS, seeds=1, metric="loss", out=tmp_path / "s")
    losses = []
    for arm in study.arms:
        scored = plait.load(study.folder / arm.runs[0]).score(filter(None, text.splitlines()))
        losses.append(-np.reshape([each["token_scores"] for each in scored], (6, -1)).mean(1))
    low, high = stats.ttest_rel(losses[1], losses[0]).confidence_interval()
    assert study.arms[1].interval == pytest.approx((low, high), abs=0.05 * (high - low))
    for name in ("table.md", "report.html"):
        said = (study.folder / name).read_text("utf-8")
        assert "The 60 examples are resampled in 6 groups" in said and "So few groups" in said


def squad(contexts, questions):
    paragraphs = [
        {
            "context": context,
            "qas": [
                {"question": word, "answers": [{"text": context.split()[0]}]}
                for word in list(WORDS.values())[:questions]
            ],
        }
        for context in contexts
    ]
    return json.dumps({"data": [{"paragraphs": [each]} for each in paragraphs]})


def labelled(**columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return "\n".join(json.dumps(row | {"label": "ab"[n % 2]}) for n, row in enumerate(rows))


PAIRS = {"type": "classify", "pair": True}
CASES = {
    "one document": ("language_model", "text", documents(1, 60), None, 20),
    "a common line": (
        "language_model",
        "text",
        documents(5, 3).replace("\n\n", "\none\n\n"),
        None,
        5,
    ),
    "contexts": ("answer", "squad", squad(sentences(4), 3), None, 4),
    "windows": ({"type": "answer", "window": 8}, "squad", squad(sentences(4), 3), "loss", 4),
    "equal inputs": ("classify", "jsonl", labelled(text=sentences(7) * 3), None, 7),
    "losses": ("classify", "jsonl", labelled(text=sentences(7) * 3), "loss", 7),
    "distinct inputs": ("classify", "jsonl", labelled(text=sentences(30)), None, 30),
    "premises": (PAIRS, "jsonl", labelled(text=sentences(21) * 2, pair=sentences(42)), None, 21),
    "topics": (PAIRS, "jsonl", labelled(text=sentences(2) * 21, pair=sentences(42)), None, 42),
}


@pytest.mark.parametrize("case", CASES)
def test_each_task_groups_its_examples(case, recipe_on, tmp_path):
    task, format, text, metric, groups = CASES[case]
    recipe = recipe_on(task, format, text, **(NGRAM if format == "text" else READER))
    [arm] = plait.ablate(recipe, seeds=1, metric=metric, out=tmp_path / "s").arms
    assert arm.groups == groups, arm.reason
    assert case != "windows" or arm.examples > 12


def test_a_task_may_give_its_own_groups(recipe_on, registry, tmp_path):
    @plait.register
    class BySpeaker(LanguageModel, name="by_speaker"):
        def assess(self, run, rows):
            speakers = np.arange(len(rows)) % 3
            return dataclasses.replace(super().assess(run, rows), groups=speakers)

    recipe = recipe_on("by_speaker", "text", documents(6, 2), **NGRAM)
    assert plait.ablate(recipe, seeds=1, out=tmp_path / "s").arms[0].groups == 3


def tagged(format, marker):
    line = {"conll": "{1} N{2}\n", "conllu": "{0}\t{1}\t_\tN{2}\t_\t_\t0\troot\t_\t_\n"}[format]
    return "\n".join(
        marker * (n % 10 == 0)
        + "".join(line.format(i, word, len(word)) for i, word in enumerate(text.split(), 1))
        for n, text in enumerate(sentences(40))
    )


def articles():
    paragraphs = [each["paragraphs"][0] for each in json.loads(squad(sentences(8), 2))["data"]]
    return json.dumps({"data": [{"paragraphs": paragraphs[n::4]} for n in range(4)]})


def table():
    return "thread,text,label\n" + "".join(
        f"t{n % 4},{text},{n % 3}\n" for n, text in enumerate(sentences(40))
    )


@pytest.mark.parametrize(
    ("task", "format", "text", "overrides"),
    [
        ("tag", "conll", tagged("conll", "-DOCSTART- O\n\n"), {}),
        ("parse", "conllu", tagged("conllu", "# newdoc id = a\n"), {}),
        (
            "tag",
            "conllu",
            tagged("conllu", "# newdoc\n"),
            {"data.valid": None, "data.split.valid": 30},
        ),
        ("answer", "squad", articles(), {}),
        ("classify", "csv", table(), {"data.valid.document": "thread"}),
    ],
    ids=["conll", "conllu", "carved", "squad", "csv"],
)
def test_documents_that_a_file_marks(task, format, text, overrides, recipe_on, tmp_path):
    recipe = recipe_on(task, format, text, **READER).override(overrides)
    assert plait.ablate(recipe, seeds=1, out=tmp_path / "s").arms[0].groups == 4
