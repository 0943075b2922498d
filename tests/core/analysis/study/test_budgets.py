"""Training FLOPs against counts by hand, and the matching of budgets."""

import json
import random

import pytest
from torch import nn

import plait
from plait import prepare
from plait.analysis.study import budgets
from plait.interfaces import FeedForward

DIM, VOCABULARY_WORDS = 32, 50
LINES = [random.Random(n).randint(8, 60) for n in range(120)]
"""The words in each line. With its start token, a line of n words is read in n + 1 steps."""


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    file, chance = tmp_path_factory.mktemp("text") / "lines.txt", random.Random(0)
    words = [f"w{n}" for n in range(VOCABULARY_WORDS)]
    file.write_text("".join(" ".join(chance.choices(words, k=n)) + "\n" for n in LINES))
    (valid := file.with_name("valid.txt")).write_text("w1 w2 w3\nw4 w5\n")
    return {"train": {"type": "text", "path": file}, "valid": {"type": "text", "path": valid}}


def language_model(text, decoder, **more):
    return plait.Recipe.from_dict(
        {
            "task": {"type": "language_model", "context": "sentence"},
            "data": text,
            "tokenizer": "word",
            "model": {"dim": DIM, "decoder": decoder},
            "train": {"epochs": 2, "batch_tokens": 2048},
            "precision": "float32",
        }
        | more
    )


def fitted(recipe):
    prepare.fit_to_corpus(run := prepare.validate(recipe.config))
    return run


def attention(length):
    return 4 * DIM * DIM + 2 * length * DIM


