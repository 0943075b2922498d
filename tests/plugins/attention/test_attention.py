"""Each attention against its formula."""

import math

import pytest
import torch
from torch.testing import assert_close

from plait.interfaces import (
    Attention,
    AttentionSite,
    Memory,
    PositionalEncoding,
    Positions,
    PositionSite,
    State,
)

SCORING = ["additive", "dot", "scaled_dot", "bilinear", "multi_head"]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def build(name, query_dim=4, source_dim=4, cross=True):
    options = Attention.Options.model_validate(name)
    return Attention.build(options, AttentionSite(query_dim, source_dim, cross)).eval()


def source(states, length=None, **rest):
    """One sentence, of which the first `length` tokens are real."""
    mask = torch.arange(len(states)) < (len(states) if length is None else length)
    return Memory(states[None], mask[None], **{name: each[None] for name, each in rest.items()})


def read(attention, queries, memory, *, weights=True, encoding=None, visible=None):
    places = torch.arange(memory.mask.size(1))[None]
    kv = attention.project(memory, Positions(places, places, encoding))
    positions = Positions(torch.arange(len(queries))[None], places, encoding)
    mask = memory.mask[:, None] if visible is None else visible[None]
    context, shares = attention(queries[None], kv, mask, positions, State(), weights)
    return context[0], shares if shares is None else shares[0]


def test_additive_scores_worked_by_hand():
    attention = build("additive", 2, 2)
    attention.load_state_dict(
        {
            "query.weight": torch.tensor([[1.0, 0.0], [0.0, 2.0]]),
            "key.weight": torch.tensor([[0.0, 1.0], [1.0, 1.0]]),
            "key.bias": torch.tensor([0.0, -1.0]),
            "vector": torch.tensor([1.0, -2.0]),
        }
    )
    # W q = (1, 1), and U k + b = (0, 0) and (1, 0).
    scores = [math.tanh(1) - 2 * math.tanh(1), math.tanh(2) - 2 * math.tanh(1)]
    expected = torch.tensor([math.exp(score) for score in scores])
    expected /= expected.sum()
    context, weights = read(attention, torch.tensor([[1.0, 0.5]]), source(torch.eye(2)))
    assert_close(weights[0, 0], expected)
    assert_close(context[0], expected)


@pytest.mark.parametrize(
    ("name", "query_dim", "score"),
    [
        ("dot", 4, lambda attention, q, k: q @ k),
        ("scaled_dot", 4, lambda attention, q, k: q @ k / 2),
        ("bilinear", 3, lambda attention, q, k: q @ attention.query.weight.T @ k),
    ],
)
def test_products_score_the_states_and_average_the_values(name, query_dim, score):
    attention, queries = build(name, query_dim), torch.randn(2, query_dim)
    states, values = torch.randn(5, 4), torch.randn(5, 4)
    scores = torch.tensor([[score(attention, q, k).item() for k in states[:3]] for q in queries])
    context, _ = read(attention, queries, source(states, 3, values=values), weights=False)
    assert_close(context, scores.softmax(-1) @ values[:3])


def test_dot_self_attention_is_free_of_projections():
    attention, x = build("dot", cross=False), torch.randn(5, 4)
    assert not list(attention.parameters())
    assert_close(read(attention, x, source(x), weights=False)[0], (x @ x.T).softmax(-1) @ x)


def test_no_attention_gives_every_query_the_summary():
    summary = torch.randn(4)
    memory = source(torch.randn(3, 4), 2, summary=summary)
    context, weights = read(build("none"), torch.randn(5, 4), memory)
    assert_close(context, summary.expand(5, 4))
    assert weights.tolist() == [[[0.5, 0.5, 0.0]] * 5]


def test_no_self_attention_is_the_mean_of_what_is_visible():
    x, past = torch.randn(3, 4), torch.ones(3, 3, dtype=torch.bool).tril()
    context, _ = read(build("none", cross=False), x, source(x), visible=past)
    assert_close(context, torch.stack([x[0], x[:2].mean(0), x.mean(0)]))


@pytest.mark.parametrize("name", SCORING)
def test_a_position_bias_is_added_to_the_scores(name):
    attention, x = build(name, cross=False), torch.randn(5, 4)
    site = PositionSite(4, heads=attention.heads)
    encoding = PositionalEncoding.build(PositionalEncoding.Options.model_validate("relative"), site)
    places = torch.arange(5)[None]
    _, plain = read(attention, x, source(x, 4))
    context, biased = read(attention, x, source(x, 4), encoding=encoding)
    assert_close(biased, (plain.log() + encoding.bias(places, places)[0]).softmax(-1))
    assert_close(read(attention, x, source(x, 4), encoding=encoding, weights=False)[0], context)


@pytest.mark.parametrize("name", ["dot", "scaled_dot", "bilinear", "multi_head"])
def test_rotation_reaches_both_queries_and_keys(name):
    attention, x = build(name, 8, 8, cross=False), torch.randn(1, 8).expand(4, 8)
    site = PositionSite(8, heads=attention.heads, head_dim=attention.head_dim)
    encoding = PositionalEncoding.build(PositionalEncoding.Options.model_validate("rotary"), site)
    scores = read(attention, x, source(x), encoding=encoding)[1].log()
    # All tokens are the same, so a score less the token's score for itself shows only the offset.
    scores = scores - scores.diagonal(dim1=1, dim2=2).unsqueeze(-1)
    assert_close(scores[:, 1:, 1:], scores[:, :-1, :-1])
    assert scores.abs().max() > 1e-2
