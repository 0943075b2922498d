"""Sliding windows, grouped keys and QK norm, against masking by hand and transformers' Qwen3."""

import pytest
import torch
from torch.testing import assert_close

from plait.errors import OptionError
from plait.interfaces import Attention, AttentionSite, Decoder, Encoder, Positions, State
from plait.nn import SelfAttention, causal_mask, record_attention
from plait.testing import check
from plait_attention import MultiHead


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def stack(kind, position, *attentions):
    pattern = [{"self_attention": each} for each in attentions]
    options = {"type": "transformer", "layers": len(pattern), "pattern": pattern}
    return kind.build(kind.Options.model_validate(options | {"position": position}), 16).eval()


def stored(state):
    buffers = [buffer.storage for each in state.walk() for buffer in each.buffers.values()]
    return sum(each.numel() for each in [*buffers, *state.flatten().values()])


def ragged(calls, rows=3):
    """Calls of one or several tokens, in which any row but the first may be padding."""
    for size in calls:
        lengths = torch.randint(size + 1, (rows, 1))
        lengths[0] = size
        yield torch.randn(rows, size, 16), torch.arange(size) < lengths


@pytest.mark.parametrize("window", [1, 3, 20])
@pytest.mark.parametrize("causal", [False, True])
def test_a_window_equals_a_banded_mask(window, causal):
    windowed = SelfAttention(MultiHead.Options(window=window), 16)
    plain = SelfAttention(MultiHead.Options(), 16)
    plain.load_state_dict(windowed.state_dict())
    x, steps = torch.randn(1, 7, 16), torch.arange(7)[None]
    mask = torch.ones(1, 7, 7, dtype=torch.bool).tril(0 if causal else 7)
    band = mask.tril(window - 1).triu(1 - window)
    assert_close(
        windowed(x, mask, Positions(steps, steps)), plain(x, band, Positions(steps, steps))
    )


@pytest.mark.parametrize("position", ["rotary", "alibi", "relative", "learned"])
@pytest.mark.parametrize("windows", [(1,), (4, 2), (3, None), (40,)])
@pytest.mark.parametrize("grad", [False, True])
def test_window_cache_with_padding_and_reordering_equals_one_pass(position, windows, grad):
    decoder = stack(Decoder, position, *({"window": each, "kv_heads": 2} for each in windows))
    state, texts, outputs = decoder.start(), [torch.zeros(0, 16)] * 3, [torch.zeros(0, 16)] * 3
    with torch.set_grad_enabled(grad):
        for x, mask in ragged([1, 2, 1, 1, 6, 1, 1, 3, 1, 1, 1, 2]):
            y, rows = decoder(x, mask, state).states, torch.randperm(4)[:3] % 3
            texts = [torch.cat([texts[row], x[row, mask[row]]]) for row in rows]
            outputs = [torch.cat([outputs[row], y[row, mask[row]]]) for row in rows]
            state.reorder(rows)
    for text, output in zip(texts, outputs, strict=True):
        mask = torch.ones(1, len(text), dtype=torch.bool)
        whole = decoder(text[None], mask, decoder.start(continues=False)).states[0]
        assert_close(output, whole, atol=1e-5, rtol=0)


@torch.no_grad()
def test_a_stack_of_windows_decodes_in_constant_memory():
    decoder = stack(Decoder, "alibi", {"window": 5, "kv_heads": 1})
    state = decoder.start()
    for x, mask in ragged([30, 1, 1, 9, *[1] * 20]):
        decoder(x, mask, state)
        # Each row has 5 keys and values of one head's width, and two counts of its tokens.
        assert stored(state) == 3 * (5 * 2 * 4 + 2)


@torch.no_grad()
def test_a_large_window_takes_no_memory_that_a_short_text_does_not_need():
    decoder = stack(Decoder, "rotary", {"window": 4096})
    state = decoder.start()
    for x, mask in ragged([3, 1, 1]):
        decoder(x, mask, state)
    assert stored(state) < 3 * 10 * 2 * 16


@torch.no_grad()
@pytest.mark.parametrize("unrecorded", [0, 1])
def test_recorded_weights_of_a_window_are_aligned_to_all_tokens(unrecorded):
    decoder = stack(Decoder, "relative", {"window": 3})
    calls, state = list(ragged([4, 1, 1, 5, 1, 2])), decoder.start()
    for x, mask in calls[:unrecorded]:
        decoder(x, mask, state)
    with record_attention(decoder) as found:
        for x, mask in calls[unrecorded:]:
            decoder(x, mask, state)
    [[weights]] = found.values()
    x, mask = (torch.cat(each, dim=1) for each in zip(*calls, strict=True))
    for row, real in enumerate(mask):
        with record_attention(decoder) as found:
            decoder(x[None, row, real], real[None, real], decoder.start())
        [[whole]] = found.values()
        recorded = weights[row][:, real[4 * unrecorded :]][..., real]
        assert_close(recorded, whole[0, :, -recorded.size(1) :])


