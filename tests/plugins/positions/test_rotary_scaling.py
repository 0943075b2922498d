"""Rotary pairings and scalings, against transformers' Llama."""

import pytest
import torch

from plait.errors import OptionError
from plait.interfaces import PositionalEncoding, PositionSite

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}


def rotary(**options):
    chosen = PositionalEncoding.Options.model_validate(options)
    return PositionalEncoding.build(chosen, PositionSite(32, True, 2, 16))


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "default"},
        {"rope_type": "linear", "factor": 2.5},
        LLAMA3 | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
        LLAMA3 | {"low_freq_factor": 0.3, "high_freq_factor": 7.0},
        LLAMA3 | {"low_freq_factor": 2.0, "high_freq_factor": 2.0},
        YARN,
        YARN | {"attention_factor": 0.8, "mscale": 2.0, "mscale_all_dim": 1.0},
        YARN | {"mscale": 0.7, "mscale_all_dim": 1.3},
        YARN | {"mscale": 0.7},
        YARN | {"beta_fast": 6.0, "beta_slow": 0.5, "truncate": False},
        YARN | {"beta_fast": 2.0, "beta_slow": 2.0, "truncate": False},
        YARN | {"beta_slow": 1e-3},
        YARN | {"factor": 0.5},
    ],
    ids=lambda rope: "-".join(map(str, rope.values())),
)
def test_rotary_scaling_matches_transformers(rope):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    config = llama.LlamaConfig(
        hidden_size=32,
        num_attention_heads=2,
        max_position_embeddings=256,
        rope_parameters=rope | {"rope_theta": 500.0},
    )
    x = torch.randn(2, 2, 40, 16, generator=torch.Generator().manual_seed(0))
    positions = torch.arange(80).view(2, 40)
    expected, _ = llama.apply_rotary_pos_emb(
        x, x, *llama.LlamaRotaryEmbedding(config)(x, positions)
    )

    options = {k.replace("max_position_embeddings", "length"): v for k, v in rope.items()}
    options |= {"type": f"rotary_{options['rope_type']}".removesuffix("_default"), "base": 500}
    del options["rope_type"]
    halves = rotary(**options, interleaved=False).rotate(x, positions)
    torch.testing.assert_close(halves, expected, atol=1e-4, rtol=0)
    neighbours = torch.arange(16).view(2, 8).T.flatten()
    interleaved = rotary(**options).rotate(x[..., neighbours], positions)
    torch.testing.assert_close(interleaved, expected[..., neighbours], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "options",
    [{"type": "rotary_llama3", "high_freq_factor": 0.5}, {"type": "rotary_yarn", "beta_fast": 0.5}],
)
def test_rotary_scaling_refuses_a_reversed_ramp(options):
    with pytest.raises(OptionError, match="must be at least"):
        rotary(**options)
