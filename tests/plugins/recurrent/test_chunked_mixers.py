"""The chunked mixers, against their papers' recurrences and against transformers' layers."""

import random

import pytest
import torch
from torch.nn import functional

from plait.errors import PlaitError
from plait.interfaces import Decoder, Mixer, MixerSite, Positions, State
from plait.nn.building import SkipInit, on_meta_device
from plait_recurrent.scans import delta_scan

NAMES = ["linear_attention", "gated_deltanet", "mamba2", "min_gru"]


def build(name, dim=12, **options):
    return Mixer.build(Mixer.Options.model_validate({"type": name, **options}), MixerSite(dim))


def mix(mixer, x, mask=None, state=None):
    mask = torch.ones(x.shape[:2], dtype=torch.bool, device=x.device) if mask is None else mask
    steps = torch.arange(x.size(1), device=x.device).expand_as(mask)
    return mixer(x, mask, Positions(steps, steps), state or State(continues=False))


def scrambled(module):
    """Move every weight, so that no gain is 1 and no bias is 0."""
    with torch.no_grad():
        for weight in module.parameters():
            weight.add_(0.2 * torch.randn_like(weight))
    return module


def convolve(conv, x):
    padded = functional.pad(x.T, (conv.weight.size(-1) - 1, 0))
    return functional.conv1d(padded, conv.weight, conv.bias, groups=x.size(1)).T


def naive_linear_attention(mixer, x):
    q, k, v = mixer.in_proj(x).view(len(x), 3, mixer.options.heads, -1).unbind(1)
    q, k = functional.elu(q) + 1, functional.elu(k) + 1
    outputs = []
    for t in range(len(x)):
        weights = (q[t] * k[: t + 1]).sum(-1, keepdim=True)
        outputs.append((weights * v[: t + 1]).sum(0) / (weights.sum(0) + 1e-6))
    return mixer.out_proj(torch.stack(outputs).flatten(1))


def naive_gated_deltanet(mixer, x):
    options = mixer.options
    heads, width = options.value_heads, options.head_dim
    qkv, gate, beta, step = mixer.in_proj(x).split(mixer.widths, -1)
    q, k, v = functional.silu(convolve(mixer.conv1d, qkv)).split(mixer.conv_widths, -1)
    q, k = (each.view(len(x), -1, width) for each in (q, k))
    q, k = (each / (each.square().sum(-1, keepdim=True) + 1e-6).sqrt() for each in (q, k))
    v = v.view(len(x), heads, -1)
    beta = beta.sigmoid() * (1 + options.negative_eigenvalues)
    alpha = (-mixer.A_log.exp() * functional.softplus(step + mixer.dt_bias)).exp()
    outputs = torch.zeros_like(v)
    for h in range(heads):
        memory, own = x.new_zeros(v.size(-1), width), h * options.heads // heads
        for t in range(len(x)):
            erase = torch.eye(width) - beta[t, h] * k[t, own].outer(k[t, own])
            memory = alpha[t, h] * memory @ erase + beta[t, h] * v[t, h].outer(k[t, own])
            outputs[t, h] = memory @ q[t, own] / width**0.5
    outputs = functional.rms_norm(outputs, v.shape[-1:], mixer.norm.weight, 1e-5)
    return mixer.out_proj(outputs.flatten(1) * functional.silu(gate))


def naive_mamba2(mixer, x):
    heads, groups = mixer.options.heads, mixer.options.groups
    gate, mixed, step = mixer.in_proj(x).split(mixer.widths, -1)
    u, b, c = functional.silu(convolve(mixer.conv1d, mixed)).split(mixer.conv_widths, -1)
    u, b, c = u.view(len(x), heads, -1), b.view(len(x), groups, -1), c.view(len(x), groups, -1)
    step = functional.softplus(step + mixer.dt_bias)
    step = step.clamp(mixer.options.min_time_step, mixer.options.max_time_step)
    outputs = torch.zeros_like(u)
    for h in range(heads):
        memory, group = 0, h * groups // heads
        for t in range(len(x)):
            decay = (-mixer.A_log[h].exp() * step[t, h]).exp()
            memory = decay * memory + step[t, h] * u[t, h].outer(b[t, group])
            outputs[t, h] = memory @ c[t, group] + mixer.D[h] * u[t, h]
    gated = (outputs.flatten(1) * functional.silu(gate)).view(len(x), groups, -1)
    normed = functional.rms_norm(gated, gated.shape[-1:], eps=1e-5)
    return mixer.out_proj(normed.flatten(1) * mixer.norm.weight)