def test_a_window_in_an_encoder_reaches_both_ways():
    encoder = stack(Encoder, "rotary", {"window": 3})
    with record_attention(encoder) as found:
        encoder(torch.randn(1, 6, 16), torch.arange(6)[None] < 5)
    [[weights]] = found.values()
    assert (weights[0, 0, [0, 3]] > 0).int().tolist() == [[1, 1, 1, 0, 0, 0], [0, 1, 1, 1, 1, 0]]


@torch.no_grad()
@pytest.mark.parametrize("length", [7, 70])  # the longer one takes the fused kernel
def test_grouped_keys_and_qk_norm_match_transformers(length):
    qwen = pytest.importorskip("transformers.models.qwen3.modeling_qwen3")
    sizes = {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 4, "hidden_size": 16}
    config = qwen.Qwen3Config(**sizes, rms_norm_eps=0.1, attn_implementation="eager")
    theirs = qwen.Qwen3Attention(config, 0)
    options = {"heads": 6, "kv_heads": 2, "head_dim": 4, "qk_norm": True, "norm_eps": 0.1}
    decoder = stack(Decoder, {"type": "rotary", "interleaved": False}, options | {"bias": False})
    ours = decoder.layers[0].self_attention.body
    for name, weight in ours.attention.named_parameters():
        suffix = "norm" if "norm" in name else "proj"
        weight.copy_(getattr(theirs, f"{name[0]}_{suffix}").weight.normal_(std=0.5))
    x, steps = torch.randn(1, length, 16), torch.arange(length)[None]
    future = torch.full((length, length), -torch.inf).triu(1)[None, None]
    expected = theirs(x, qwen.Qwen3RotaryEmbedding(config)(x, steps), future)[0]
    state, outputs = State(), []
    for start, end in [(0, length - 1), (length - 1, length)]:
        mask = causal_mask(torch.ones(1, end - start, dtype=torch.bool), state)
        positions = Positions(steps[:, start:end], steps[:, :end], decoder.position)
        outputs.append(ours(x[:, start:end], mask, positions, state))
    assert_close(torch.cat(outputs, dim=1), expected, atol=1e-4, rtol=0)
    assert state.buffers["keys"].filled().shape == (1, 2, length, 4)


def test_output_bias_is_set_apart_from_the_other_biases():
    attention = MultiHead(MultiHead.Options(output_bias=False), AttentionSite(8, 8))
    biases = [name for name in attention.state_dict() if name.endswith("bias")]
    assert biases == ["query.bias", "key.bias", "value.bias"]


@pytest.mark.parametrize(
    ("options", "said"),
    [({"window": 4}, "only to self-attention"), ({"kv_heads": 3}, "one of 1, 2, 4")],
)
def test_a_window_in_cross_attention_and_unequal_kv_heads_are_refused(options, said):
    with pytest.raises(OptionError, match=said):
        Attention.build(MultiHead.Options(**options), AttentionSite(8, 8))


@pytest.mark.parametrize("options", [{"window": 3}, {"kv_heads": 2, "qk_norm": True}])
def test_windows_and_grouped_keys_pass_the_conformance_kit(options):
    check(MultiHead, **options)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    "attention",
    [{"window": 3, "kv_heads": 2, "qk_norm": True}, {"type": "latent", "query_rank": 8}],
)
def test_the_kv_cache_stays_in_bf16(attention, autocast):
    decoder = stack(Decoder, {"type": "rotary_yarn", "interleaved": False}, attention)
    x, mask = torch.randn(2, 8, 16), torch.ones(2, 8, dtype=torch.bool)
    expected = decoder(x, mask, decoder.start()).states
    if not autocast:
        decoder, x = decoder.bfloat16(), x.bfloat16()
    state = decoder.start()
    with torch.no_grad(), torch.autocast("cpu", enabled=autocast):
        outputs = [decoder(each, mask[:, : each.size(1)], state) for each in x.split([4, 1, 3], 1)]
    found = torch.cat([each.states for each in outputs], dim=1).float()
    assert_close(found, expected, atol=0.1, rtol=0)
    buffers = state.child(0).child("self").buffers.values()
    assert {each.storage.dtype for each in buffers} == {torch.bfloat16}
