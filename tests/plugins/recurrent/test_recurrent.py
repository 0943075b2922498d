"""Recurrent stacks against the papers' equations and torch's packed sequences."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

from plait.errors import OptionError
from plait.interfaces import Decoder, Encoder, Memory

DIM, SOURCE_DIM = 4, 6


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def encoder(**options):
    return Encoder.build(Encoder.Options.model_validate(options), DIM).eval()


def decoder(memory_dim=None, **options):
    return Decoder.build(Decoder.Options.model_validate(options), DIM, memory_dim).eval()


def real(*lengths):
    return torch.arange(max(lengths)) < torch.tensor(lengths).unsqueeze(1)


def affine(cell, x, h):
    kernel = cell.kernel
    return kernel.weight_ih_l0 @ x + kernel.bias_ih_l0, kernel.weight_hh_l0 @ h + kernel.bias_hh_l0


def rnn(cell, x, h, c=None):
    wx, uh = affine(cell, x, h)
    return torch.tanh(wx + uh), c


def gru(cell, x, h, c=None):
    (wr, wz, wn), (ur, uz, un) = (each.chunk(3) for each in affine(cell, x, h))
    reset, update = torch.sigmoid(wr + ur), torch.sigmoid(wz + uz)
    return update * h + (1 - update) * torch.tanh(wn + reset * un), c


def lstm(cell, x, h, c):
    write, forget, candidate, show = sum(affine(cell, x, h)).chunk(4)
    c = torch.sigmoid(forget) * c + torch.sigmoid(write) * torch.tanh(candidate)
    return torch.sigmoid(show) * torch.tanh(c), c


def unroll(equation, cell, tokens):
    h, c, states = torch.zeros(DIM), torch.zeros(DIM), []
    for x in tokens:
        h, c = equation(cell, x, h, c)
        states.append(h)
    return torch.stack(states)


@pytest.mark.parametrize("equation", [rnn, gru, lstm])
def test_an_encoder_follows_its_cell_equations(equation):
    stack, x = encoder(type=equation.__name__, bidirectional=False), torch.randn(1, 5, DIM)
    expected = unroll(equation, stack.layers.cells[0], x[0])
    memory = stack(x, real(5))
    assert_close(memory.states[0], expected)
    assert_close(memory.summary[0], expected[-1])


@pytest.mark.parametrize("equation", [rnn, gru, lstm])
@pytest.mark.parametrize("pieces", [[5], [1, 1, 1, 1, 1], [2, 3]])
def test_a_decoder_follows_its_cell_equations(equation, pieces):
    stack, x = decoder(type=equation.__name__), torch.randn(1, 5, DIM)
    state = stack.start()
    states = [stack(piece, real(piece.size(1)), state).states[0] for piece in x.split(pieces, 1)]
    assert_close(torch.cat(states), unroll(equation, stack.layers.cells[0], x[0]))


@pytest.mark.parametrize("equation", [rnn, gru, lstm])
def test_a_decoder_continues_from_the_last_non_padding_token(equation):
    stack, lengths = decoder(type=equation.__name__), (3, 1, 0)
    prompt, last, state = torch.randn(3, 3, DIM), torch.randn(3, 1, DIM), stack.start()
    stack(prompt, real(*lengths), state)
    states = stack(last, real(1, 1, 1), state).states
    for row, length in enumerate(lengths):
        tokens = [*prompt[row, :length], last[row, 0]]
        assert_close(states[row, 0], unroll(equation, stack.layers.cells[0], tokens)[-1])


@pytest.mark.parametrize("peer_type", [nn.RNN, nn.GRU, nn.LSTM])
def test_bidirectional_layers_equal_torchs_packed_ones(peer_type):
    stack = encoder(type=peer_type.__name__.lower(), layers=2)
    peer = peer_type(DIM, DIM, num_layers=2, bidirectional=True, batch_first=True)
    peer.load_state_dict(
        {
            name.replace("l0", f"l{index}{suffix}"): weight
            for index, layer in enumerate(stack.layers.cells)
            for suffix, cell in [("", layer.rightward), ("_reverse", layer.leftward)]
            for name, weight in cell.kernel.state_dict().items()
        }
    )
    x, lengths = torch.randn(3, 5, DIM), [5, 3, 1]
    packed, last = peer(pack_padded_sequence(x, lengths, batch_first=True))
    last = last[0] if peer_type is nn.LSTM else last
    mask = real(*lengths)
    memory = stack(x, mask)
    assert_close(memory.states[mask], pad_packed_sequence(packed, batch_first=True)[0][mask])
    assert_close(memory.summary, torch.cat([last[-2], last[-1]], dim=-1))


def test_residual_layers_add_the_layer_below():
    stack = encoder(type="gru", layers=3, connections="residual", bidirectional=False)
    x, cells = torch.randn(1, 4, DIM), stack.layers.cells
    first = unroll(gru, cells[0], x[0])
    second = first + unroll(gru, cells[1], first)
    third = second + unroll(gru, cells[2], second)
    assert_close([each[0] for each in stack(x, real(4)).layers], [first, second, third])


def test_dense_layers_read_everything_below():
    stack = encoder(type="gru", layers=3, connections="dense", bidirectional=False)
    x, cells = torch.randn(1, 4, DIM), stack.layers.cells
    first = unroll(gru, cells[0], x[0])
    second = unroll(gru, cells[1], torch.cat([x[0], first], dim=-1))
    third = unroll(gru, cells[2], torch.cat([x[0], first, second], dim=-1))
    assert_close([each[0] for each in stack(x, real(4)).layers], [first, second, third])


def translate(stack):
    """A source, a target, the first state, and what the decoder makes of them."""
    source, target = torch.randn(3, SOURCE_DIM), torch.randn(4, DIM)
    state = stack.start(Memory(source[None], real(3), summary=source[None, -1]))
    first = torch.tanh(stack.bridge.linear.weight @ source[-1] + stack.bridge.linear.bias)
    return source, target, first, stack(target[None], real(4), state).states[0]


def maxout(linear, *inputs):
    best = (linear.weight @ torch.cat(inputs) + linear.bias).view(2, DIM).amax(0)
    return nn.functional.layer_norm(best, [DIM])


def test_bahdanaus_decoder_attends_then_steps():
    stack = decoder(SOURCE_DIM, type="gru", order="bahdanau", attention="additive")
    source, target, s, outputs = translate(stack)
    align = stack.order.attention.attention
    for y, output in zip(target, outputs, strict=True):
        energies = [align.vector @ torch.tanh(align.query(s) + align.key(h)) for h in source]
        context = torch.stack(energies).softmax(0) @ source
        s, _ = gru(stack.layers.cells[0], torch.cat([y, context]), s)
        assert_close(output, maxout(stack.order.output, s, context, y))


def test_chos_decoder_reads_one_vector_in_one_call_of_the_kernel():
    stack, calls = decoder(SOURCE_DIM, type="gru", attention="none"), []
    stack.layers.cells[0].register_forward_hook(lambda *call: calls.append(call))
    source, target, s, outputs = translate(stack)
    assert len(calls) == 1
    for y, output in zip(target, outputs, strict=True):
        s, _ = gru(stack.layers.cells[0], torch.cat([y, source[-1]]), s)
        assert_close(output, maxout(stack.order.output, s, source[-1], y))


@pytest.mark.parametrize("feeding", [False, True])
def test_luongs_decoder_steps_then_attends(feeding):
    stack = decoder(
        SOURCE_DIM, type="lstm", order="luong", input_feeding=feeding, attention="bilinear"
    )
    source, target, first, outputs = translate(stack)
    general = stack.order.attention.attention.query.weight.T
    (h, c), attentional = first.chunk(2), torch.zeros(DIM)
    for y, output in zip(target, outputs, strict=True):
        h, c = lstm(stack.layers.cells[0], torch.cat([y, attentional]) if feeding else y, h, c)
        context = (h @ general @ source.T).softmax(0) @ source
        attentional = torch.tanh(stack.order.output.weight @ torch.cat([context, h]))
        assert_close(output, attentional)


@pytest.mark.parametrize(
    ("memory_dim", "options", "message"),
    [
        (SOURCE_DIM, {"input_feeding": True}, "input_feeding: .*Set `order: luong`"),
        (None, {"order": "luong"}, "order: the model has no source"),
        (None, {"input_feeding": True}, "input_feeding: the model has no source"),
        (None, {"attention": "dot"}, "attention: the model has no source"),
        (None, {"connections": "dense"}, "connections: .*Set `layers` to 2 or more"),
    ],
)
def test_options_that_would_do_nothing_are_refused(memory_dim, options, message):
    with pytest.raises(OptionError, match=message):
        decoder(memory_dim, type="gru", **options)
