"""The convolutional and feed-forward stacks against torch's convolution and the papers."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from plait.interfaces import Decoder, Encoder, Memory

DIM, SOURCE_DIM, HALF = 4, 6, 0.5**0.5


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def build(kind, *widths, **options):
    stack = kind.build(kind.Options.model_validate(options), DIM, *widths).eval()
    for parameter in stack.parameters():  # so that no bias is zero
        torch.nn.init.normal_(parameter, std=0.5)
    return stack


def real(length, total=None):
    return (torch.arange(total or length) < length)[None]


def conv1d(linear, x, left, right):
    """torch's convolution of x [T, D], with a kernel made of `linear`'s weights."""
    kernel = linear.weight.view(linear.out_features, -1, x.size(1)).transpose(1, 2)
    return functional.conv1d(functional.pad(x.T, (left, right)), kernel, linear.bias).T


@pytest.mark.parametrize(("window", "left", "right"), [(1, 0, 0), (3, 1, 1), (4, 1, 2), (9, 4, 4)])
def test_the_conv_encoder_is_conv1d_and_glu_whatever_the_padding_holds(window, left, right):
    stack, x = build(Encoder, type="conv", layers=2, window=window), torch.randn(1, 7, DIM)
    embedded = x[0, :4] + stack.position.vectors.weight[:4]
    h = stack.input(embedded)
    for layer in stack.layers:
        h = (h + functional.glu(conv1d(layer.linear, h, left, right))) * HALF
    memory = stack(x, real(4, 7))
    assert_close(memory.states[0, :4], stack.output(h))
    assert_close(memory.values[0, :4], (stack.output(h) + embedded) * HALF)


def test_the_conv_decoder_attends_in_every_layer():
    stack, x = build(Decoder, SOURCE_DIM, type="conv", layers=2), torch.randn(1, 5, DIM)
    keys, values = torch.randn(2, 3, SOURCE_DIM)
    embedded = x[0] + stack.position.vectors.weight[:5]
    h = stack.input(embedded)
    for layer in stack.layers:
        u = functional.glu(conv1d(layer.convolution.linear, h, 2, 0))
        queries = layer.attention.attention.query((layer.query(u) + embedded) * HALF)
        context = (queries @ keys.T / SOURCE_DIM**0.5).softmax(-1) @ values
        h = (h + (u + layer.context(context)) * HALF) * HALF
    state = stack.start(Memory(keys[None], real(3), values=values[None]))
    assert_close(stack(x, real(5), state).states[0], stack.output(h))


def test_a_conv_language_model_steps_over_padding():
    stack, x = build(Decoder, type="conv", layers=1, position="none"), torch.randn(6, DIM)
    h = stack.input(x)
    h = (h + functional.glu(conv1d(stack.layers[0].convolution.linear, h, 2, 0))) * HALF
    state, states = stack.start(), []
    for piece in x.split([1, 0, 3, 2]):
        padded = torch.cat([piece, torch.randn(3 - len(piece), DIM)])
        states.append(stack(padded[None], real(len(piece), 3), state).states[0, : len(piece)])
    assert_close(torch.cat(states), stack.output(h))


def test_the_mlp_encoder_reads_the_window_around_each_token():
    stack, x = build(Encoder, type="mlp", layers=2, window=3), torch.randn(1, 6, DIM)
    first, second = stack.layers.linears
    expected = second(conv1d(first, x[0, :4], 1, 1).tanh()).tanh()
    assert_close(stack(x, real(4, 6)).states[0, :4], expected)


def test_the_mlp_decoder_is_bengios_network():
    stack, x = build(Decoder, type="mlp", window=3), torch.randn(5, DIM)
    (hidden,) = stack.layers.linears
    tokens = [torch.zeros(DIM), torch.zeros(DIM), *x]
    expected = [torch.tanh(hidden(torch.cat(tokens[t : t + 3]))) for t in range(5)]
    assert_close(stack(x[None], real(5), stack.start()).states[0], torch.stack(expected))


def test_the_mlp_decoder_reads_a_source_after_its_window():
    stack = build(Decoder, DIM, type="mlp", window=2, attention="dot")
    x, source = torch.randn(5, DIM), torch.randn(3, DIM)
    h = conv1d(stack.layers.linears[0], x, 1, 0).tanh()
    context = (h @ source.T).softmax(-1) @ source
    states = stack(x[None], real(5), stack.start(Memory(source[None], real(3)))).states
    assert_close(states[0], stack.output(torch.cat([context, h], dim=-1)).tanh())


def test_a_bag_is_the_mean_of_its_embeddings():
    stack, x = build(Encoder, type="bag"), torch.randn(1, 5, DIM)
    memory = stack(x, real(3, 5))
    assert_close(memory.states, x)
    assert_close(memory.summary[0], x[0, :3].mean(0))