def naive_min_gru(mixer, x):
    states = [0]
    for token in x:
        z = mixer.gate(token).sigmoid()
        states.append((1 - z) * states[-1] + z * mixer.candidate(token))
    return mixer.out_proj(torch.stack(states[1:]))


NAIVE = {name: globals()[f"naive_{name}"] for name in NAMES}


def random_options(name, rng):
    pick = rng.choice
    chunked = {"chunk_size": pick([1, 2, 3, 5, 8, 64])}
    convolved = chunked | {"kernel_size": pick([1, 2, 4])}
    heads = pick([1, 2])
    return {
        "linear_attention": chunked | {"heads": pick([1, 3, 5]), "bias": pick([False, True])},
        "gated_deltanet": convolved
        | {"heads": heads, "value_heads": heads * pick([1, 2]), "head_dim": pick([2, 5])}
        | {"value_head_dim": pick([None, 3]), "negative_eigenvalues": pick([False, True])},
        "mamba2": convolved
        | {"groups": heads, "heads": heads * pick([1, 3]), "state_size": pick([1, 5])}
        | {"bias": pick([False, True]), "conv_bias": pick([False, True])}
        | {"min_time_step": pick([0.0, 0.01]), "max_time_step": pick([None, 0.05])},
        "min_gru": {"expansion": pick([1, 2])},
    }[name]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("name", NAMES)
def test_mixer_and_gradients_match_the_recurrence_for_any_chunks_calls_and_padding(name, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    mixer = scrambled(build(name, **random_options(name, rng))).double()
    sizes = [rng.choice([1, 1, 2, 7, 13]) for _ in range(rng.randint(1, 4))]
    # Any call may pad any row but the first, wholly or in part.
    masks = [
        torch.arange(size)
        < torch.tensor([size, rng.randint(0, size), rng.choice([0, size])])[:, None]
        for size in sizes
    ]
    x = torch.randn(3, sum(sizes), 12, dtype=torch.double, requires_grad=True)
    state, mask = State(), torch.cat(masks, 1)
    pieces = [mix(mixer, *call, state) for call in zip(x.split(sizes, 1), masks, strict=True)]
    outputs = torch.cat(pieces, 1)
    assert outputs.isfinite().all()
    rows = [row[real] for row, real in zip(x, mask, strict=True) if real.any()]
    expected = torch.cat([NAIVE[name](mixer, row) for row in rows])
    torch.testing.assert_close(outputs[mask], expected)

    inputs, direction = [x, *mixer.parameters()], torch.randn_like(expected)
    gradients = torch.autograd.grad(outputs[mask], inputs, direction)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, direction))


@pytest.mark.parametrize("name", NAMES)
def test_state_has_a_constant_size_ignores_padding_and_follows_its_beam(name):
    torch.manual_seed(0)
    mixer, x, state = build(name), torch.randn(3, 80, 12), State()
    mix(mixer, x[:, :1], state=state)
    shapes = {key: each.shape for key, each in state.flatten().items()}
    mix(mixer, x[:, 1:79], state=state)
    before = state.flatten()
    assert {key: each.shape for key, each in before.items()} == shapes
    assert not state.buffers
    for length in (1, 5):
        mix(mixer, x[:, :length], torch.zeros(3, length, dtype=torch.bool), state)
        torch.testing.assert_close(state.flatten(), before, atol=0, rtol=0)
    beams = torch.tensor([2, 0, 0, 1])
    state.reorder(beams)
    last = mix(mixer, x[beams, 79:], state=state)
    torch.testing.assert_close(last, mix(mixer, x[beams])[:, 79:])


