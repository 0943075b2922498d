"""Every mixer works with every feed-forward part, in a transformer's encoder and decoder."""

import itertools

import pytest
import torch

import plait
from plait.interfaces import Encoder
from plait.registry.catalog import registry
from plait.testing import check

MIXERS = [None, *registry().parts("mixer")]  # None is self-attention
FEED_FORWARDS = list(registry().parts("feed_forward"))
PAIRS = list(itertools.product(MIXERS, FEED_FORWARDS))
STACKS = ("encoder", "decoder")


def small(feed_forward):
    return {"type": feed_forward} | ({"experts": 3} if feed_forward == "moe" else {})


def hybrid(feed_forward):
    """A stack with one layer for each mixer."""
    pattern = [{"mixer": mixer} for mixer in MIXERS]
    return {"layers": len(pattern), "pattern": pattern, "feed_forward": small(feed_forward)}


def on_both_stacks(options):
    return {f"model.{stack}.{name}": each for stack in STACKS for name, each in options.items()}


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("feed_forward", FEED_FORWARDS)
def test_a_hybrid_of_every_mixer_passes_the_kit(stack, feed_forward):
    check(registry().find(stack, "transformer"), **hybrid(feed_forward))


@pytest.mark.slow
@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize(("mixer", "feed_forward"), PAIRS)
def test_each_mixer_and_feed_forward_pass_the_kit_alone(stack, mixer, feed_forward):
    transformer = registry().find(stack, "transformer")
    check(transformer, layers=1, mixer=mixer, feed_forward=small(feed_forward))


@pytest.mark.parametrize("mixer", MIXERS)
def test_a_mixer_reads_both_ways_in_an_encoder(mixer):
    torch.manual_seed(0)
    options = registry().find("encoder", "transformer").Options(layers=1, mixer=mixer)
    x = torch.randn(1, 5, 16, requires_grad=True)
    states = Encoder.build(options, 16).eval()(x, torch.tensor([[1, 1, 1, 1, 0]]).bool()).states
    states[0, 2, 0].backward()
    assert x.grad[0, 1:].any(-1).tolist() == [True, True, True, False]


@pytest.mark.parametrize("feed_forward", FEED_FORWARDS)
def test_beam_search_with_a_hybrid_gives_a_text_alone_what_it_gives_in_a_batch(
    recipe, feed_forward
):
    torch.manual_seed(0)
    short = {"task.output_ratio": 1, "task.output_extra": 2, "search.size": 3}
    run = plait.build(recipe.override(on_both_stacks(hybrid(feed_forward)) | short))
    texts = ["eins zwei drei vier", "acht", "zwei sechs"]
    for text, together in zip(texts, run.predict(texts, details=True), strict=True):
        [alone] = run.predict([text], details=True)
        assert together["output"] == alone["output"]
        assert together["score"] == pytest.approx(alone["score"], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("mixer", "feed_forward"), PAIRS)
def test_each_mixer_and_feed_forward_learn_quickstart(mixer, feed_forward, tmp_path):
    """One layer a side reaches BLEU 20 on held-out text in 100 steps, and does it by reading."""
    layer = {"layers": 1, "mixer": mixer, "feed_forward": small(feed_forward)}
    data = {"data.train.limit": 3000, "data.valid.limit": 100, "data.test": None}
    train = {"train.steps": 100, "train.batch_tokens": 384, "train.optimizer.lr": 4e-2}
    rest = {"train.validate_every": 100, "device": "cpu", "precision": "float32"}
    recipe = plait.Recipe.load("quickstart").override(on_both_stacks(layer) | data | train | rest)
    run = plait.train(recipe, tmp_path / "run")

    batch, model = next(run.batches(tokens=2000)), run.model.eval()
    wrong_sources = {name: batch[name].roll(1, 0) for name in ("source", "source.mask")}
    with torch.no_grad():
        right, wrong = float(model.loss(batch)), float(model.loss(batch | wrong_sources))
    bleu = run.scores["valid"]["bleu"]
    print(f"{mixer} {feed_forward}: BLEU {bleu:.1f}, loss {right:.2f}, {wrong:.2f} if mismatched")
    assert bleu > 20
    assert right < wrong / 2
