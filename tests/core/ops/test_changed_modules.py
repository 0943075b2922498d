"""No fast path ignores a change to a module, or gets in the way of torch's transforms."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.utils import parametrize, prune
from torch.utils.checkpoint import checkpoint

import plait
from plait.interfaces import State
from plait.nn import Dropout, cross_entropy, head_loss, sampled_logits
from plait_recurrent import GruDecoder, LstmDecoder, RnnDecoder


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Overriding(nn.Linear):
    def forward(self, input):
        return super().forward(input).tanh()


def wrap(head, wrapper):
    inner = head.forward
    head.forward = lambda states: wrapper(inner, states)


def read_without_gradients(head, inputs, logits):
    with torch.no_grad():
        logits.argmax(-1).tolist()


def ban_a_token(head, inputs, logits):
    logits[:, 0] = -20


def double_the_gradient(head, inputs, logits):
    logits.register_hook(lambda gradient: 2 * gradient)


def shift_the_bias_meanwhile(inner, states):
    bias = inner.__self__.bias.data
    bias[1] += 5
    logits = inner(states)
    bias[1] -= 5
    return logits


CHANGES = {
    "none": lambda head: None,
    "forward": lambda head: wrap(head, lambda inner, x: inner(x) / 3),
    "checkpoint": lambda head: wrap(head, lambda f, x: checkpoint(f, x, use_reentrant=False)),
    "function": lambda head: wrap(head, lambda inner, x: Reverse.apply(inner(x))),
    "temporary weights": lambda head: wrap(head, shift_the_bias_meanwhile),
    "wrapper": lambda head: nn.Sequential(nn.Tanh(), head, nn.Linear(7, 7).double()),
    "subclass": lambda head: Overriding(5, 7).double(),
    "pre-hook": lambda head: head.register_forward_pre_hook(lambda _, x: 2 * x[0]),
    "hook": lambda head: head.register_forward_hook(lambda _, x, y: y.flip(0)),
    "reading hook": lambda head: head.register_forward_hook(read_without_gradients),
    "in-place hook": lambda head: head.register_forward_hook(ban_a_token),
    "tensor hook": lambda head: head.register_forward_hook(double_the_gradient),
    "weight hook": lambda head: head.weight.register_hook(lambda gradient: 2 * gradient),
    "backward hook": lambda head: head.register_full_backward_hook(lambda _, x, y: (2 * x[0],)),
    "backward pre-hook": lambda head: head.register_full_backward_pre_hook(lambda _, y: (-y[0],)),
    "parametrization": lambda head: parametrize.register_parametrization(head, "weight", nn.Tanh()),
    "pruning": lambda head: prune.l1_unstructured(head, "weight", 0.5),
}
LABELS = torch.tensor([1, -100, 6, 2])


def plain_loss(head, states, labels=LABELS):
    return functional.cross_entropy(head(states), labels, reduction="sum", label_smoothing=0.1)


def fused_loss(head, states, labels=LABELS):
    return head_loss(head, states, labels, 0.1)[0]


def unfused_loss(head, states, labels=LABELS):
    return cross_entropy(head(states), labels, 0.1)[0]


def head_and_states():
    torch.manual_seed(0)
    return nn.Linear(5, 7).double(), torch.randn(4, 5).double().requires_grad_()


def with_gradients(compute, change):
    head, states = head_and_states()
    changed = CHANGES[change](head)
    head = changed if isinstance(changed, nn.Module) else head
    (loss := compute(head, states)).backward()
    return [loss, states.grad, *(each.grad for each in head.parameters())]


@pytest.mark.parametrize("change", CHANGES)
def test_the_fused_loss_follows_a_changed_head(change):
    expected = with_gradients(plain_loss, change)
    torch.testing.assert_close(with_gradients(fused_loss, change), expected)


@pytest.mark.parametrize("change", CHANGES)
def test_sampled_logits_follow_a_changed_head(change):
    tokens, offsets = torch.tensor([0, 1, 5]), torch.tensor([0.5, 1, 2]).double()
    torch.testing.assert_close(
        with_gradients(lambda *given: sampled_logits(*given, tokens, offsets).sin().sum(), change),
        with_gradients(lambda head, x: (head(x)[:, tokens] + offsets).sin().sum(), change),
    )


def test_logits_that_a_hook_keeps_are_those_of_the_call():
    (head, states), kept = head_and_states(), []
    expected = head(states)
    head.register_forward_hook(lambda _, inputs, logits: kept.append(logits))
    fused_loss(head, states)
    head.bias.data += 1
    torch.testing.assert_close(kept[0] + 0, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), states) for y in (kept[0], expected)))


def test_the_fused_loss_never_holds_all_the_logits():
    head, states = nn.Linear(4, 8192), torch.randn(1024, 4)
    with torch.profiler.profile(profile_memory=True) as profile:
        fused_loss(head, states, torch.zeros(1024).long()).backward()
    assert max(each.self_cpu_memory_usage for each in profile.events()) < 1024 * 8192 * 4 / 2


def directional(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.sin()))).tangent


TRANSFORMS = {
    "grad": lambda f, x: torch.func.grad(f)(x),
    "vmap": lambda f, x: torch.func.vmap(torch.func.grad(f))(torch.stack([x, 2 * x])),
    "hessian": lambda f, x: torch.func.hessian(f)(x),
    "double backward": torch.autograd.functional.hessian,
    "batched": lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "forward mode": directional,
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("loss", [fused_loss, unfused_loss])
def test_transforms_of_the_losses_are_torchs(loss, transform):
    head, states = head_and_states()
    torch.testing.assert_close(
        TRANSFORMS[transform](lambda x: loss(head, x), states),
        TRANSFORMS[transform](lambda x: plain_loss(head, x), states),
    )


def test_vmap_over_labels_gives_each_examples_loss():
    head, states = head_and_states()
    found = torch.func.vmap(lambda x, y: fused_loss(head, x[None], y[None]))(states, LABELS)
    expected = functional.cross_entropy(head(states), LABELS, reduction="none", label_smoothing=0.1)
    torch.testing.assert_close(found, expected)


def test_func_grad_of_a_model_is_its_backward_pass(recipe):
    run = plait.build(recipe.override({"model.decoder": "gru"}))
    model, batch = run.model.train(), next(run.batches(tokens=512))
    batch["next_token.labels"][::2] = -100
    assert model.counts(batch) == {"next_token": len(batch["next_token.labels"]) // 2}

    def loss(weights):
        torch.manual_seed(0)  # for dropout
        return model.weigh(torch.func.functional_call(model, weights, batch), model.counts(batch))

    weights = dict(model.named_parameters())
    found = torch.func.grad(loss)(weights)
    loss(weights).backward()
    torch.testing.assert_close(found, {name: each.grad for name, each in weights.items()})


def decode(decoder, x):
    return decoder(x, torch.ones(x.shape[:2], dtype=torch.bool), decoder.start()).states


@pytest.mark.parametrize("kind", [GruDecoder, LstmDecoder, RnnDecoder])
@pytest.mark.parametrize("length", [1, 3])
def test_a_recurrent_layer_follows_a_replaced_forward(kind, length):
    torch.manual_seed(0)
    plain, x = kind(kind.Options(dim=4), 4, None).eval(), torch.randn(2, length, 4)
    changed = copy.deepcopy(plain)
    [layer] = (each for each in changed.modules() if isinstance(each, nn.RNNBase))
    inner = layer.forward
    layer.forward = lambda input, first: inner(2 * input, first)
    torch.testing.assert_close(decode(changed, x), decode(plain, 2 * x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("transform", ["grad", "double backward", "batched", "forward mode"])
def test_transforms_of_a_gru_are_torchs(transform):
    torch.manual_seed(0)
    cell, theirs = GruDecoder.cell(3, 2).double(), nn.GRU(3, 2, batch_first=True).double()
    theirs.load_state_dict(cell.kernel.state_dict())
    x, mask = torch.randn(2, 3, 3).double(), torch.ones(2, 3, dtype=torch.bool)
    torch.testing.assert_close(
        TRANSFORMS[transform](lambda x: cell(x, mask, State()).sin().sum(), x),
        TRANSFORMS[transform](lambda x: theirs(x)[0].sin().sum(), x),
    )


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_dropout_under_vmap(randomness):
    first, second = torch.func.vmap(Dropout(0.5), randomness=randomness)(torch.ones(2, 5000))
    assert first.unique().tolist() == [0, 2]
    assert torch.equal(first, second) == (randomness == "same")