@pytest.mark.parametrize("stored_in_bf16", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_bf16_keeps_the_state_in_float32(name, stored_in_bf16):
    torch.manual_seed(0)
    mixer, x, state = build(name, 32), torch.randn(2, 70, 32), State()
    expected = mix(mixer, x)
    if stored_in_bf16:
        mixer, x = mixer.bfloat16(), x.bfloat16()
    with torch.autocast("cpu", torch.bfloat16, enabled=not stored_in_bf16):
        outputs = torch.cat([mix(mixer, each, state=state) for each in x.split(69, 1)], 1)
    assert outputs.dtype == torch.bfloat16
    assert {each.dtype for each in state.flatten().values()} == {torch.float32}
    assert (outputs - expected).norm() < 0.03 * expected.norm()
    outputs.sum().backward()
    assert all(each.grad.isfinite().all() for each in mixer.parameters())


@pytest.mark.parametrize("name", NAMES)
def test_large_inputs_and_repeated_tokens_stay_accurate_in_float32(name):
    torch.manual_seed(0)
    mixer = build(name, **({"negative_eigenvalues": True} if name == "gated_deltanet" else {}))
    x = torch.stack([30 * torch.randn(300, 12), 5 * torch.randn(1, 12).expand(300, 12)])
    outputs = mix(mixer, x)
    outputs.sum().backward()
    assert all(each.grad.isfinite().all() for each in mixer.parameters())
    exact = mix(mixer.double(), x.double())
    assert (outputs - exact).norm() < 1e-3 * exact.norm()


@pytest.mark.parametrize("name", NAMES)
def test_defaults_fit_any_dim(name):
    torch.manual_seed(0)
    for dim in (1, 2, 7, 30, 67, 200):
        outputs = mix(build(name, dim), torch.randn(4, 9, dim))
        assert outputs.shape == (4, 9, dim)
        assert 0.001 < outputs.std() < 2


@pytest.mark.parametrize("name", NAMES)
def test_weights_load_into_a_mixer_built_on_the_meta_device_or_with_skip_init(name):
    mixer, x = build(name), torch.randn(2, 5, 12)
    with on_meta_device():
        on_meta = build(name)
    with SkipInit():
        uninitialised = build(name)
    for empty in (on_meta, uninitialised):
        empty.load_state_dict(mixer.state_dict(), assign=True)
        assert torch.equal(mix(empty, x), mix(mixer, x))


@pytest.mark.parametrize("name", NAMES)
def test_a_decoder_of_mixers_steps_as_it_reads_in_one_pass(name):
    torch.manual_seed(0)
    options = {"type": "transformer", "dim": 12, "layers": 2, "mixer": name}
    decoder = Decoder.build(Decoder.Options.model_validate(options), 12).eval()
    x, mask, state = torch.randn(2, 6, 12), torch.ones(2, 6, dtype=torch.bool), decoder.start()
    steps = [decoder(token, mask[:, :1], state).states for token in x.split(1, 1)]
    whole = decoder(x, mask, decoder.start(continues=False)).states
    torch.testing.assert_close(torch.cat(steps, 1), whole, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mamba2", {"heads": 5}, "5 does not divide the inner width .* of 24.* 1, 2, 3, 4, 6"),
        ("mamba2", {"head_dim": 7}, "7 does not divide"),
        ("mamba2", {"groups": 5}, "5 does not divide"),
        ("mamba2", {"heads": 4, "head_dim": 4}, "Set it to 6, or remove it"),
        ("mamba2", {"heads": 4, "groups": 3}, "4 heads cannot be split among 3 groups"),
        ("mamba2", {"min_time_step": 2.0, "max_time_step": 1.0}, "above `max_time_step`"),
        ("mamba2", {"min_initial_time_step": 0.5}, "above `max_initial_time_step`"),
        ("gated_deltanet", {"value_heads": 6}, "a multiple of 4"),
    ],
)
def test_options_that_do_not_fit_are_refused_with_a_fix(name, options, message):
    with pytest.raises(PlaitError, match=message):
        build(name, **options)


