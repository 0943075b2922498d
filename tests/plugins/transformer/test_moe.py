"""The mixture of experts, against a loop over tokens and values worked out by hand."""

import math

import pytest
import torch
from torch import nn

import plait
from plait import PlaitError
from plait.interfaces import FeedForwardSite
from plait.nn.auxiliary import collecting
from plait_transformer import MixtureOfExperts

MASK = torch.arange(5) < torch.tensor([[5], [2], [0]])


def moe(dim=6, **options):
    torch.manual_seed(0)
    return MixtureOfExperts(MixtureOfExperts.Options(**options), FeedForwardSite(dim, gated=True))


@pytest.mark.parametrize(("experts", "top_k"), [(1, 1), (4, 1), (4, 2), (3, 3), (16, 3)])
@pytest.mark.parametrize("gradients", [True, False])
def test_moe_equals_a_loop_over_tokens(experts, top_k, gradients):
    layer, x = moe(experts=experts, top_k=top_k), torch.randn(3, 5, 6)
    with torch.set_grad_enabled(gradients):
        found = layer(x.masked_fill(~MASK[..., None], torch.nan), MASK)
        assert layer(x, MASK & False).eq(0).all()
    for token, output in zip(x[MASK], found[MASK], strict=True):
        logits, chosen = layer.router(token).topk(top_k)
        outputs = torch.stack([layer.experts[each](token, None) for each in chosen])
        torch.testing.assert_close(output, logits.softmax(0) @ outputs)
    assert found[~MASK].eq(0).all()


def test_load_balancing_loss_by_hand():
    layer = moe(2, experts=2, top_k=1)
    nn.init.eye_(layer.router.weight)
    first, second = [math.log(3), 0], [0, math.log(3)]  # probabilities of 3/4 and 1/4
    x = torch.tensor([[first, first, second], [first, second, second], [first, first, second]])
    with collecting() as reports:
        layer(x, torch.arange(3) < torch.tensor([[2], [2], [3]]))
    [(values, _)] = reports[layer.load_balance]
    assert values.tolist() == pytest.approx([2 * 3 / 4, 1, 2 * (2 / 3 * 7 / 12 + 1 / 3 * 5 / 12)])


def test_top_1_routing_trains_the_router_and_idle_experts_get_a_zero_gradient():
    layer = moe(experts=16, top_k=1)
    layer(torch.randn(3, 5, 6), MASK).square().sum().backward()
    assert layer.router.weight.grad.norm() > 0.01
    assert sum(each.expand.weight.grad.eq(0).all() for each in layer.experts) >= 16 - MASK.sum()


def test_top_k_above_experts_is_refused():
    with pytest.raises(PlaitError, match="3 of 2 `experts`"):
        moe(experts=2, top_k=3)


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "sgd"])
def test_moe_trains_with_idle_experts_and_reloads(recipe, tmp_path, optimizer):
    changes = {
        "model.decoder.feed_forward": {"type": "moe", "experts": 32, "top_k": 1, "hidden_dim": 4},
        "train": {"steps": 3, "batch_tokens": 8, "optimizer": optimizer, "metric": "loss"},
        "task.output_ratio": 0,
        "task.output_extra": 3,
    }
    run = plait.train(recipe.override(changes), tmp_path / "run")
    assert all(each.isfinite().all() for each in run.model.parameters())
    texts = ["eins zwei drei", "vier"]
    assert plait.load(run.folder).predict(texts) == [run.predict([each])[0] for each in texts]
