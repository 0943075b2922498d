import pytest
import torch

from plait.interfaces import Memory, Pooling
from plait.registry.catalog import registry

FORMULAS = {
    "first": lambda pooling, h: h[0],
    "last": lambda pooling, h: h[-1],
    "mean": lambda pooling, h: h.mean(0),
    "summary": lambda pooling, h: h.mean(0),
    "max": lambda pooling, h: h.amax(0),
    "attention": lambda pooling, h: (
        ((h @ pooling.key.weight.T + pooling.key.bias).tanh() @ pooling.query.weight[0]).softmax(0)
        @ h
    ),
}


def build(name, **options):
    return Pooling.build(registry().find("pooling", name).Options(**options), 4)


@pytest.mark.parametrize("name", FORMULAS)
def test_pooling_follows_its_formula_and_ignores_padding(name):
    torch.manual_seed(0)
    lengths, pooling = [5, 1, 3, 0], build(name)
    states = (torch.randn(4, 5, 4) - 3).requires_grad_()
    found = pooling(Memory(states, torch.arange(5) < torch.tensor(lengths)[:, None]))
    for row, length in enumerate(lengths[:-1]):
        torch.testing.assert_close(found[row], FORMULAS[name](pooling, states[row, :length]))
    found.sum().backward()
    assert not found[-1].any() and states.grad.isfinite().all()


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_first_pooling_with_a_dense_layer(activation):
    pooling, states = build("first", dense=activation), torch.randn(2, 3, 4)
    expected = getattr(torch, activation)(pooling.dense(states[:, 0]))
    assert torch.equal(pooling(Memory(states, torch.ones(2, 3, dtype=torch.bool))), expected)
