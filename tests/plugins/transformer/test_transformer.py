"""Attention and the Transformer against torch's own modules, and cached against full decoding."""

import pytest
import torch
from torch import nn

from plait import PlaitError
from plait.interfaces import AttentionSite, Memory, Positions, State
from plait.nn import Dropout, cross_entropy
from plait_attention import MultiHead
from plait_transformer import TransformerDecoder, TransformerEncoder

DIM = 16
SOURCE_MASK = torch.arange(5) < torch.tensor([[5], [2], [3]])
TARGET_MASK = torch.arange(7) < torch.tensor([[4], [7], [1]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randomised(module):
    """Biases that start at zero and gains at one would hide a mix-up."""
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.3)
    return module.eval()


def copy_attention(ours, theirs):
    for kind in ("weight", "bias"):
        joined = torch.cat([getattr(each, kind) for each in (ours.query, ours.key, ours.value)])
        getattr(theirs, f"in_proj_{kind}").data = joined
    theirs.out_proj.load_state_dict(ours.output.state_dict())


def copy_layer(ours, theirs):
    copy_attention(ours.self_attention.body.attention, theirs.self_attn)
    sublayers = [ours.self_attention, ours.feed_forward]
    if hasattr(theirs, "multihead_attn"):
        copy_attention(ours.cross_attention.body.attention, theirs.multihead_attn)
        sublayers.insert(1, ours.cross_attention)
    for number, sublayer in enumerate(sublayers, 1):
        getattr(theirs, f"norm{number}").load_state_dict(sublayer.norm.state_dict())
    theirs.linear1.load_state_dict(ours.feed_forward.body.expand.state_dict())
    theirs.linear2.load_state_dict(ours.feed_forward.body.contract.state_dict())


def torch_layer(kind, norm, activation):
    return kind(DIM, 4, 24, 0.0, activation, batch_first=True, norm_first=norm == "pre")


@pytest.mark.parametrize("weights", [False, True])
def test_multi_head_equals_torch(weights):
    ours = randomised(MultiHead(MultiHead.Options(dropout=0.5), AttentionSite(DIM, DIM)))
    theirs = nn.MultiheadAttention(DIM, 4, batch_first=True)
    copy_attention(ours, theirs)
    queries, source = torch.randn(3, 7, DIM), torch.randn(3, 5, DIM)
    positions = Positions(torch.arange(7).expand(3, 7), torch.arange(5).expand(3, 5))
    kv = ours.project(Memory(source, SOURCE_MASK), positions)
    context, shares = ours(queries, kv, SOURCE_MASK[:, None], positions, State(), weights)
    expected = theirs(queries, source, source, ~SOURCE_MASK, average_attn_weights=False)
    torch.testing.assert_close((context, shares), expected if weights else (expected[0], None))


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("norm", ["pre", "post"])
def test_stacks_equal_torch(norm, activation):
    options = {
        "layers": 2,
        "feed_forward": 24,
        "norm": norm,
        "activation": activation,
        "position": "none",
    }
    encoder = randomised(TransformerEncoder(TransformerEncoder.Options(**options), DIM))
    decoder = randomised(TransformerDecoder(TransformerDecoder.Options(**options), DIM, DIM))
    their_encoder = nn.TransformerEncoder(
        torch_layer(nn.TransformerEncoderLayer, norm, activation), 2, encoder.norm, False
    )
    their_decoder = nn.TransformerDecoder(
        torch_layer(nn.TransformerDecoderLayer, norm, activation), 2, decoder.norm
    )
    for ours, theirs in [(encoder, their_encoder), (decoder, their_decoder)]:
        for pair in zip(ours.layers, theirs.layers, strict=True):
            copy_layer(*pair)
    source, target = torch.randn(3, 5, DIM), torch.randn(3, 7, DIM)

    memory = encoder(source, SOURCE_MASK)
    their_memory = their_encoder(source, src_key_padding_mask=~SOURCE_MASK)
    torch.testing.assert_close(memory.states[SOURCE_MASK], their_memory[SOURCE_MASK])

    states = decoder(target, TARGET_MASK, decoder.start(memory)).states
    future = torch.ones(7, 7, dtype=torch.bool).triu(1)
    expected = their_decoder(target, their_memory, future, memory_key_padding_mask=~SOURCE_MASK)
    torch.testing.assert_close(states[TARGET_MASK], expected[TARGET_MASK])


@pytest.mark.parametrize("autograd", [False, True])
@pytest.mark.parametrize("piece", [1, 3])
def test_kv_cache_decoding_equals_a_full_pass(piece, autograd):
    decoder = randomised(TransformerDecoder(TransformerDecoder.Options(layers=2), DIM, 12))
    memory, x = Memory(torch.randn(3, 5, 12), SOURCE_MASK), torch.randn(3, 7, DIM)
    with torch.set_grad_enabled(autograd):
        full = decoder(x, TARGET_MASK, decoder.start(memory, continues=False)).states
        state = decoder.start(memory)
        pieces = zip(x.split(piece, 1), TARGET_MASK.split(piece, 1), strict=True)
        stepped = torch.cat([decoder(*each, state).states for each in pieces], dim=1)
    torch.testing.assert_close(stepped[TARGET_MASK], full[TARGET_MASK])


def test_a_detached_state_carries_values_but_no_gradient():
    decoder = randomised(TransformerDecoder(TransformerDecoder.Options(layers=1), DIM))
    x, mask = torch.randn(2, 6, DIM, requires_grad=True), torch.ones(2, 3, dtype=torch.bool)
    state = decoder.start()
    decoder(x[:, :3], mask, state)
    state.detach()
    later = decoder(x[:, 3:], mask, state).states
    torch.testing.assert_close(later, decoder(x, mask.repeat(1, 2), decoder.start()).states[:, 3:])
    later.square().sum().backward()
    assert not x.grad[:, :3].any() and x.grad[:, 3:].all()


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy_and_its_gradient_equal_torch(smoothing):
    logits, labels = torch.randn(9, 13, requires_grad=True), torch.randint(13, (9,))
    ours, plain = cross_entropy(logits, labels, smoothing)
    theirs = nn.functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(plain, nn.functional.cross_entropy(logits, labels, reduction="sum"))
    torch.testing.assert_close(*(torch.autograd.grad(loss / 7, logits) for loss in (ours, theirs)))


def test_dropout_has_the_right_rate_and_mean_in_every_column():
    dropped = Dropout(0.3)(torch.ones(40_001, 4))
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.3] * 4, abs=0.01)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7], rel=1e-4)


def test_the_input_norm_comes_before_dropout():
    options = TransformerEncoder.Options(input_norm=True, dropout=0.5, position="none")
    x = torch.randn(3, 5, DIM)
    entered, _ = TransformerEncoder(options, DIM).enter(x, SOURCE_MASK)
    kept = entered != 0
    assert 0 < kept.sum() < kept.numel()
    torch.testing.assert_close(entered[kept], 2 * nn.functional.layer_norm(x, [DIM])[kept])


def test_a_norms_options_are_refused_where_there_is_none():
    with pytest.raises(PlaitError, match="norm_eps: this stack has no norm"):
        TransformerEncoder(TransformerEncoder.Options(norm="none", norm_eps=1e-6), DIM)
