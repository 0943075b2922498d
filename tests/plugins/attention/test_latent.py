"""Multi-head latent attention against transformers' DeepSeek-V3."""

import pytest
import torch
from torch.testing import assert_close

from plait.interfaces import Memory, PositionalEncoding, Positions, PositionSite, State
from plait.nn import CrossAttention, SelfAttention, causal_mask
from plait.testing import check
from plait_attention import Latent

YARN = {"factor": 8.0, "mscale": 0.7, "mscale_all_dim": 1.2}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def copy_weights(theirs, ours):
    keys, values = theirs.kv_b_proj.weight.view(3, -1, 10).split([6, 5], dim=1)
    ours.key.weight.copy_(keys.flatten(0, 1))
    ours.value.weight.copy_(values.flatten(0, 1))
    names = {"latent": "kv_a_proj_with_mqa", "latent_norm": "kv_a_layernorm", "output": "o_proj"}
    names["query"] = "q_proj"
    if theirs.q_lora_rank:
        names |= {"query_latent.0": "q_a_proj", "query_latent.1": "q_a_layernorm"}
        names["query"] = "q_b_proj"
    for name, source in names.items():
        ours.get_submodule(name).load_state_dict(getattr(theirs, source).state_dict())


@torch.no_grad()
@pytest.mark.parametrize("calls", [[12], [1] * 12, [5, 1, 6]], ids=["whole", "steps", "chunks"])
@pytest.mark.parametrize(
    ("query_rank", "bias", "interleaved", "yarn"),
    [(None, False, True, False), (7, True, False, False), (7, False, True, True)],
)
def test_latent_attention_matches_transformers(query_rank, bias, interleaved, yarn, calls):
    deepseek = pytest.importorskip("transformers.models.deepseek_v3.modeling_deepseek_v3")
    rope, position = {"rope_type": "default"}, {"type": "rotary"}
    if yarn:
        rope = YARN | {"rope_type": "yarn", "original_max_position_embeddings": 512}
        position = YARN | {"type": "rotary_yarn", "original_length": 512}
    config = deepseek.DeepseekV3Config(
        hidden_size=18,
        num_attention_heads=3,
        num_key_value_heads=3,
        q_lora_rank=query_rank,
        kv_lora_rank=10,
        qk_nope_head_dim=6,
        qk_rope_head_dim=8,
        v_head_dim=5,
        attention_bias=bias,
        rope_interleave=interleaved,
        rope_parameters=rope | {"rope_theta": 10_000.0},
        attn_implementation="eager",
    )
    theirs = deepseek.DeepseekV3Attention(config, 0)
    for parameter in theirs.parameters():
        parameter.normal_(std=0.5)
    sizes = {"heads": 3, "kv_rank": 10, "rotary_dim": 8, "value_dim": 5}
    ours = SelfAttention(Latent.Options(**sizes, query_rank=query_rank, bias=bias), 18)
    copy_weights(theirs, ours.attention)
    position = PositionalEncoding.Options.model_validate(position | {"interleaved": interleaved})
    rotary = PositionalEncoding.build(position, PositionSite(18, True, 3, 8))

    x, steps = torch.randn(2, 12, 18), torch.arange(12).expand(2, -1)
    future = torch.full((12, 12), -torch.inf).triu(1)[None, None]
    expected = theirs(x, deepseek.DeepseekV3RotaryEmbedding(config)(x, steps), future)[0]
    state, outputs = State(), []
    for tokens, queries in zip(x.split(calls, 1), steps.split(calls, 1), strict=True):
        mask = causal_mask(queries >= 0, state)
        positions = Positions(queries, steps[:, : mask.size(2)], rotary)
        outputs.append(ours(tokens, mask, positions, state))
    assert_close(torch.cat(outputs, dim=1), expected, atol=1e-4, rtol=0)
    cached = sum(state.buffers[name].filled().numel() for name in ("keys", "values"))
    assert cached == 2 * 12 * (10 + 8)  # the latent and the rotary key


@torch.no_grad()
@pytest.mark.parametrize("count", [1, 9])
def test_latent_cross_attention_reads_a_memory_s_own_values(count):
    cross = CrossAttention(Latent.Options(kv_rank=8), 8, 12)
    latent, states, value = cross.attention, torch.randn(1, 6, 12), torch.randn(12)
    memory = Memory(states, torch.ones(1, 6, dtype=torch.bool), values=value.expand(1, 6, 12))
    steps = torch.arange(count)[None]
    context = cross(torch.randn(1, count, 8), steps, steps >= 0, State(memory))
    expected = latent.output(latent.value(latent.latent_norm(latent.latent(value)[:8])))
    assert_close(context, expected.expand(1, count, -1))


def test_latent_attention_with_other_ranks_passes_the_conformance_kit():
    check(Latent, query_rank=6, rotary_dim=0, value_dim=3, bias=True)
