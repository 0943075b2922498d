"""Every mix that the registry allows takes a training step and decodes."""

import itertools

import pytest
import torch

import plait
from plait.interfaces import PositionSite
from plait.registry.catalog import registry
from plait_positions import NoPosition

ENCODERS, DECODERS, ATTENTIONS, POSITIONS = (
    list(registry().parts(kind)) for kind in ("encoder", "decoder", "attention", "position")
)
STACKS = [("encoder", name) for name in ENCODERS] + [("decoder", name) for name in DECODERS]
SHORT_OUTPUT = {"task.output_ratio": 0, "task.output_extra": 3}


@pytest.fixture(scope="module")
def batch(recipe):
    return next(plait.build(recipe).batches(tokens=24))


def train_and_decode(recipe, batch, overrides):
    run = plait.build(recipe.override(SHORT_OUTPUT | overrides))
    model = run.model.eval()
    before = model.loss(batch)
    before.backward()
    assert all(each.grad is not None and each.grad.isfinite().all() for each in model.parameters())
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    torch.optim.SGD(model.parameters(), lr=1e-3).step()
    assert model.loss(batch) < before

    texts = ["eins zwei drei vier", "acht"]
    together, [alone] = run.predict(texts, details=True), run.predict(texts[1:], details=True)
    assert together[1]["output"] == alone["output"]
    assert together[1]["score"] == pytest.approx(alone["score"], abs=1e-4)


def test_the_contracts_names_are_all_there():
    assert set(DECODERS) >= {"mlp", "rnn", "gru", "lstm", "conv", "transformer"}
    assert set(ENCODERS) >= {"bag", "mlp", "rnn", "gru", "lstm", "conv", "transformer"}
    assert set(ATTENTIONS) >= {"none", "additive", "dot", "scaled_dot", "bilinear", "multi_head"}
    assert set(POSITIONS) >= {
        *("none", "sinusoidal", "learned", "index", "normalized", "rotary", "alibi", "relative")
    }


@pytest.mark.parametrize(
    ("encoder", "decoder", "attention"), list(itertools.product(ENCODERS, DECODERS, ATTENTIONS))
)
def test_every_mix(recipe, batch, encoder, decoder, attention):
    """The embedding is 16 wide, the encoder 12 and the decoder 20."""
    parts = {
        "model.encoder.type": encoder,
        "model.encoder.dim": 12,
        "model.decoder.type": decoder,
        "model.decoder.dim": 20,
        "model.decoder.attention": attention,
    }
    train_and_decode(recipe, batch, parts)


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_every_attention_as_self_attention(recipe, batch, attention):
    parts = {f"model.{stack}.self_attention": attention for stack in ("encoder", "decoder")}
    train_and_decode(recipe, batch, parts)


@pytest.mark.parametrize("position", POSITIONS)
@pytest.mark.parametrize(("kind", "stack"), STACKS)
def test_every_position_runs_or_is_refused_with_its_reason(recipe, batch, kind, stack, position):
    parts = {f"model.{kind}.type": stack, f"model.{kind}.position": position}
    reason = None
    if (
        position.startswith(("rotary", "alibi", "relative", "learned_relative"))
        and stack != "transformer"
    ):
        reason = "self-attention"
    elif position == "normalized" and kind == "decoder":
        reason = "length"
    if reason:
        with pytest.raises(plait.PlaitError, match=f"model.{kind}.position: .*{reason}"):
            recipe.override(parts).check()
    else:
        train_and_decode(recipe, batch, parts)
        model = plait.build(recipe.override(parts)).model.eval()
        marked = model.loss(batch)
        getattr(model, kind).position = NoPosition(NoPosition.Options(), PositionSite(16))
        assert (abs(model.loss(batch) - marked) > 1e-5) == (position != "none")


@pytest.mark.parametrize(
    ("overrides", "tables"),
    [
        ({}, 1),
        ({"model.tie": "output"}, 2),
        ({"model.tie": "inputs", "model.output_bias": False}, 2),
        ({"model.tie": "none"}, 3),
        ({"target_tokenizer": "word"}, 2),
        ({"model.embedding": "one_hot"}, 1),
        ({"model.target_embedding": "one_hot"}, 2),
    ],
)
def test_tying_leaves_this_many_vocabulary_tables(recipe, overrides, tables):
    run = plait.build(recipe.override(overrides | {"model.dim": 24}))
    sizes = {vocabulary.size for vocabulary in run.model.vocabularies.values()}
    assert sum(p.dim() == 2 and len(p) in sizes for p in run.model.parameters()) == tables
    train_and_decode(recipe, next(run.batches(tokens=24)), overrides)
