"""Positional encodings against worked values, and the mixes that they refuse."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from plait.errors import OptionError
from plait.interfaces import Decoder, Encoder, PositionalEncoding, PositionSite

quick = settings(derandomize=True, deadline=None, max_examples=25)


def build(name, *, dim=4, causal=False, heads=1, seed=0, **options):
    torch.manual_seed(seed)
    chosen = PositionalEncoding.Options.model_validate({"type": name, **options})
    return PositionalEncoding.build(chosen, PositionSite(dim, causal, heads, dim))


def table(encoding, length, dim=4):
    """What is added to each token of a sentence."""
    return encoding.embed(torch.zeros(1, length, dim), torch.arange(length)[None])[0]


def test_the_sinusoid_table_for_4_positions_at_width_4_and_base_100():
    expected = [
        [0.0, 1.0, 0.0, 1.0],
        [0.841471, 0.540302, 0.099833, 0.995004],
        [0.909297, -0.416147, 0.198669, 0.980067],
        [0.141120, -0.989992, 0.295520, 0.955336],
    ]
    assert_close(table(build("sinusoidal", base=100), 4), torch.tensor(expected))


@quick
@given(shift=st.integers(1, 50))
def test_a_shift_is_one_linear_map_of_the_sinusoids(shift):
    waves = table(build("sinusoidal", base=100), 20 + shift)
    turns = [
        torch.tensor([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        for angle in (shift, shift / 10)
    ]
    assert_close(waves[:20] @ torch.block_diag(*turns), waves[shift:])


def test_index_counts_from_one():
    assert table(build("index"), 3).tolist() == [[1, 0] * 2, [2, 0] * 2, [3, 0] * 2]


def test_normalized_spans_each_sentence_whatever_its_padding():
    stack = Encoder.build(
        Encoder.Options.model_validate({"type": "bag", "position": "normalized"}), 1
    )
    mask = torch.arange(5) < torch.tensor([[5], [3], [1], [0]])
    states = stack.eval()(torch.zeros(4, 5, 1), mask).states
    assert states[mask].flatten().tolist() == [0, 0.25, 0.5, 0.75, 1, 0, 0.5, 1, 0]
    assert states.isfinite().all()


@pytest.mark.parametrize(
    ("name", "lacks"),
    [
        ("none", {"unique"}),
        ("index", {"bounded"}),
        ("normalized", {"consistent"}),
        ("learned", {"deterministic"}),
        ("sinusoidal", set()),
    ],
)
def test_which_schemes_are_unique_bounded_deterministic_and_consistent(name, lacks):
    long = table(build(name), 500)
    holds = {
        "unique": len(long.unique(dim=0)) == 500,
        "bounded": long.abs().max() < 2,
        "deterministic": torch.equal(long, table(build(name, seed=1), 500)),
        "consistent": torch.allclose(long[:5], table(build(name), 5)),
    }
    assert {quality for quality, held in holds.items() if not held} == lacks


def test_rotary_rotates_each_pair_by_its_angle():
    x = torch.tensor([1.0, 0.0, 0.0, 2.0]).view(1, 1, 1, 4)
    expected = [math.cos(3), math.sin(3), -2 * math.sin(0.3), 2 * math.cos(0.3)]
    turned = build("rotary", base=100).rotate(x, torch.tensor([[3]]))
    assert_close(turned.flatten(), torch.tensor(expected))


@quick
@given(first=st.integers(0, 100), second=st.integers(0, 100), shift=st.integers(1, 100))
def test_rotary_products_depend_only_on_the_offset(first, second, shift):
    rotary = build("rotary", dim=8)
    pair, places = torch.randn(1, 1, 2, 8), torch.tensor([[first, second]])
    here, there = (torch.dot(*rotary.rotate(pair, at)[0, 0]) for at in (places, places + shift))
    assert_close(here, there, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("heads", "exponents"),
    [
        (1, [8]),
        (8, [1, 2, 3, 4, 5, 6, 7, 8]),
        (16, [half / 2 for half in range(1, 17)]),
        (3, [4, 8, 2]),
        (12, [1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1.5, 2.5, 3.5]),
    ],
)
def test_alibi_has_the_papers_slopes_on_both_sides(heads, exponents):
    bias = build("alibi", heads=heads).bias(torch.tensor([[2]]), torch.arange(5)[None])
    expected = [[-distance / 2**each for distance in (2, 1, 0, 1, 2)] for each in exponents]
    assert_close(bias[0, :, 0], torch.tensor(expected))


def buckets(offsets, causal):
    """The bucket of each key that stands `offset` tokens after its query."""
    relative = build("relative", causal=causal)
    relative.load_state_dict({"table.weight": torch.arange(32.0)[:, None]})
    bias = relative.bias(torch.tensor([[1000]]), 1000 + torch.tensor([list(offsets)]))
    return dict(zip(offsets, bias.flatten().tolist(), strict=True))


def test_t5s_buckets_in_an_encoder():
    # From 8 on, bucket 8 + n starts at the distance 8 · √2ⁿ.
    left = {0: 0, -7: 7, -8: 8, -11: 8, -12: 9, -15: 9, -16: 10, -32: 12, -64: 14, -90: 14, -91: 15}
    expected = left | {-999: 15, 1: 17, 7: 23, 12: 25, 999: 31}
    assert buckets(expected, causal=False) == expected


def test_t5s_buckets_in_a_decoder():
    # From 16 on, bucket 16 + n starts at the distance 16 · 8^(n/16).
    expected = {
        5: 0,
        0: 0,
        -15: 15,
        -16: 16,
        -18: 16,
        -19: 17,
        -45: 23,
        -46: 24,
        -113: 31,
        -999: 31,
    }
    assert buckets(expected, causal=True) == expected


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (Decoder, {"position": "normalized"}, "does not know in advance"),
        (Encoder, {"type": "gru", "position": "rotary"}, "self-attention, and this stack has none"),
        (Encoder, {"type": "conv", "position": "alibi"}, "self-attention, and this stack has none"),
        (Decoder, {"type": "gru", "position": "relative"}, "and this stack has none"),
        (Encoder, {"self_attention": "none", "position": "alibi"}, "and this stack has none"),
        (
            Encoder,
            {"self_attention": "additive", "position": "rotary"},
            "dot-product self-attention",
        ),
        (Encoder, {"dim": 12, "position": "rotary"}, "a head has 3. Make `dim` a multiple of 8"),
        (Decoder, {"position": {"type": "relative", "max_distance": 16}}, "more than 16"),
    ],
)
def test_meaningless_positions_are_refused(kind, options, message):
    chosen = kind.Options.model_validate({"type": "transformer"} | options)
    widths = (8, 8) if kind is Decoder else (8,)
    with pytest.raises(OptionError, match=message):
        kind.build(chosen, *widths)