# The multiply-adds of the stack for one token, in a sequence of `length`.
BY_HAND = {
    "transformer": (
        {"type": "transformer", "layers": 2},
        lambda length: 2 * (attention(length) + 2 * DIM * 4 * DIM),
    ),
    "transformer, fused attention": (
        {"type": "transformer", "layers": 2, "dropout": 0},
        lambda length: 2 * (attention(length) + 2 * DIM * 4 * DIM),
    ),
    "lstm": ({"type": "lstm", "layers": 2}, lambda length: 2 * 4 * DIM * (DIM + DIM)),
    "convolution": (
        {"type": "conv", "layers": 3, "window": 5},
        lambda length: 2 * DIM * DIM + 3 * (5 * DIM) * (2 * DIM),
    ),
    "mixture of experts": (
        {
            "type": "transformer",
            "layers": 1,
            "feed_forward": {"type": "moe", "experts": 8, "top_k": 2, "hidden_dim": 48},
        },
        lambda length: attention(length) + DIM * 8 + 2 * (2 * DIM * 48),
    ),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_training_flops_agree_with_a_count_by_hand(text, name):
    decoder, per_token = BY_HAND[name]
    run = fitted(language_model(text, decoder))
    head = DIM * run.tokenizers["target"].vocabulary.size
    multiply_adds = sum((n + 1) * (per_token(n + 1) + head) for n in LINES)
    expected = 2 * 3 * 2 * multiply_adds  # FLOPs for each, forward and backward, epochs
    assert budgets.TrainingFlops(run).planned() == pytest.approx(expected, rel=0.02)


def test_the_flops_of_translation_follow_the_lengths_of_both_sides(recipe):
    run, dim = fitted(recipe.override({"train.epochs": 1})), 16
    total, words = 0, run.tokenizers["target"].vocabulary.size
    for row in run.rows():
        source, target = (len(row[side].split()) + 1 for side in ("source", "target"))
        total += source * (12 * dim * dim + 2 * source * dim + 2 * dim * dim)
        total += target * (14 * dim * dim + 2 * (target + source) * dim + dim * words)
    assert budgets.TrainingFlops(run).planned() == pytest.approx(6 * total, rel=0.02)


def test_frozen_layers_cost_fewer_flops_and_a_part_may_report_its_own(text, registry):
    @plait.register
    class Opaque(FeedForward, name="opaque"):
        def __init__(self, options, site):
            super().__init__(options, site)
            self.layer = nn.Linear(site.dim, site.dim)

        def forward(self, x, mask):
            return self.layer(x)

        def flops(self, length):
            return 1e6

    def flops(feed_forward, **more):
        decoder = {"type": "transformer", "layers": 1, "feed_forward": feed_forward}
        return budgets.TrainingFlops(fitted(language_model(text, decoder, **more))).planned()

    tokens = 2 * sum(n + 1 for n in LINES)
    assert flops("opaque") - flops("none") == pytest.approx(3e6 * tokens, rel=1e-3)
    saved = flops(64) - flops(64, freeze=["decoder.layers.0.feed_forward"])
    assert saved == pytest.approx(2 * (2 * DIM * 64) * tokens, rel=1e-3)


ARMS = {"model.decoder": [{"type": "transformer", "layers": 2}, "lstm", {"type": "transformer"}]}


@pytest.mark.parametrize("budget", ["parameters", "flops"])
def test_matched_arms_have_the_baselines_budget(text, tmp_path, budget):
    recipe = language_model(text, "lstm", train={"steps": 1})
    study = plait.ablate(recipe, ARMS, match=budget, tune=False, seeds=1, out=tmp_path)
    baseline, *others = study.arms
    assert baseline.matched == {} and others[0].matched["model.dim"] > DIM
    for arm in others:
        assert getattr(arm, budget) == pytest.approx(getattr(baseline, budget), rel=0.03)
        run = plait.load(tmp_path / arm.runs[0])
        assert sum(each.numel() for each in run.model.parameters()) == arm.parameters
    assert not any("As it was trained" in note for note in study.notes)


def plan(text, axes, **settings):
    recipe = language_model(text, {"type": "transformer", "layers": 2})
    return plait.ablate(recipe, axes, tune=False, dry_run=True, out="unused", **settings).arms[1]


def test_matching_solves_for_any_number(text):
    gated = {"model.decoder.gated": [False, True], "model.decoder.feed_forward": 300}
    arm = plan(text, gated, match="parameters", match_key="model.decoder.feed_forward")
    assert arm.matched == {"model.decoder.feed_forward": pytest.approx(200, abs=3)}
    longer = {"model.decoder.layers": [2, 1], "train.steps": 100}
    assert (
        180
        < plan(text, longer, match="flops", match_key="train.steps").matched["train.steps"]
        < 200
    )


def test_matching_by_steps_lifts_a_limit_of_epochs(text):
    axes = {"model.decoder.layers": [2, 1], "train.epochs": 10_000}
    matched = plan(text, axes, match="flops", match_key="train.steps").matched
    assert matched["train.epochs"] is None and matched["train.steps"] > 18_000


@pytest.mark.parametrize(
    ("axes", "key", "reason"),
    [
        ({"model.dim": [32, 64]}, None, "which matching would undo"),
        ({"model.dim": [32, 40]}, "model.decoder.layers", "The nearest is model.decoder.layers=1"),
        ({"model.dim": [32, 64]}, "train.clip", "brings it no nearer"),
        ({"model.dim": [32, 64]}, "model.tie", "only a positive number"),
    ],
)
def test_an_arm_that_cannot_be_matched_says_why(text, axes, key, reason):
    arm = plan(text, axes, match="parameters", match_key=key)
    assert arm.status == "skipped" and reason in arm.reason


def test_a_mistyped_key_to_match_stops_the_study(text):
    with pytest.raises(plait.PlaitError, match=r"model\.decoder\.layers"):
        plan(text, {"model.dim": [32, 64]}, match="parameters", match_key="model.decoder.layrs")


def test_a_match_of_time_is_kept_for_resuming(text, tmp_path, monkeypatch):
    def estimate(self, run):
        model = run.recipe.options.model
        return pace * model.dim * model.decoder.layers

    monkeypatch.setattr("plait.training.gradient.GradientTrainer.estimate", estimate)
    recipe, pace = language_model(text, "lstm", train={"steps": 1}), 1
    settings = {"match": "time", "tune": False, "seeds": 1, "out": tmp_path}
    axes = {"model.decoder.layers": [1, 2]}
    assert plait.ablate(recipe, axes, **settings).arms[1].matched == {"model.dim": DIM // 2}
    pace = 0  # which would be refused, if it were timed again
    assert plait.ablate(recipe, axes, **settings).arms[1].matched == {"model.dim": DIM // 2}
    planned = plait.ablate(recipe, axes, dry_run=True, **settings)
    assert planned.arms[1].matched == {"model.dim": DIM // 2}
    assert len(json.loads((tmp_path / "matched.json").read_text())) == 1