def assert_matches_peer(mixer, peer, dim):
    x, state = torch.randn(2, 75, dim), State()
    with torch.no_grad():
        expected = peer.eval()(x)
        steps = [mix(mixer, each, state=state) for each in x.split([1, 1, 70, 1, 2], 1)]
        torch.testing.assert_close(mix(mixer, x), expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(torch.cat(steps, 1), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("odd", [False, True])
def test_mamba2_matches_transformers(odd):
    modeling = pytest.importorskip("transformers.models.mamba2.modeling_mamba2")
    torch.manual_seed(0)
    theirs = {"expand": 2, "num_heads": 6, "head_dim": 4, "n_groups": 1, "state_size": 5}
    ours = {"heads": 6, "state_size": 5}
    if odd:
        theirs |= {"expand": 3, "head_dim": 6, "n_groups": 3, "conv_kernel": 2, "chunk_size": 7}
        theirs |= {"use_bias": True, "use_conv_bias": False, "time_step_limit": (0.01, 0.05)}
        theirs |= {"hidden_act": "gelu"}
        ours |= {"expansion": 3, "groups": 3, "kernel_size": 2, "bias": True, "conv_bias": False}
        ours |= {"min_time_step": 0.01, "max_time_step": 0.05, "activation": "gelu"}
    peer = scrambled(modeling.Mamba2Mixer(modeling.Mamba2Config(hidden_size=12, **theirs), 0))
    mixer = build("mamba2", **ours)
    mixer.load_state_dict(peer.state_dict())
    assert_matches_peer(mixer, peer, 12)


@pytest.mark.parametrize("largest_beta", [1, 2])
def test_gated_delta_rule_matches_transformers(largest_beta):
    modeling = pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next")
    torch.manual_seed(0)
    q, k = functional.normalize(torch.randn(2, 2, 150, 3, 8), dim=-1)
    v, first = torch.randn(2, 150, 3, 5), torch.randn(2, 3, 8, 5)
    gates = -0.2 * torch.rand(2, 150, 3), largest_beta * torch.rand(2, 150, 3)
    found = delta_scan(q / 8**0.5, k, v, *gates, first, 64)
    for rule in (modeling.torch_chunk_gated_delta_rule, modeling.torch_recurrent_gated_delta_rule):
        expected = rule(q, k, v, *gates, initial_state=first, output_final_state=True)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


PEER_HEADS = {
    "hidden_size": 12,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 5,
    "linear_value_head_dim": 3,
    "linear_conv_kernel_dim": 3,
    "rms_norm_eps": 1e-5,
}
HEADS = {"heads": 2, "value_heads": 4, "head_dim": 5, "value_head_dim": 3, "kernel_size": 3}


def deltanet_from(peer, projections, norm, output, **options):
    mixer = build("gated_deltanet", **HEADS, **options)
    weights = {name: peer.get_parameter(name) for name in ("conv1d.weight", "dt_bias", "A_log")}
    weights |= {"norm.weight": norm.weight, "out_proj.weight": output.weight}
    mixer.load_state_dict(weights | {"in_proj.weight": torch.cat(projections)})
    return mixer


@pytest.mark.parametrize("negative", [False, True])
def test_gated_deltanet_matches_olmo_hybrid_with_and_without_negative_eigenvalues(negative):
    modeling = pytest.importorskip("transformers.models.olmo_hybrid.modeling_olmo_hybrid")
    torch.manual_seed(0)
    config = modeling.OlmoHybridConfig(**PEER_HEADS, linear_allow_neg_eigval=negative)
    peer = scrambled(modeling.OlmoHybridGatedDeltaNet(config, 0))
    projections = [peer.get_parameter(f"{letter}_proj.weight") for letter in "qkvgba"]
    mixer = deltanet_from(
        peer, projections, peer.o_norm, peer.o_proj, negative_eigenvalues=negative
    )
    assert_matches_peer(mixer, peer, 12)


def test_gated_deltanet_matches_qwen3_next():
    modeling = pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next")
    torch.manual_seed(0)
    peer = scrambled(modeling.Qwen3NextGatedDeltaNet(modeling.Qwen3NextConfig(**PEER_HEADS), 0))
    by_key_head = [
        *peer.in_proj_qkvz.weight.view(2, -1, 12).split([5, 5, 6, 6], 1),
        *peer.in_proj_ba.weight.view(2, -1, 12).chunk(2, 1),
    ]
    projections = [each.flatten(0, 1) for each in by_key_head]
    assert_matches_peer(deltanet_from(peer, projections, peer.norm, peer.out_proj), peer, 12)
