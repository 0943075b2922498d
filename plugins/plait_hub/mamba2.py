"""The converter for Mamba-2."""

from typing import Any

from plait_hub.checkpoint import names
from plait_hub.language_model import LanguageModelConverter
from plait_hub.llama import causal_lm
from plait_hub.mappings import Choice, FlatOptions, Link, Number, Setting, flag, within

UNLIMITED = 1e30
"""Stands for infinity, which JSON does not have."""
MIXER_WEIGHTS = ("in_proj", "conv1d", "dt_bias", "A_log", "D", "norm", "out_proj")


class TimeStepLimit(Setting):
    """The least and the greatest time step. transformers 5 writes infinity as a mapping."""

    default = [0.0, UNLIMITED]

    def expects(self, value: Any) -> str | None:
        pair = isinstance(value, list) and len(value) == 2
        numbers = pair and all(type(self._number(each)) in (int, float) for each in value)
        return None if numbers else "a pair of numbers"

    def read(self, value: Any) -> FlatOptions:
        low, high = map(self._number, value)
        return {
            "decoder.mixer.min_time_step": low,
            "decoder.mixer.max_time_step": high if high < UNLIMITED else None,
        }

    def write(self, places: FlatOptions) -> Any:
        low, high = (places.get(f"decoder.mixer.{end}_time_step") for end in ("min", "max"))
        return [low or 0.0, high or UNLIMITED]

    def _number(self, value: Any) -> Any:
        return UNLIMITED if value == {"__float__": "Infinity"} else value


class Mamba2(LanguageModelConverter, name="mamba2"):
    """A stack of state space layers, with no attention or feed-forward (Dao and Gu 2024)."""

    always = {
        "embedding.scale": False,
        "decoder.type": "transformer",
        "decoder.mixer.type": "mamba2",
        "decoder.feed_forward.type": "none",
        "decoder.position.type": "none",
        "decoder.norm_type": "rms",
        "decoder.dropout": 0.0,
        "output_bias": False,
    }
    settings = {
        "hidden_size": Number(4096, "dim"),
        "num_hidden_layers": Number(64, "decoder.layers"),
        "layer_norm_epsilon": Number(1e-5, "decoder.norm_eps"),
        "expand": Number(2, "decoder.mixer.expansion"),
        "num_heads": Number(128, "decoder.mixer.heads"),
        "head_dim": Number(64, "decoder.mixer.head_dim"),
        "state_size": Number(128, "decoder.mixer.state_size"),
        "n_groups": Number(8, "decoder.mixer.groups"),
        "conv_kernel": Number(4, "decoder.mixer.kernel_size"),
        "use_bias": flag(False, "decoder.mixer.bias"),
        "use_conv_bias": flag(True, "decoder.mixer.conv_bias"),
        "hidden_act": Choice(
            "silu",
            {
                name: {"decoder.mixer.activation": name.replace("swish", "silu")}
                for name in ("silu", "swish", "gelu", "relu")
            },
        ),
        "time_step_limit": TimeStepLimit(),
        "tie_word_embeddings": Choice(False, {True: {"tie": "auto"}, False: {"tie": "none"}}),
    }
    fixed_fields = {"rms_norm": True, "is_encoder_decoder": False}
    known_fields = names(
        """chunk_size residual_in_fp32 rescale_prenorm_residual time_step_rank time_step_min
        time_step_max time_step_floor time_step_scale time_step_init_scheme intermediate_size
        norm_before_gate is_decoder"""
    )
    controls = {"bos": ("bos_token_id", 0), "eos": ("eos_token_id", 2)}
    prefix = "backbone."
    body = [
        Link("embedding.vectors", "embeddings"),
        Link("embedding.vectors", "embedding"),
        Link("decoder.layers.#.mixer.norm", "layers.#.norm"),
        *within(
            "decoder.layers.#.mixer.body.",
            "layers.#.mixer.",
            *map(Link, MIXER_WEIGHTS, MIXER_WEIGHTS),
        ),
        Link("decoder.norm", "norm_f"),
    ]
    heads = causal_lm("Mamba2")
