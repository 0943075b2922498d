"""The converter for GPT-2."""

from typing import Any

from plait.interfaces import RunContext
from plait_hub.checkpoint import Checkpoint, Config, names
from plait_hub.converter import Head
from plait_hub.language_model import LanguageModelConverter
from plait_hub.mappings import (
    Choice,
    FlatOptions,
    FusedQkv,
    Link,
    Number,
    Transposed,
    activation,
    only_value,
    within,
)


class Gpt2(LanguageModelConverter, name="gpt2"):
    """A pre-norm decoder with learned positions (Radford et al. 2019)."""

    always = {
        "embedding.scale": False,
        "decoder.type": "transformer",
        "decoder.position.type": "learned",
        "output_bias": False,
    }
    settings = {
        "n_embd": Number(768, "dim"),
        "n_positions": Number(1024, "decoder.position.length"),
        "n_layer": Number(12, "decoder.layers"),
        "n_head": Number(12, "decoder.self_attention.heads"),
        "n_inner": Number(3072, "decoder.feed_forward"),
        "activation_function": activation("gelu_new", "decoder.activation"),
        "layer_norm_epsilon": Number(1e-5, "decoder.norm_eps"),
        "resid_pdrop": Number(0.1, "decoder.dropout"),
        "attn_pdrop": Number(0.1, "decoder.self_attention.dropout"),
        "scale_attn_weights": Choice(
            True, {each: {"decoder.self_attention.scale": each} for each in (True, False)}
        ),
        "tie_word_embeddings": Choice(True, {True: {"tie": "auto"}, False: {"tie": "none"}}),
        "scale_attn_by_inverse_layer_idx": only_value(False),
    }
    aliases = {
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    }
    fixed_fields = {"is_causal": True, "is_encoder_decoder": False}
    known_fields = names(
        """n_ctx embd_pdrop reorder_and_upcast_attn is_decoder n_special predict_special_tokens
        summary_type summary_use_proj summary_activation summary_proj_to_labels
        summary_first_dropout"""
    )
    controls = {"bos": ("bos_token_id", 50256), "eos": ("eos_token_id", 50256)}
    context_length = ("n_positions", 1024)
    prefix = "transformer."
    body = [
        Link("embedding.vectors", "wte"),
        Link("decoder.position.vectors", "wpe"),
        *within(
            "decoder.layers.#.",
            "h.#.",
            Link("self_attention.norm", "ln_1"),
            FusedQkv("self_attention.body.attention.query", "attn.c_attn", 0),
            FusedQkv("self_attention.body.attention.key", "attn.c_attn", 1),
            FusedQkv("self_attention.body.attention.value", "attn.c_attn", 2),
            Transposed("self_attention.body.attention.output", "attn.c_proj"),
            Link("feed_forward.norm", "ln_2"),
            Transposed("feed_forward.body.expand", "mlp.c_fc"),
            Transposed("feed_forward.body.contract", "mlp.c_proj"),
        ),
        Link("decoder.norm", "ln_f"),
    ]
    heads = {
        "language_model": Head(["GPT2LMHeadModel", "GPT2Model"], [Link("heads.tokens", "lm_head")])
    }
    constants = (".attn.bias", ".attn.masked_bias")

    def completed(self, config: Config) -> Config:
        return config | {"n_inner": config.get("n_inner") or 4 * config.get("n_embd", 768)}

    def task(self, checkpoint: Checkpoint) -> dict[str, Any]:
        sections = super().task(checkpoint)
        if not sections["task"]["begin_prompts"]:  # GPT-2 has only an end token between texts.
            sections["task"]["context"] = "running"
        return sections

    def config(self, run: RunContext, places: FlatOptions) -> Config:
        config = super().config(run, places)
        return config | {"embd_pdrop": config["resid_pdrop"]}
